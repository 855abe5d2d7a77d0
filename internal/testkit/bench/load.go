//go:build bench

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const repoName = "org/model"

func filePath(name string) string { return "/" + repoName + "/resolve/main/" + name }

// download is one finished GET.
type download struct {
	bytes            int64
	firstByte, total time.Duration
}

// get reads a URL to its end and keeps nothing.
func get(url string) (download, error) {
	return getWith(&http.Transport{DisableCompression: true}, url)
}

func getWith(transport *http.Transport, url string) (download, error) {
	defer transport.CloseIdleConnections()
	start := time.Now()
	resp, err := (&http.Client{Transport: transport, Timeout: 10 * time.Minute}).Get(url)
	if err != nil {
		return download{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return download{}, fmt.Errorf("%s: %s", url, resp.Status)
	}
	var d download
	for buf := make([]byte, 256<<10); err == nil; {
		var n int
		if n, err = resp.Body.Read(buf); d.bytes == 0 {
			d.firstByte = time.Since(start)
		}
		d.bytes += int64(n)
	}
	if d.total = time.Since(start); err != io.EOF { //nolint:errorlint // never wrapped
		return d, fmt.Errorf("%s: %w", url, err)
	}
	return d, nil
}

func fetch(url string) download { return must(get(url)) }

// together runs n tasks at once and returns the seconds that all took.
func together(n int, task func(i int) error) float64 {
	var group errgroup.Group
	start := time.Now()
	for i := range n {
		group.Go(func() error { return task(i) })
	}
	check(group.Wait())
	return time.Since(start).Seconds()
}

// getAll fails unless it gets size bytes.
func getAll(url string, size int64) error {
	d, err := get(url)
	if err == nil && d.bytes != size {
		err = fmt.Errorf("%s: %d bytes, want %d", url, d.bytes, size)
	}
	return err
}

// hammer repeats one request on 32 connections for a time, and returns how many
// were answered with 200. It parses little, to leave the cores to the server.
func hammer(base, method, path, token string, length time.Duration) (answered, seconds float64) {
	host := strings.TrimPrefix(base, "http://")
	request := fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: bench\r\n", method, path, host)
	if token != "" {
		request = fmt.Appendf(request, "Authorization: Bearer %s\r\n", token)
	}
	request = append(request, "\r\n"...)
	var count atomic.Int64
	end := time.Now().Add(length)
	seconds = together(32, func(int) error {
		conn, err := net.Dial("tcp", host)
		if err != nil {
			return err
		}
		defer conn.Close()
		_ = conn.SetDeadline(end.Add(time.Minute))
		for in := bufio.NewReaderSize(conn, 16<<10); err == nil && time.Now().Before(end); count.Add(1) {
			if _, err = conn.Write(request); err == nil {
				err = skipResponse(in, method == http.MethodGet)
			}
		}
		return err
	})
	return float64(count.Load()), seconds
}

func skipResponse(in *bufio.Reader, hasBody bool) error {
	line, err := in.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		return fmt.Errorf("answered %q", line)
	}
	const name = "content-length:"
	length := 0
	for err == nil && len(line) > 2 {
		if line, err = in.ReadSlice('\n'); hasBody && len(line) > len(name) && bytes.EqualFold(line[:len(name)], []byte(name)) {
			length, err = strconv.Atoi(string(bytes.TrimSpace(line[len(name):])))
		}
	}
	if err == nil {
		_, err = in.Discard(length)
	}
	return err
}
