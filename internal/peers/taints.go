package peers

import (
	"time"

	"hfcache/storage/digest"
)

// A client that holds bad bytes may resume on any member, so all must know of a taint.
// It reaches them in three ways:
//
//   - The member that finds the bad bytes tells all others before it cuts its clients off.
//   - A member exchanges all its taints with others when it starts, and with one that is back.
//   - Before it serves a resume, a member asks others about that blob; see unchecked.go.
//
// Each member stores what it is told, so a taint outlasts the one that found it.

const (
	// taintWidth members are asked, in a fleet that has more.
	taintWidth = 8
	// maxTaints go into one message. That is about 100 bytes each, and more than a fleet will ever have.
	maxTaints = 5000
)

// TaintStore is where a member keeps its taints.
type TaintStore interface {
	AddTaint(k digest.Key, at time.Time)
	HasUnverified(k digest.Key) bool
	TaintIfUnverified(k digest.Key)
	TaintLost(k digest.Key)
	TaintedAt(k digest.Key) time.Time
	Taints(limit int) map[digest.Key]time.Time
}

// Taints tells a member when blobs were last tainted. With All, it answers with all of its own.
type Taints struct {
	At  map[digest.Key]time.Time `json:"at"`
	All bool                     `json:"all,omitempty"`
}

// MergeTaints answers TaintsPath.
func (f *Fleet) MergeTaints(q Taints) Taints {
	f.addTaints(q)
	if q.All {
		f.retryDownMembers() // the caller has just started, or has been cut off
		return f.allTaints()
	}
	return Taints{}
}

func (f *Fleet) addTaints(told Taints) {
	now := time.Now()
	for key, at := range told.At {
		if at.After(now) {
			at = now // the other member's clock is ahead
		}
		if key.Valid() && !at.IsZero() {
			f.cfg.Taints.AddTaint(key, at)
		}
	}
}

func (f *Fleet) allTaints() Taints { return Taints{At: f.cfg.Taints.Taints(maxTaints), All: true} }

// exchangeTaints marks a member that fails as down, so it is told again when it is back.
func (f *Fleet) exchangeTaints(addr string, q Taints) error {
	answer, err := call[Taints](f.ctx, f, addr, TaintsPath, q)
	f.addTaints(answer)
	return err
}

// TellTaint returns once every member has stored a taint, or has failed to answer.
// One that counts as down is not waited for, but it is told too, since it may be back.
func (f *Fleet) TellTaint(key digest.Key, at time.Time) {
	q := Taints{At: map[digest.Key]time.Time{key: at}}
	tell := func(addr string) bool {
		_ = f.exchangeTaints(addr, q) // if it fails, it is told when it is back
		return false
	}
	var up, down []string
	for _, addr := range f.others(f.Members()) {
		if f.isDown(addr) {
			down = append(down, addr)
		} else {
			up = append(up, addr)
		}
	}
	f.poll(down, 0, tell)
	f.poll(up, callTimeout, tell)
}

// catchUp exchanges all taints with some of the members that are new to this cache. It does not wait.
func (f *Fleet) catchUp(members []string) {
	f.poll(first(taintWidth, f.others(members)), 0, func(addr string) bool {
		// A member that has not started yet is not marked down. It catches up by itself.
		answer, _ := post[Taints](f.ctx, f, addr, TaintsPath, f.allTaints())
		f.addTaints(answer)
		return false
	})
}
