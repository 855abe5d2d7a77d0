// Package mount reads files from a cache of the Hub's own clients, such as a shared
// HF_HOME on NFS, without trusting it and without ever waiting for it in the kernel.
//
// Only a worker process, the reader, touches the folder, and a Mount asks it over a socket.
// The reader of a job's usual cache is a child of `hfcache run`, which offers it through a
// Host. So that folder is read with the job's own permissions, whoever runs the cache.
package mount

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/lru"
	"hfcache/internal/stall"
	"hfcache/internal/worker"
	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
)

const (
	// frozenAfter so long without an answer, a mount is skipped until it gives one.
	frozenAfter = 4 * time.Second
	// So many reads run on one mount at a time, which bounds the threads that can be stuck
	// there. Small ones have places of their own, so that they never queue behind weights.
	maxLargeReads, maxSmallReads = 64, 16
	maxReads                     = maxLargeReads + maxSmallReads
	// A file that has failed its hash is left alone for rejectFor. It may be mended by then.
	rejectFor = 10 * time.Minute
	// warnEvery limits the warnings about one problem.
	warnEvery = time.Minute
)

var errFrozen = errors.New("the mount does not answer")

// Mount is one folder as a source of files. It is safe for concurrent use.
type Mount struct {
	// Failures counts the files that were there and could not be used, and the freezes.
	Failures atomic.Int64

	name   string
	client *http.Transport
	reader *worker.Worker // nil if another process has it
	log    *slog.Logger

	large, small chan struct{} // places for reads
	pulse        stall.Pulse
	frozen       atomic.Bool
	missing      atomic.Bool // the folder itself could not be opened when it was last needed
	rejected     *lru.Map[digest.Blob, time.Time]
	warned       *lru.Map[string, time.Time]

	ctx      context.Context // ends at Close
	stop     context.CancelFunc
	watching sync.WaitGroup
}

// Open returns the Mount of a folder, which it does not touch yet. command starts a
// process that calls Serve, as in worker.New. The caller must call Close.
func Open(dir string, command []string, log *slog.Logger) *Mount {
	reader := newReader(Config{Cache: hfhome.Cache{Dir: dir}}, command)
	m := newMount(dir, log, reader.Dial)
	m.reader = reader
	return m
}

// Dial returns the Mount of a job's usual cache, which a Host offers at a socket.
// It holds nothing for long, so it need not be closed.
func Dial(socket, key string, log *slog.Logger) *Mount {
	return newMount("the job's usual cache", log, func() (net.Conn, error) { return dialHost(socket, key) })
}

func newMount(name string, log *slog.Logger, dial func() (net.Conn, error)) *Mount {
	m := &Mount{
		name: name, log: log,
		large:    make(chan struct{}, maxLargeReads),
		small:    make(chan struct{}, maxSmallReads),
		rejected: lru.New[digest.Blob, time.Time](1024),
		warned:   lru.New[string, time.Time](256),
		client: &http.Transport{
			DialContext:         func(context.Context, string, string) (net.Conn, error) { return dial() },
			MaxIdleConnsPerHost: maxReads,
			IdleConnTimeout:     5 * time.Second,
		},
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// Close ends the reader. It does not wait for a frozen one.
func (m *Mount) Close() {
	m.stop()
	m.watching.Wait()
	m.client.CloseIdleConnections()
	if m.reader != nil {
		m.reader.Close()
	}
}

// Name is the folder's path.
func (m *Mount) Name() string { return m.name }

// Problem says why the whole mount is of no use just now, or is "".
func (m *Mount) Problem() string {
	switch {
	case m.frozen.Load():
		return "does not answer"
	case m.missing.Load():
		return "cannot be opened"
	}
	return ""
}

// Check warns if the folder cannot be opened. It does not wait.
func (m *Mount) Check() {
	m.watching.Go(func() {
		_, _ = m.ask(m.ctx, m.small, checkPath, struct{}{}) // there is never a body, and ask logs what is wrong
	})
}

// ask sends a request that the reader should answer at once, and gives up on a frozen mount.
func (m *Mount) ask(ctx context.Context, places chan struct{}, path string, request any) (io.ReadCloser, error) {
	if err := m.beginRead(ctx, places); err != nil {
		return nil, err
	}
	ctx, timer := stall.Start(ctx, frozenAfter)
	timer.Among(&m.pulse)
	body, err := m.post(ctx, path, request)
	if err != nil {
		err = m.explain(ctx, err)
		timer.Stop()
		<-places
		return nil, err
	}
	timer.Pause()
	return &answer{mount: m, ctx: ctx, body: body, end: sync.OnceFunc(func() {
		timer.Stop()
		<-places
	})}, nil
}

// beginRead takes a place among the mount's reads. It waits as long as those make progress.
func (m *Mount) beginRead(ctx context.Context, places chan struct{}) error {
	for waiting := true; waiting && !m.frozen.Load(); {
		select {
		case places <- struct{}{}:
			if !m.frozen.Load() {
				return nil
			}
			<-places
		case <-time.After(frozenAfter):
			waiting = m.pulse.Silence() < frozenAfter
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return errFrozen
}

// post returns the body of the reader's answer.
func (m *Mount) post(ctx context.Context, path string, request any) (io.ReadCloser, error) {
	data, _ := json.Marshal(request) // plain data
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://reader"+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header["Idempotency-Key"] = nil // so a connection that has just closed is replaced
	resp, err := m.client.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	m.missing.Store(resp.StatusCode == statusNoFolder)
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10))
	if resp.StatusCode == http.StatusNotFound {
		return nil, fs.ErrNotExist
	}
	return nil, errors.New(string(bytes.TrimSpace(text)))
}

// explain acts on a failure, and returns it as an error that is not worth a retry.
func (m *Mount) explain(ctx context.Context, err error) error {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, stall.ErrStalled):
		m.freeze()
		return errFrozen
	case cause != nil:
		return cause
	case errors.Is(err, fs.ErrNotExist):
		return fs.ErrNotExist
	}
	m.warn("a source cannot be used", err.Error())
	return fmt.Errorf("%s: %s", m.name, err.Error())
}

func (m *Mount) warn(message, cause string) {
	if at, ok := m.warned.Get(cause); ok && time.Since(at) < warnEvery {
		return
	}
	m.warned.Put(cause, time.Now(), 1)
	m.Failures.Add(1)
	m.log.Warn(message, "source", m.name, "err", cause)
}

// freeze has the mount skipped until all that the reader is stuck in has returned.
func (m *Mount) freeze() {
	if m.frozen.Swap(true) {
		return
	}
	m.Failures.Add(1)
	m.log.Warn("a source does not answer, and is skipped until it does", "source", m.name)
	m.watching.Go(func() {
		body, err := m.post(m.ctx, idlePath, struct{}{})
		m.frozen.Store(false)
		if err == nil {
			_ = body.Close()
			m.log.Info("a source answers again", "source", m.name)
		}
	})
}

// answer is the body of the reader's answer. It holds a place among the mount's reads.
type answer struct {
	mount *Mount
	ctx   context.Context
	body  io.ReadCloser
	end   func()
}

func (a *answer) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	if n > 0 {
		a.mount.pulse.Beat()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = a.mount.explain(a.ctx, err)
	}
	return n, err
}

func (a *answer) Close() error {
	defer a.end()
	return a.body.Close()
}
