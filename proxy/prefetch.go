package proxy

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/space"
)

// prefetchRoutes serves the steps of a prefetch: list, plan, warm, flush and release.
type prefetchRoutes struct {
	catalog *catalog.Catalog
	fetcher *fetch.Fetcher
	store   *storage.Store
}

// readJSON reads the body of one of our routes. Insisting on its type keeps web
// pages from posting to a cache on localhost.
func (x *exchange) readJSON(value any) error {
	if !strings.HasPrefix(x.header("Content-Type"), "application/json") {
		return hub.Errorf(http.StatusUnsupportedMediaType, "this route takes Content-Type: application/json")
	}
	if err := x.decodeBody(value); err != nil {
		return err
	}
	x.counted = false
	x.joinJob()
	x.usage.Active()
	return nil
}

func (s *Server) checkSelections(selections ...api.Selection) error {
	if err := s.checkCounts(selections); err != nil {
		return err
	}
	for _, sel := range selections {
		seen := map[string]bool{}
		invalid := func(path string) (bad bool) {
			bad, seen[path] = seen[path] || !hub.ValidPath(path), true
			return bad
		}
		if sel.Repo.ID == "" || !hub.IsCommit(sel.Commit) || slices.ContainsFunc(sel.Files, invalid) || slices.ContainsFunc(sel.Headers, invalid) {
			return hub.Errorf(http.StatusBadRequest, "a selection needs a repo, a full commit hash and relative paths, each once")
		}
	}
	return nil
}

func (r prefetchRoutes) serveSnapshot(x *exchange) error {
	var q api.SnapshotRequest
	if err := x.readJSON(&q); err != nil {
		return err
	}
	if q.Repo.ID == "" || q.Revision != "" && !hub.ValidPath(q.Revision) || q.Commit != "" && !hub.IsCommit(q.Commit) {
		return hub.Errorf(http.StatusBadRequest, "a snapshot needs a repo, a valid revision and, if locked, a full commit hash")
	}
	x.about = hub.Route{Repo: q.Repo, Revision: q.Revision}
	snapshot, err := r.catalog.Snapshot(&x.req, q)
	x.context.endWait()
	x.noteSnapshot(q, snapshot.Snapshot, err)
	if err != nil {
		return err
	}
	out := x.stream(jsonType)
	go func() { _ = out.CloseWithError(writeSnapshot(out, snapshot)) }()
	return nil
}

// writeSnapshot writes the JSON of an api.Snapshot, a file at a time.
func writeSnapshot(to io.Writer, snapshot catalog.Snapshot) error {
	snapshot.Files = []api.File{}
	empty, _ := json.Marshal(snapshot.Snapshot) // plain data
	start, end, _ := strings.Cut(string(empty), `"files":[`)
	out := bufio.NewWriterSize(to, 32<<10) // it keeps its first error
	_, _ = out.WriteString(start + `"files":[`)
	separator := ""
	for file, err := range snapshot.EachFile {
		if err != nil {
			return err
		}
		text, _ := json.Marshal(file)
		if _, err := out.WriteString(separator + string(text)); err != nil {
			return err
		}
		separator = ","
	}
	_, _ = out.WriteString(end)
	return out.Flush()
}

// stream makes the response's body what is written to out, until that is closed.
// Writes fail once the client has left.
func (x *exchange) stream(contentType string) (out *io.PipeWriter) {
	x.transfers.Add(1)
	x.wire.SetContentType(contentType)
	x.set("X-Content-Type-Options", "nosniff")
	x.set("X-Accel-Buffering", "no")
	body, out := io.Pipe()
	x.streaming, x.wire.Response.ImmediateHeaderFlush = true, true
	x.wire.Response.SetBodyStream(&relayed{exchange: x, body: body, out: newSender(x.wire)}, -1)
	return out
}

func (r prefetchRoutes) servePlan(x *exchange) error {
	var q api.PlanRequest
	if err := x.readJSON(&q); err != nil {
		return err
	}
	if err := x.checkSelections(q.Selections...); err != nil {
		return err
	}
	plan, err := r.fetcher.Plan(&x.req, q)
	if err != nil {
		return err
	}
	return x.sendJSON(plan)
}

func (r prefetchRoutes) serveRelease(x *exchange) error {
	var q api.ReleaseRequest
	if err := x.readJSON(&q); err != nil {
		return err
	}
	if q.KeepID == "" {
		return hub.Errorf(http.StatusBadRequest, "a release needs the keep_id that the plan had")
	}
	if err := r.store.Disk.EndKeep(space.KeepName(q.KeepID)); err != nil {
		return err
	}
	return x.sendJSON(struct{}{})
}

// serveFlush reports the uploads that have failed since the caller began, so many seconds ago.
func (r prefetchRoutes) serveFlush(x *exchange) error {
	age, err := time.ParseDuration(string(x.wire.QueryArgs().Peek("seconds")) + "s")
	if err != nil {
		return hub.Errorf(http.StatusBadRequest, "a flush needs ?seconds=N, the time since its prefetch began")
	}
	if err := r.fetcher.Flush(x.ctx, time.Now().Add(-age)); err != nil {
		return hub.Errorf(http.StatusBadGateway, "%v", err)
	}
	return x.sendJSON(struct{}{})
}

// serveWarm streams a line of JSON for each event. When the client leaves, the
// files that have been started are finished, and no others are begun.
func (r prefetchRoutes) serveWarm(x *exchange) error {
	var sel api.Selection
	if err := x.readJSON(&sel); err != nil {
		return err
	}
	if err := x.checkSelections(sel); err != nil {
		return err
	}
	warming, err := r.fetcher.Warm(&x.req, sel)
	if err != nil {
		return err
	}
	if warming.NeedsUpstream() {
		if err := x.context.BeginWait(nil); err != nil {
			return err
		}
	}
	r.catalog.KeepExtras(&x.req, sel)
	x.sender() // the warming's goroutines must not read the headers
	warming.OnFetch = func(f catalog.File) func() { return x.fileWait(f).list() }
	out := x.stream("application/x-ndjson")
	go streamEvents(x.ctx, warming, out, func(path string, err error) {
		x.noteFailure(hub.Route{Op: hub.OpResolve, Repo: sel.Repo, Revision: sel.Commit, Path: path}, err)
	})
	return nil
}

// streamEvents ends when the warming does, or soon after out's reader is closed.
func streamEvents(ctx context.Context, warming *fetch.Warming, out io.WriteCloser, failed func(path string, err error)) {
	defer out.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events := make(chan api.WarmEvent, 256)
	go func() {
		defer close(events)
		warming.Run(ctx, func(event api.WarmEvent, failure error) {
			if failure != nil {
				described, _ := describe(failure)
				if event.Error = &described; ctx.Err() == nil {
					failed(event.Path, failure)
				}
			}
			events <- event
		})
	}()
	buffered := bufio.NewWriter(out)
	heartbeat := time.NewTicker(time.Second)
	defer heartbeat.Stop()
	for running := true; running; {
		var event api.WarmEvent
		select {
		case event, running = <-events:
		case <-heartbeat.C:
		}
		if json.NewEncoder(buffered).Encode(event) != nil || len(events) == 0 && buffered.Flush() != nil {
			cancel()
		}
	}
}
