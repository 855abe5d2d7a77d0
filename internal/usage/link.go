package usage

import (
	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/job"
)

// Linked counts a file that a client has taken without a download. It is a hit,
// unless its fetch has been counted as a miss. Within a job a file counts once. j may be nil.
func (t *Tracker) Linked(j *job.Job, f api.UsedFile, missed bool) {
	f.Linked, f.Missed = true, missed
	if j.Used(f) {
		return
	}
	u := api.Usage{LinkedFiles: 1, BytesLinked: f.Size}
	if !missed {
		u.Hits, u.BytesSaved = 1, f.Size
	}
	t.count(j, u)
	t.Active()
}

// NotLinked counts a file that could not be linked, and tells the job's report why. j may be nil.
func (t *Tracker) NotLinked(j *job.Job, repo hub.Repo, reason string) {
	t.LinkFailures.Add(1)
	j.NotLinked(repo, reason)
}
