package usage

import (
	"slices"

	"hfcache/internal/api"
)

const maxLinkReasons = 10

// Linked counts a file that was given to a client as a link: a hit, and linked
// bytes. Within a job a file counts once. job may be nil.
func (t *Tracker) Linked(job *Job, f api.UsedFile) {
	if f.Linked = true; job.note(f, read, false) {
		return
	}
	t.each(job, func(c *counters) {
		c.hits.Add(1)
		c.linked.Add(f.Size)
		c.saved.Add(f.Size)
	})
	job.touch()
	t.Active()
}

// NotLinked counts a file that could not be linked, and tells the job's report
// why. Anyone may read the reason, so it names no repo or file. job may be nil.
func (t *Tracker) NotLinked(job *Job, reason string) {
	t.LinkFailures.Add(1)
	job.change(func() {
		if reasons := job.saved.NotLinked; len(reasons) < maxLinkReasons && !slices.Contains(reasons, reason) {
			job.saved.NotLinked = append(reasons, reason)
		}
	})
}
