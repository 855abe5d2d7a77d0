package job

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/storage/index"
)

const (
	reportPrefix  = "j/"
	summaryPrefix = "s/"
	reportLife    = 7 * 24 * time.Hour
	// A job is saved soon, since other processes read it from the index, but the
	// later the more files it has.
	saveAfter   = 250 * time.Millisecond
	savePerFile = 200 * time.Microsecond

	// What Polled has read is reused for so many times as long as the reading took.
	reuseFactor = 50
)

// decode reads a stored report.
func decode(data []byte) (report api.Report, ok bool) {
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	ok = err == nil && json.NewDecoder(unzipped).Decode(&report) == nil
	return report, ok
}

func (js *Jobs) encode(report api.Report) []byte {
	js.zipMu.Lock()
	defer js.zipMu.Unlock()
	var data bytes.Buffer
	js.zip.Reset(&data)
	_ = json.NewEncoder(js.zip).Encode(report) // plain data, into memory
	_ = js.zip.Close()
	return data.Bytes()
}

// save puts the report into the index if it has changed. One that is too large loses names, never figures.
func (j *Job) save() {
	j.saveMu.Lock()
	defer j.saveMu.Unlock()
	j.mu.Lock()
	due := j.timer != nil
	if due {
		j.timer.Stop()
		j.timer = nil
	}
	j.mu.Unlock()
	if !due {
		return
	}
	r := j.snapshot()
	summary, _ := json.Marshal(summaryOf(r)) // plain data
	if len(r.Waiting) > 0 {
		j.saveAgain()
	}
	data := j.jobs.encode(r)
	for len(data) > index.MaxValue {
		r.Used, r.Truncated = firstHalf(r.Used), true
		if len(r.Used) == 0 {
			r.Repos, r.Stale, r.Queries, r.Locked = firstHalf(r.Repos), firstHalf(r.Stale), firstHalf(r.Queries), firstHalf(r.Locked)
			r.Failed, r.Waiting, r.NotLinkedRepos = firstHalf(r.Failed), firstHalf(r.Waiting), firstHalf(r.NotLinkedRepos)
		}
		data = j.jobs.encode(r)
	}
	j.jobs.index.Put(reportPrefix+r.Job, data, reportLife)
	j.jobs.index.Put(summaryPrefix+r.Job, summary, reportLife)
}

// saveAgain has a report with waits saved again, although nothing may be recorded meanwhile. It needs j.saveMu.
func (j *Job) saveAgain() {
	if j.again != nil {
		j.again.Stop()
	}
	j.again = time.AfterFunc(saveWaitsEvery, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.keepInMemory() // where Summaries looks for waits
		j.saveSoon()
	})
}

func firstHalf[T any](list []T) []T { return list[:len(list)/2] }

// Polled returns a function that decodes the JSON values which read returns. It is for
// a page that polls a week's data, so it reuses its last result for a while.
func Polled[T any](read func() [][]byte) func() []T {
	var mu sync.Mutex
	var last []T
	var until time.Time
	return func() []T {
		mu.Lock()
		defer mu.Unlock()
		if start := time.Now(); start.After(until) {
			last = DecodeAll[T](read())
			until = time.Now().Add(reuseFactor * time.Since(start))
		}
		return last
	}
}

// OthersValues returns what the directory's other indexes hold under a prefix.
func OthersValues(x *index.Index, prefix string) (values [][]byte) {
	for _, entry := range x.Others(prefix) {
		values = append(values, entry.Value)
	}
	return values
}

// DecodeAll decodes JSON values, and passes over those that are damaged.
func DecodeAll[T any](values [][]byte) (all []T) {
	for _, data := range values {
		var value T
		if json.Unmarshal(data, &value) == nil {
			all = append(all, value)
		}
	}
	return all
}
