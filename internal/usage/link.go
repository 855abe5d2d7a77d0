package usage

import (
	"slices"

	"hfcache/internal/api"
)

const maxLinkReasons = 10

// Linked counts a file that a client has taken as a link: a hit, or a miss if it
// had to be fetched first. Within a job a file counts once. job may be nil.
func (t *Tracker) Linked(job *Job, f api.UsedFile, missed bool) {
	if f.Linked = true; job.note(f, read, missed) {
		return
	}
	t.each(job, func(c *counters) {
		c.links.Add(1)
		if c.linked.Add(f.Size); missed {
			c.misses.Add(1)
		} else {
			c.hits.Add(1)
			c.saved.Add(f.Size)
		}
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
