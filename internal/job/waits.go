package job

import (
	"time"

	"hfcache/internal/api"
)

// While a job waits, its report is saved every saveWaitsEvery, for the directory's other
// processes. They ignore waits older than waitsLast, whose process must have died.
const (
	saveWaitsEvery = time.Second
	waitsLast      = 15 * time.Second
)

// Progress returns the Source and Bytes of an api.Wait. No source means that the file has
// arrived, and is only being sent.
type Progress func() (source string, bytes int64)

// wait is the overlapping requests for one thing, such as the ranges of a file.
type wait struct {
	progress Progress // may be nil
	since    time.Time
	requests int64
	later    time.Duration // by how much they began after since, summed
}

// Waiting lists a request that began at a time as waiting, until end is called once.
// Only requests that the cache cannot answer at once come here. progress may be nil.
func (j *Job) Waiting(about api.Wait, began time.Time, progress Progress) (end func()) {
	if j == nil {
		return func() {}
	}
	var w *wait
	j.record(func(*api.Report) {
		if j.waits[about] == nil {
			j.waits[about] = &wait{progress: progress, since: began}
		}
		w = j.waits[about]
		w.requests++
		w.later += began.Sub(w.since)
	})
	return func() {
		j.record(func(*api.Report) {
			w.requests--
			w.later -= began.Sub(w.since)
			if w.requests == 0 {
				delete(j.waits, about)
			}
		})
	}
}

// addRunning adds to a copy of the job's report what its meter and its waits show now.
func (j *Job) addRunning(r *api.Report) {
	j.mu.Lock()
	now := time.Now()
	running := make(map[api.Wait]wait, len(j.waits))
	for about, w := range j.waits {
		running[about] = *w
	}
	j.mu.Unlock()

	r.Usage = r.Plus(api.Metered(&j.Meter))
	for about, w := range running {
		if w.progress != nil {
			about.Source, about.Bytes = w.progress()
		}
		if about.Source == "" {
			continue
		}
		about.Requests, about.Seconds = w.requests, now.Sub(w.since).Round(time.Millisecond).Seconds()
		r.Waiting, r.LastUsed = append(r.Waiting, about), now
		if !about.Prefetch {
			r.UpstreamWaitSeconds += (time.Duration(w.requests)*now.Sub(w.since) - w.later).Seconds()
		}
	}
}
