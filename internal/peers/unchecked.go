package peers

import (
	"maps"
	"slices"
	"sync"
	"time"

	"hfcache/internal/retry"
	"hfcache/storage"
	"hfcache/storage/digest"
)

// A member that takes a blob from upstream or the bucket hands its bytes on before it has checked
// them. If it dies first, it can tell nobody that they were bad. So it first names the blob to
// a few others, its watchers. They ask it until it has reached the hash, and taint the blob if
// it is gone. Meanwhile a resume on any other member waits for that outcome.

const (
	// watchers are the first of the taintWidth members that are asked before a resume.
	watchers   = 3
	watchEvery = 2 * time.Second
	// A member's bytes count as lost once it has not answered for lostAfter, or has not checked them within maxWatch.
	lostAfter, maxWatch = 30 * time.Second, time.Hour
)

// Process is one run of a member. A later one at the same address may have another directory.
type Process struct {
	Addr   string `json:"addr"`
	Serial string `json:"serial"`
}

// Unchecked is blobs of which a process may have handed on bytes that have not met the hash.
type Unchecked struct {
	Process Process      `json:"process"`
	Keys    []digest.Key `json:"keys"`
}

// watchList holds, for each process that this member watches, since when it has had which blobs unchecked.
type watchList struct {
	mu    sync.Mutex
	since map[Process]map[digest.Key]time.Time
}

// add reports whether the process is new to the list.
func (w *watchList) add(q Unchecked) (isNew bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isNew = w.since[q.Process] == nil
	if isNew {
		w.since[q.Process] = map[digest.Key]time.Time{}
	}
	for _, key := range q.Keys {
		w.since[q.Process][key] = time.Now()
	}
	return isNew
}

// blobsOf returns a process's blobs. If it has none, it leaves the list.
func (w *watchList) blobsOf(p Process) map[digest.Key]time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	blobs := maps.Clone(w.since[p])
	if len(blobs) == 0 {
		delete(w.since, p)
	}
	return blobs
}

// remove drops a blob, unless it has been named again after since.
func (w *watchList) remove(p Process, key digest.Key, since time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since[p][key].Equal(since) {
		delete(w.since[p], key)
	}
}

func (w *watchList) processesWith(key digest.Key) (found []Process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for p, blobs := range w.since {
		if _, ok := blobs[key]; ok {
			found = append(found, p)
		}
	}
	return found
}

func (f *Fleet) process() Process { return Process{f.self(f.listed()), f.identity.serial.String()} }

// askToWatch names a blob to its watchers, and returns once one of them knows.
// Members that are slow or late are told too, but not waited for.
func (f *Fleet) askToWatch(key digest.Key) {
	members := first(watchers, f.others(f.rank(string(key))))
	limit := silenceLimit
	if !slices.ContainsFunc(members, f.isUsable) {
		limit = 0
	}
	q := Unchecked{f.process(), []digest.Key{key}}
	f.poll(members, limit, func(addr string) bool {
		_, err := call[struct{}](f.ctx, f, addr, WatchPath, q)
		return err == nil
	})
}

// Watch answers WatchPath.
func (f *Fleet) Watch(q Unchecked) (none struct{}) {
	q.Keys = slices.DeleteFunc(q.Keys, func(key digest.Key) bool { return !key.Valid() })
	if f.watched.add(q) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.start(func() { f.watch(q.Process) })
	}
	return none
}

// watch asks a process about its blobs until it has none left.
func (f *Fleet) watch(p Process) {
	answered := time.Now()
	for retry.Sleep(f.ctx, watchEvery) == nil {
		blobs := f.watched.blobsOf(p)
		if len(blobs) == 0 {
			return
		}
		answer, err := post[Unchecked](f.ctx, f, p.Addr, UncheckedPath, slices.Collect(maps.Keys(blobs)))
		if err != nil && (time.Since(answered) < lostAfter || f.ctx.Err() != nil) {
			continue
		}
		answered = time.Now()
		for key, since := range blobs {
			isOpen := slices.Contains(answer.Keys, key)
			if answer.Process.Serial != p.Serial || isOpen && time.Since(since) > maxWatch {
				f.cfg.Taints.TaintLost(key)
			} else if isOpen {
				continue
			}
			f.watched.remove(p, key, since)
		}
	}
}

// StillUnchecked answers UncheckedPath.
func (f *Fleet) StillUnchecked(keys []digest.Key) Unchecked {
	isSettled := func(key digest.Key) bool {
		return !key.Valid() || !f.isDownloading(key) && !f.cfg.Taints.HasUnverified(key)
	}
	return Unchecked{f.process(), slices.DeleteFunc(keys, isSettled)}
}

// A Resume is a client's request for the rest of a blob, whose first bytes may be from any member.
type Resume struct {
	fleet *Fleet
	key   digest.Key
	open  []Process // those that have yet to check what they have handed on
}

// BeginResume stores a blob's taint if other members have one that this cache has missed.
// The resume may end only once Settled says so.
func (f *Fleet) BeginResume(key digest.Key) *Resume {
	var mu sync.Mutex
	open := f.watched.processesWith(key)
	f.poll(first(taintWidth, f.others(f.rank(string(key)))), silenceLimit, func(addr string) bool {
		answer, err := f.askAbout(addr, key)
		mu.Lock()
		defer mu.Unlock()
		open = append(open, answer.Watched...)
		return err == nil && !f.cfg.Taints.TaintedAt(key).IsZero()
	})
	r := &Resume{fleet: f, key: key}
	mu.Lock()
	defer mu.Unlock()
	for _, p := range open {
		// This process need not be asked: its own fill or audit checks what it has sent.
		if p.Serial != f.identity.serial.String() && !slices.Contains(r.open, p) {
			r.open = append(r.open, p)
		}
	}
	return r
}

// Settled reports whether all bytes that the client may hold have met the hash. It
// fails with storage.ErrTainted if they were bad, or if their member is gone.
func (r *Resume) Settled() (bool, error) {
	f := r.fleet
	for len(r.open) > 0 && f.cfg.Taints.TaintedAt(r.key).IsZero() {
		p := r.open[0]
		answer, err := f.askAbout(p.Addr, r.key)
		switch {
		case f.ctx.Err() != nil:
			return false, f.ctx.Err()
		case err != nil || answer.Own.Process.Serial != p.Serial:
			f.cfg.Taints.TaintLost(r.key)
		case len(answer.Own.Keys) > 0:
			return false, nil
		}
		r.open = r.open[1:]
	}
	if !f.cfg.Taints.TaintedAt(r.key).IsZero() {
		return false, storage.ErrTainted
	}
	return true, nil
}

// ResumeAnswer is what a member knows of a blob that a client resumes elsewhere.
type ResumeAnswer struct {
	Own     Unchecked `json:"own"`
	Watched []Process `json:"watched,omitempty"`
	Tainted time.Time `json:"tainted,omitzero"`
}

// AnswerResume answers ResumePath.
func (f *Fleet) AnswerResume(key digest.Key) ResumeAnswer {
	if !key.Valid() {
		return ResumeAnswer{}
	}
	// The client may hold bytes from a download that has broken off here.
	if !f.isDownloading(key) {
		f.cfg.Taints.TaintIfUnverified(key)
	}
	// The taint is read last, since a download that fails stores it before it ends.
	answer := ResumeAnswer{Own: f.StillUnchecked([]digest.Key{key}), Watched: f.watched.processesWith(key)}
	answer.Tainted = f.cfg.Taints.TaintedAt(key)
	return answer
}

// askAbout asks a member about a blob, and stores the taint that it knows of.
func (f *Fleet) askAbout(addr string, key digest.Key) (ResumeAnswer, error) {
	answer, err := call[ResumeAnswer](f.ctx, f, addr, ResumePath, key)
	f.addTaints(Taints{At: map[digest.Key]time.Time{key: answer.Tainted}})
	return answer, err
}

func (f *Fleet) isDownloading(key digest.Key) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for blob := range f.downloads {
		if blob.Key == key {
			return true
		}
	}
	return false
}
