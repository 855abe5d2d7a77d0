package migrate

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"hfcache/storage/dir"
)

// checkpointName is a file in the staging folder. It holds a path from there, and all that sorts before it is done.
const checkpointName = "checkpoint"

// checkpointEvery is how many files and folders are visited between two checkpoints.
const checkpointEvery = 500

// resumable visits the staging folder in order. Most records need no change, so without
// a checkpoint a process that a start-up probe keeps killing would read the same ones each time.
type resumable struct {
	converter
	root    string
	from    []string // the parts of the checkpoint's path
	visited int
	failed  bool // no later checkpoint may pass over what has failed
}

func (c converter) resume(root string) *resumable {
	text, _ := os.ReadFile(root + "/" + checkpointName) // without one, all is visited
	return &resumable{converter: c, root: root, from: strings.Split(string(text), "/")}
}

// inOrder is like each, but leaves out what an earlier process has finished.
func (r *resumable) inOrder(folder string, kind fs.FileMode, visit func(path string) error) error {
	entries, failure := os.ReadDir(folder)
	failure = r.note(failure)
	for _, entry := range entries {
		path := folder + "/" + entry.Name()
		name := strings.TrimPrefix(path, r.root+"/")
		if entry.Type() != kind || r.isDone(name) {
			continue
		}
		r.reach(name)
		failure = cmp.Or(failure, r.note(visit(path)))
	}
	return failure
}

func (r *resumable) isDone(name string) bool {
	parts := strings.Split(name, "/")
	return slices.Compare(parts, r.from[:min(len(parts), len(r.from))]) < 0
}

// note remembers a failure, and returns it.
func (r *resumable) note(err error) error {
	err = unlessGone(err)
	r.failed = r.failed || err != nil
	return err
}

func (r *resumable) reach(name string) {
	r.visited++
	if r.failed || r.visited%checkpointEvery != 0 {
		return
	}
	_ = r.replace(r.root+"/"+checkpointName, time.Now(), dir.Bytes([]byte(name))) // it only saves work
}
