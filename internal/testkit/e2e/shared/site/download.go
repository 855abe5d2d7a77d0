package site

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"hfcache/internal/testkit/hubtest"
)

// Download is one response with bytes of a file, compared as they are read.
type Download struct {
	Status int // 0 if there was no answer
	Header http.Header
	// Off is where the next byte belongs in the file.
	Off int64
	// Wrong is set once a byte has differed from the file's.
	Wrong bool

	file *hubtest.File
	end  int64
	body io.ReadCloser
	err  error
}

// ErrWrong means that a response was complete, with a wrong byte in it.
var ErrWrong = errors.New("the download succeeded with wrong bytes")

// Get asks an endpoint for the whole file. Headers are names and values in turn.
func (m Model) Get(endpoint string, headers ...string) *Download {
	return m.get(endpoint, 0, m.Size(), headers)
}

// Resume asks for the rest of the file, as a client does that was cut off.
func (m Model) Resume(endpoint string, off int64) *Download {
	return m.get(endpoint, off, m.Size(), []string{"Range", fmt.Sprintf("bytes=%d-", off)})
}

// GetRange asks for n bytes from off.
func (m Model) GetRange(endpoint string, off, n int64) *Download {
	return m.get(endpoint, off, off+n, []string{"Range", fmt.Sprintf("bytes=%d-%d", off, off+n-1)})
}

// Bearer is the header for a token.
func Bearer(token string) []string { return []string{"Authorization", "Bearer " + token} }

func (m Model) get(endpoint string, off, end int64, headers []string) *Download {
	d := &Download{file: m.File, Off: off, end: end}
	request, err := http.NewRequest(http.MethodGet, endpoint+m.Path, nil)
	if d.err = err; err != nil {
		return d
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Close = true
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if d.err = err; err != nil {
		return d
	}
	d.Status, d.Header, d.body = response.StatusCode, response.Header, response.Body
	if d.Status != http.StatusOK && d.Status != http.StatusPartialContent {
		text, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		d.err = fmt.Errorf("%s: status %d: %s", m.Path, d.Status, text)
	}
	return d
}

// ReadTo reads until Off has reached an offset. It does not fail on wrong bytes.
func (d *Download) ReadTo(off int64) error {
	got, want := make([]byte, 128<<10), make([]byte, 128<<10)
	for d.err == nil && d.Off < off {
		n, err := d.body.Read(got[:min(int64(len(got)), off-d.Off)])
		_, _ = d.file.ReadAt(want[:n], d.Off)
		d.Wrong = d.Wrong || !bytes.Equal(got[:n], want[:n])
		if d.Off += int64(n); err != nil && d.Off < off {
			d.err = fmt.Errorf("cut off at byte %d: %w", d.Off, err)
		}
	}
	return d.err
}

// Finish reads the rest. It is nil only if all bytes came and were right.
func (d *Download) Finish() error {
	defer d.Close()
	if err := d.ReadTo(d.end); err != nil || !d.Wrong {
		return err
	}
	return ErrWrong
}

// Close hangs up.
func (d *Download) Close() {
	if d.body != nil {
		_ = d.body.Close()
	}
}
