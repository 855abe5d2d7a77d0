package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"hfcache/internal/retry"
	"hfcache/internal/stall"
	"hfcache/internal/worker"
	"hfcache/storage/bucket/folder"
)

// folderPatience is the patience for a blob's upload. It is short, since a command waits for its uploads.
const folderPatience = 5

// parseFolderURL returns the path of file:///DIR.
func parseFolderURL(raw string) (string, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host != "" && u.Host != "localhost" || u.User != nil || !filepath.IsAbs(u.Path) || strings.ContainsAny(raw, "?#") {
		return "", errors.New("a folder is written file:///mnt/shared/hfcache, with three slashes and its whole path; write %, ? and # as %25, %3F and %23")
	}
	return filepath.Clean(u.Path), nil
}

// folderClient is the backend for a folder. It never touches the folder itself: see package folder.
type folderClient struct {
	worker    *worker.Worker
	transport *http.Transport
}

func newFolderClient(path string, command []string) *folderClient {
	w := worker.New(command, path, folder.Serve)
	dial := func(context.Context, string, string) (net.Conn, error) { return w.Dial() }
	return &folderClient{w, &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 64, WriteBufferSize: blockSize}}
}

func folderRequest(ctx context.Context, method, path string) *http.Request {
	req := &http.Request{Method: method, URL: &url.URL{Scheme: "http", Host: "folder", Path: "/" + path}, Header: http.Header{}}
	return req.WithContext(ctx)
}

// send returns a successful response, whose body the caller closes.
func (c *folderClient) send(req *http.Request) (*http.Response, error) {
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, retry.After(0, err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusNotFound:
		return nil, fs.ErrNotExist
	case http.StatusRequestedRangeNotSatisfiable:
		return nil, errDamaged
	}
	cause, _ := io.ReadAll(resp.Body) // the status tells enough
	err = errors.New(strings.TrimSpace(string(cause)))
	switch resp.StatusCode {
	case folder.StatusUnusable:
		return nil, unusable{err}
	case folder.StatusRefused:
		return nil, err
	}
	return nil, retry.After(0, err)
}

func (c *folderClient) do(req *http.Request) error {
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (c *folderClient) get(ctx context.Context, path string, part span) (io.ReadCloser, int64, error) {
	req := folderRequest(ctx, http.MethodGet, path)
	if part != (span{}) {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", part.start, part.end-1))
	}
	resp, err := c.send(req)
	if err != nil {
		return nil, 0, err
	}
	return resp.Body, resp.ContentLength, nil
}

func (c *folderClient) size(ctx context.Context, path string) (int64, error) {
	resp, err := c.send(folderRequest(ctx, http.MethodHead, path))
	if err != nil {
		return 0, err
	}
	return resp.ContentLength, resp.Body.Close()
}

func (c *folderClient) put(ctx context.Context, path string, data *io.SectionReader, try tryFunc) error {
	patience := smallPatience
	if isBlobPath(path) {
		patience = folderPatience
	}
	return try(ctx, patience, func(ctx context.Context, timer *stall.Timer) error {
		req := folderRequest(ctx, http.MethodPut, path)
		if data.Size() > 0 {
			req.Body = io.NopCloser(timer.Sending(io.NewSectionReader(data, 0, data.Size())))
			req.ContentLength = data.Size()
		}
		return c.do(req)
	})
}

func (c *folderClient) remove(ctx context.Context, path string) error {
	return c.do(folderRequest(ctx, http.MethodDelete, path))
}

func (c *folderClient) close() {
	c.transport.CloseIdleConnections()
	c.worker.Close()
}
