package proxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

const (
	// maxSelections is the most commits that one plan may name.
	maxSelections = 20_000
	// bytesPerFile is the room in a request's body for each file that it may name.
	bytesPerFile = 128
	// valuesPerSelection covers the fields of an api.Selection.
	valuesPerSelection = 5
)

const fewerFiles = "select fewer files with --include, or raise the server's --max-prefetch-files"

func errTooLarge(format string, args ...any) error {
	return hub.Errorf(http.StatusRequestEntityTooLarge, format, args...)
}

// takesJSON is the handler of a route of prefetch's whose body is a Q. Insisting on
// the body's type keeps web pages from posting to a cache on localhost.
func takesJSON[Q any](serve func(*exchange, Q) error) handler {
	return func(x *exchange) error {
		if !strings.HasPrefix(x.header("Content-Type"), "application/json") {
			return hub.Errorf(http.StatusUnsupportedMediaType, "this route takes Content-Type: application/json")
		}
		text, isLarge, err := readBoundedJSON(x)
		if isLarge {
			defer x.largeBody.Release(1)
		}
		if err != nil {
			return err
		}
		var q Q
		if err := json.Unmarshal(text, &q); err != nil {
			return hub.Errorf(http.StatusBadRequest, "cannot read the request: %v", err)
		}
		x.counted = false
		x.joinJob()
		x.usage.Active()
		return serve(x, q)
	}
}

// readBoundedJSON reads a request's body. Large ones are in memory one at a time: with isLarge, the
// caller holds Server.largeBody. They arrive on the disk, so that a slow upload holds up no other.
func readBoundedJSON(x *exchange) (text []byte, isLarge bool, err error) {
	files := int64(cmp.Or(x.cfg.MaxPrefetchFiles, 4_000_000))
	upload := x.upload()
	defer upload.end()
	body := &boundedJSON{from: upload, maxBytes: maxQueryBody + bytesPerFile*files, maxValues: files + valuesPerSelection*maxSelections}
	if int64(x.wire.Request.Header.ContentLength()) > body.maxBytes {
		return nil, false, body.errTooLong()
	}
	text, err = io.ReadAll(io.LimitReader(body, maxQueryBody))
	if err != nil || len(text) < maxQueryBody {
		return text, false, err
	}
	draft, err := x.store.NewDraft()
	if err != nil {
		return nil, false, err
	}
	defer draft.Close()
	if _, err := io.Copy(draft, io.MultiReader(bytes.NewReader(text), body)); err != nil {
		return nil, false, err
	}
	if err := x.largeBody.Acquire(x.ctx, 1); err != nil {
		return nil, false, err
	}
	text = make([]byte, draft.Size())
	_, err = draft.ReadAt(text, 0)
	return text, true, err
}

// boundedJSON reads JSON up to a size and a number of values. The size alone would
// not bound memory, since "{}," decodes to thirty times its length.
type boundedJSON struct {
	from                io.Reader
	maxBytes, maxValues int64

	size, values      int64
	inString, escaped bool
}

func (b *boundedJSON) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	b.size += int64(n)
	for _, c := range p[:n] {
		switch {
		case b.escaped:
			b.escaped = false
		case c == '"':
			b.inString = !b.inString
		case b.inString:
			b.escaped = c == '\\'
		case c == ',':
			b.values++
		}
	}
	switch {
	case b.size > b.maxBytes:
		return 0, b.errTooLong()
	case b.values > b.maxValues:
		return 0, errTooLarge("the request holds more than %d values: %s", b.maxValues, fewerFiles)
	case err != nil && !errors.Is(err, io.EOF):
		return 0, hub.Errorf(http.StatusBadRequest, "cannot read the request's body: %v", err)
	}
	return n, err
}

func (b *boundedJSON) errTooLong() error {
	return errTooLarge("the request's body is larger than %d MiB: %s", b.maxBytes>>20, fewerFiles)
}

// checkSelections refuses selections that are malformed, or name more than the limits allow.
func (s *Server) checkSelections(selections ...api.Selection) error {
	if n := len(selections); n > maxSelections {
		return errTooLarge("the request names %d commits, and the limit is %d: prefetch fewer repos at a time", n, maxSelections)
	}
	files := 0
	for _, sel := range selections {
		files += len(sel.Files) + len(sel.Headers)
	}
	if limit := s.cfg.MaxPrefetchFiles; limit > 0 && files > limit {
		return errTooLarge("the request names %d files, and the limit is %d: %s", files, limit, fewerFiles)
	}
	for _, sel := range selections {
		seen := map[string]bool{}
		invalid := func(path string) bool {
			repeated := seen[path]
			seen[path] = true
			return repeated || !hub.ValidPath(path)
		}
		if sel.Repo.ID == "" || !hub.IsCommit(sel.Commit) || slices.ContainsFunc(sel.Files, invalid) || slices.ContainsFunc(sel.Headers, invalid) {
			return hub.Errorf(http.StatusBadRequest, "a selection needs a repo, a full commit hash and relative paths, each once")
		}
	}
	return nil
}
