package link

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// startRun returns a job of the same cache, and its run.
func (j *job) startRun(home string) (*job, *Job) {
	run, err := StartJob(j.store, JobConfig{Home: home, Check: func(string) error { return nil }})
	must(j.t, err)
	j.t.Cleanup(func() { must(j.t, run.Close()) })
	return &job{Linker: j.all.OfView(run.Name()), t: j.t, store: j.store, all: j.all, dir: run.HubCache()}, run
}

func TestWriteFailsEveryRunEvenIfItIsUndone(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"link", "home"} {
		t.Run(name, func(t *testing.T) {
			cache := newCache(t)
			written, touched := cache.cache(newFile("written.bin", large)), cache.cache(newFile("touched.bin", large))
			home := ""
			if name == "home" {
				home = t.TempDir()
				must(t, os.MkdirAll(filepath.Join(home, "hub", filepath.Dir(written.blobPath())), 0o755))
			}
			writer, writersRun := cache.startRun(home)
			reader, readersRun := cache.startRun("")
			for _, f := range []File{written, touched} {
				writer.ask(f)
				reader.ask(f)
			}

			must(t, os.Chtimes(writer.path(touched.blobPath()), time.Now(), time.Now()))
			path := writer.path(written.blobPath())
			before, err := os.Stat(path)
			must(t, err)
			must(t, os.Chmod(path, 0o644))
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			must(t, err)
			defer file.Close()
			must(t, file.Chmod(before.Mode()))
			for _, start := range [][]byte{[]byte("X"), content(written)[:1]} {
				_, err := file.WriteAt(start, 0)
				must(t, err)
			}

			for _, run := range []*Job{writersRun, readersRun} {
				err := run.Verify()
				if err == nil || !strings.Contains(err.Error(), "written.bin") || strings.Contains(err.Error(), "touched.bin") {
					t.Errorf("want a failure that names only the written file, got %v", err)
				}
			}
		})
	}
}
