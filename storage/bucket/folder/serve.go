// Package folder keeps a bucket's objects in a folder that many hosts share.
//
// A process of its own does that, and the cache talks to it over HTTP. A frozen mount
// can hold a thread beyond the reach of any signal, and a process with such a thread, or
// just with an open file there, cannot exit. This way that is never the process that a job waits for.
package folder

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"hfcache/internal/worker"
)

// These statuses are for errors that another attempt would meet again. The body gives the cause.
const (
	StatusRefused  = http.StatusForbidden
	StatusUnusable = http.StatusConflict // the folder cannot be a bucket
)

const (
	// maxRunning bounds the threads that a frozen mount can hold.
	maxRunning = 512
	// cleanupWait is how long uploads that were cut off get to remove their temporary files.
	// Only a frozen mount makes them wait, and then no command waits with them.
	cleanupWait = time.Minute
)

// Serve answers GET, HEAD, PUT and DELETE for the objects in the folder at path,
// until the other end of control closes. It closes control.
func Serve(control *os.File, path string) error {
	return worker.Serve(control, &handler{folder: &folder{path: path}, running: make(chan struct{}, maxRunning)}, cleanupWait)
}

type handler struct {
	folder  *folder
	running chan struct{}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case h.running <- struct{}{}:
		defer func() { <-h.running }()
	default:
		http.Error(w, h.folder.path+" does not answer", http.StatusServiceUnavailable)
		return
	}
	var err error
	switch name := strings.TrimPrefix(r.URL.Path, "/"); r.Method {
	case http.MethodPut:
		err = h.folder.write(r.Context(), name, r.Body, r.ContentLength)
	case http.MethodDelete:
		err = h.folder.remove(name)
	default:
		err = h.send(w, r, name)
	}
	if err == nil {
		return
	}
	text := err.Error()
	if errors.Is(err, fs.ErrPermission) {
		text += "; if several users share " + h.folder.path + ", give it and all in it to their group, with chmod g+rwX, and g+s on folders"
	}
	http.Error(w, text, statusOf(r, err))
}

func (h *handler) send(w http.ResponseWriter, r *http.Request, name string) error {
	file, err := h.folder.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func statusOf(r *http.Request, err error) int {
	switch {
	case errors.Is(err, errAbsent):
		return http.StatusNotFound
	case errors.Is(err, errUnusable):
		return StatusUnusable
	case errors.Is(err, errFull), errors.Is(err, syscall.EROFS):
		return StatusRefused
	// A write is tried again, since another user may just have made a folder, and not yet set its mode.
	case errors.Is(err, fs.ErrPermission) && r.Method != http.MethodPut:
		return StatusRefused
	}
	return http.StatusInternalServerError
}
