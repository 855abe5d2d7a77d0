package mount

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"sync"

	"hfcache/internal/worker"
	"hfcache/storage/hfhome"
)

// The reader's routes. Each takes JSON by POST, and answers 404 if the folder has no such thing.
const (
	readPath     = "/read"
	checkPath    = "/check" // only looks at the folder itself
	idlePath     = "/idle"  // answers once every earlier request has ended
	snapshotPath = "/snapshot"
	blobPath     = "/blob"

	statusNoFolder = http.StatusServiceUnavailable
)

type readRequest struct {
	File
	Off, Len int64
}

type snapshotRequest struct {
	Snapshot
	Borrow bool
}

// Config says what a reader offers.
type Config struct {
	hfhome.Cache
	// HubCache, if set, is a job's own cache, into which files of the other may be linked.
	HubCache string
}

// reader is the only code that touches the folder.
type reader struct {
	Config
	running sync.RWMutex // read-locked by each request
	places  chan struct{}

	linkMu sync.Mutex
	found  map[Snapshot]hfhome.Found
	linked map[Snapshot]bool
}

func newReader(cfg Config, command []string) *worker.Worker {
	arg, _ := json.Marshal(cfg) // plain data
	return worker.New(command, string(arg), Serve)
}

// Serve is the reader. It returns when the other end of control closes, whatever is still running.
func Serve(control *os.File, config string) error {
	r := &reader{places: make(chan struct{}, maxReads), found: map[Snapshot]hfhome.Found{}, linked: map[Snapshot]bool{}}
	if err := json.Unmarshal([]byte(config), &r.Config); err != nil {
		return err
	}
	return worker.Serve(control, r, 0)
}

func (r *reader) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return
	}
	if req.URL.Path == idlePath {
		r.running.Lock()
		defer r.running.Unlock()
		return
	}
	select {
	case r.places <- struct{}{}:
		defer func() { <-r.places }()
	case <-req.Context().Done():
		return
	}
	r.running.RLock()
	defer r.running.RUnlock()
	switch req.URL.Path {
	case readPath:
		err = serve(w, body, r.read)
	case snapshotPath:
		err = serve(w, body, r.snapshot)
	case blobPath:
		err = serve(w, body, r.borrowBlob)
	default:
		err = fs.ErrNotExist
	}
	if err != nil {
		r.fail(w, err)
	}
}

func serve[T any](w http.ResponseWriter, body []byte, handle func(http.ResponseWriter, T) error) error {
	var request T
	if err := json.Unmarshal(body, &request); err != nil {
		return err
	}
	return handle(w, request)
}

func (r *reader) fail(w http.ResponseWriter, err error) {
	_, folderErr := os.Stat(r.Dir + "/.")
	unused := r.Own && errors.Is(folderErr, fs.ErrNotExist) // the job has never downloaded anything
	switch {
	case folderErr != nil && !unused:
		http.Error(w, folderErr.Error(), statusNoFolder)
	case errors.Is(err, fs.ErrNotExist):
		w.WriteHeader(http.StatusNotFound)
	default:
		http.Error(w, err.Error(), http.StatusConflict)
	}
}

func (r *reader) read(w http.ResponseWriter, request readRequest) error {
	f, err := r.Open(request.Wanted)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Seek(request.Off, io.SeekStart); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(request.Len, 10))
	_, _ = io.CopyN(w, f, request.Len) // the Mount notices a body that ends early
	return nil
}

func (r *reader) snapshot(w http.ResponseWriter, request snapshotRequest) error {
	if r.HubCache == "" {
		return fs.ErrNotExist
	}
	r.linkMu.Lock()
	defer r.linkMu.Unlock()
	found, err := r.find(request.Snapshot)
	if err == nil && request.Borrow {
		err = r.borrow(request.Snapshot, found)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(found)
}

// find gives the same answer for the whole job. The caller holds r.linkMu.
func (r *reader) find(s Snapshot) (hfhome.Found, error) {
	if found, ok := r.found[s]; ok {
		return found, nil
	}
	found, err := r.Find(s.Kind, s.ID, cmp.Or(s.Commit, s.Revision))
	if err == nil {
		r.found[s] = found
	}
	return found, err
}

// borrow sets the ref each time, since the client rewrites it. The caller holds r.linkMu.
func (r *reader) borrow(s Snapshot, found hfhome.Found) error {
	hub, err := os.OpenRoot(r.HubCache)
	if err != nil {
		return err
	}
	defer hub.Close()
	if !r.linked[s] {
		if err := found.LinkInto(hub); err != nil {
			return err
		}
		r.linked[s] = true
	}
	return found.SetRef(hub, s.Revision)
}

func (r *reader) borrowBlob(_ http.ResponseWriter, f File) error {
	hub, err := os.OpenRoot(r.HubCache)
	if err != nil {
		return err
	}
	defer hub.Close()
	return r.BorrowBlob(f.Wanted, f.Key, hub)
}
