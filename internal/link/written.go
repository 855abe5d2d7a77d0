package link

import (
	"os"

	"golang.org/x/sys/unix"

	"hfcache/internal/opens"
	"hfcache/storage/view"
)

// The checks at a job's end see only how it has left a file. A job may also write to linked
// weights and then restore them, while other jobs read them. So its writes are watched too.

// watchLinks is for a job without a home. Without a watch, the checks at the end remain.
func (j *Job) watchLinks() {
	links, err := os.OpenFile(j.LinksSeenAt(), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer links.Close()
	_, _ = j.opens.Watch(links, opens.Handlers{Written: func(name string) { j.written(view.Use{Blob: name}) }})
}

// written has the cache drop a file that it shares with the job. That fails every run that has it.
func (j *Job) written(use view.Use) {
	key := view.KeyOf(use.Blob)
	if !key.Valid() {
		return
	}
	info, err := os.Lstat(j.LinkPath(use))
	if err == nil && (j.Home() == "" || isShared(info)) {
		j.store.DropWritten(key, info)
	}
}
