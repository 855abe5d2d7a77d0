package proxy

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/storage/space"
)

// This file serves the steps of a prefetch: list, plan, warm, flush and release.

func serveSnapshot(x *exchange, q api.SnapshotRequest) error {
	if q.Repo.ID == "" || q.Revision != "" && !hub.ValidPath(q.Revision) || q.Commit != "" && !hub.IsCommit(q.Commit) {
		return hub.Errorf(http.StatusBadRequest, "a snapshot needs a repo, a valid revision and, if locked, a full commit hash")
	}
	x.about = hub.Route{Repo: q.Repo, Revision: q.Revision}
	snapshot, err := x.catalog.Snapshot(&x.req, q)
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

func servePlan(x *exchange, q api.PlanRequest) error {
	if err := x.checkSelections(q.Selections...); err != nil {
		return err
	}
	plan, err := x.cfg.Fetcher.Plan(&x.req, q)
	if err != nil {
		return err
	}
	return x.sendJSON(plan)
}

func serveRelease(x *exchange, q api.ReleaseRequest) error {
	if q.KeepID == "" {
		return hub.Errorf(http.StatusBadRequest, "a release needs the keep_id that the plan had")
	}
	if err := x.store.Disk.EndKeep(space.KeepName(q.KeepID)); err != nil {
		return err
	}
	return x.sendJSON(struct{}{})
}

// serveFlush reports the uploads that have failed since the caller began, so many seconds ago.
func serveFlush(x *exchange) error {
	age, err := time.ParseDuration(string(x.wire.QueryArgs().Peek("seconds")) + "s")
	if err != nil {
		return hub.Errorf(http.StatusBadRequest, "a flush needs ?seconds=N, the time since its prefetch began")
	}
	if err := x.cfg.Fetcher.Flush(x.ctx, time.Now().Add(-age)); err != nil {
		return hub.Errorf(http.StatusBadGateway, "%v", err)
	}
	return x.sendJSON(struct{}{})
}

// serveWarm streams a line of JSON for each event. When the client leaves, the
// files that have been started are finished, and no others are begun.
func serveWarm(x *exchange, sel api.Selection) error {
	if err := x.checkSelections(sel); err != nil {
		return err
	}
	warming, err := x.cfg.Fetcher.Warm(&x.req, sel)
	if err != nil {
		return err
	}
	if warming.NeedsUpstream() {
		if err := x.context.BeginWait(nil); err != nil {
			return err
		}
	}
	x.catalog.KeepExtras(&x.req, sel)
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
				event.Error = &described
				if ctx.Err() == nil {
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
