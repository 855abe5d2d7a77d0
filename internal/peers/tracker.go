package peers

import (
	"context"
	"slices"
	"sync"
	"time"

	"hfcache/internal/lru"
	"hfcache/storage/digest"
)

// A Complaint says why a member wants another parent.
type Complaint string

// The complaints.
const (
	failed Complaint = "failed" // the parent refused, or broke off
	silent Complaint = "silent"
	slow   Complaint = "slow"
)

const (
	// maxTracked bounds the entries of a tracker: one for each blob, and one for each of its members.
	maxTracked = 1 << 17

	// A member's complaint reaches the tracker within complaintLag of its child's.
	complaintLag = 400 * time.Millisecond
	maxDeciding  = time.Second
	// maxMoves parents that were silent or slow send a member upstream.
	maxMoves = 2
	// maxExcuses is how often a member is told to bear with a silent parent.
	maxExcuses = 2
)

// Join asks a blob's tracker where a member should fill from.
type Join struct {
	Blob      digest.Blob `json:"blob"`
	Member    string      `json:"member"`
	Complaint Complaint   `json:"complaint,omitempty"` // about its present parent
	Avoid     []string    `json:"avoid,omitempty"`     // members that it will not take
	// Alone says that it goes upstream in any case, after Corrupt have sent it bad bytes.
	Alone   bool     `json:"alone,omitempty"`
	Corrupt []string `json:"corrupt,omitempty"`
}

// Placement answers a Join. With neither field set, the member goes on to the bucket or upstream.
type Placement struct {
	Parent string `json:"parent,omitempty"`
	Stay   bool   `json:"stay,omitempty"` // the parent is not the cause, so keep it
}

// Leave says that a member's fill has ended.
type Leave struct {
	Blob   digest.Blob `json:"blob"`
	Member string      `json:"member"`
	Holds  bool        `json:"holds,omitempty"`
}

// A tracker remembers who holds and who fills the blobs that this member is in charge of.
type tracker struct {
	// findHolders looks for members that had a blob before this tracker heard of it.
	findHolders func(digest.Blob) []string

	mu    sync.Mutex // guards all trees and their nodes
	trees *lru.Map[digest.Blob, *tree]
}

// A tree is the members that have some of one blob.
type tree struct {
	searched sync.Once
	nodes    []*node // in order of arrival
}

type node struct {
	addr    string
	holds   bool  // all of the blob
	parent  *node // nil if it holds the blob, or fills it from elsewhere
	suspect bool  // it is nobody's next parent

	moves, excuses int
	deciding       bool      // its complaint has not been answered yet
	excusedAt      time.Time // when it last complained of a delay that was not its own fault
}

func newTracker(findHolders func(digest.Blob) []string) *tracker {
	return &tracker{findHolders: findHolders, trees: lru.New[digest.Blob, *tree](maxTracked)}
}

func (t *tree) find(addr string) *node {
	if i := slices.IndexFunc(t.nodes, func(n *node) bool { return n.addr == addr }); i >= 0 {
		return t.nodes[i]
	}
	return nil
}

func (t *tree) remove(addr string) {
	t.nodes = slices.DeleteFunc(t.nodes, func(n *node) bool { return n.addr == addr })
}

// join places a member. It may take up to maxDeciding.
func (t *tracker) join(ctx context.Context, q Join) Placement {
	tr := t.trees.Ensure(q.Blob, func() *tree { return &tree{} })
	tr.searched.Do(func() {
		holders := t.findHolders(q.Blob)
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, addr := range holders {
			tr.nodes = append(tr.nodes, &node{addr: addr, holds: true})
		}
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, addr := range q.Corrupt {
		if n := tr.find(addr); n != nil {
			n.suspect = true
		}
	}
	n := tr.find(q.Member)
	switch {
	case n == nil || n.parent == nil || q.Complaint == "":
		tr.remove(q.Member)
		if n = (&node{addr: q.Member}); len(tr.nodes) < maxMembers {
			tr.nodes = append(tr.nodes, n)
		}
		t.trees.Put(q.Blob, tr, 1+len(tr.nodes))
	case q.Complaint == failed:
		n.parent.suspect = true
	case t.excusesParent(ctx, tr, n, q):
		n.excusedAt = time.Now()
		return Placement{Stay: true}
	default:
		if n.parent != nil {
			n.parent.suspect = true
		}
		// After two slow parents the member itself is the likelier cause.
		if n.moves++; n.moves < maxMoves {
			n.excusedAt = time.Now()
		} else {
			n.suspect, q.Alone = true, true
		}
	}
	if n.parent = nil; !q.Alone {
		n.parent = tr.choose(n, q.Avoid)
	}
	if n.parent == nil {
		return Placement{}
	}
	return Placement{Parent: n.parent.addr}
}

// choose returns a parent for child, or nil. It is a member that holds the blob or
// has come earlier, so there is no cycle, and the one with the fewest children, so
// each sends one copy at a time: members that start together form a chain.
func (t *tree) choose(child *node, avoid []string) (best *node) {
	children := map[*node]int{}
	for _, n := range t.nodes {
		if !n.suspect {
			children[n.parent]++
		}
	}
	earlier := true
	for _, n := range t.nodes {
		earlier = earlier && n != child
		if n == child || n.suspect || !n.holds && !earlier || slices.Contains(avoid, n.addr) {
			continue
		}
		if best == nil || children[n] < children[best] || children[n] == children[best] && n.holds && !best.holds {
			best = n
		}
	}
	return best
}

// excusesParent reports whether a delay comes from further up. All who are below
// a stuck member complain at once, and only its own child should move. It
// releases mu while it waits to hear from the parent.
func (t *tracker) excusesParent(ctx context.Context, tr *tree, n *node, q Join) bool {
	began, parent := time.Now(), n.parent
	excused := func() bool { return parent.excusedAt.After(began.Add(-maxDeciding)) }
	n.deciding = true
	for parent.parent != nil && !excused() && ctx.Err() == nil &&
		(time.Since(began) < complaintLag || parent.deciding && time.Since(began) < maxDeciding) {
		t.mu.Unlock()
		sleep(ctx, 5*time.Millisecond)
		t.mu.Lock()
	}
	n.deciding = false
	if q.Complaint == silent {
		n.excuses++
		return excused() && n.excuses <= maxExcuses
	}
	n.excuses = 0
	return excused() || parent.parent == nil && !parent.holds && tr.upstreamIsSlow()
}

// upstreamIsSlow reports whether a second member has gone upstream already, with
// nobody holding the blob. A third would only add to upstream's load.
func (t *tree) upstreamIsSlow() bool {
	roots := 0
	for _, n := range t.nodes {
		if n.holds && !n.suspect {
			return false
		} else if !n.holds && n.parent == nil {
			roots++
		}
	}
	return roots > 1
}

func (t *tracker) leave(q Leave) {
	tr, ok := t.trees.Get(q.Blob)
	if !ok {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := tr.find(q.Member); n != nil && q.Holds {
		n.holds, n.parent, n.suspect = true, nil, false
	} else {
		tr.remove(q.Member)
	}
}

// Join answers JoinPath.
func (f *Fleet) Join(q Join) Placement {
	q.Avoid = append(q.Avoid, f.downMembers()...)
	return f.tracker.join(f.ctx, q)
}

// Leave answers LeavePath.
func (f *Fleet) Leave(q Leave) { f.tracker.leave(q) }

// searchWidth members are asked whether they hold a blob that is new to its tracker.
const searchWidth = 16

// findHolders makes up for what a tracker forgets at a restart, or misses when
// the members change. In a large fleet it takes a sample.
func (f *Fleet) findHolders(blob digest.Blob) []string {
	members := f.rank(string(blob.Key))
	return f.poll(members[:min(len(members), searchWidth)], func(addr string) bool {
		if f.IsSelf(addr) {
			return f.cfg.Has(blob)
		}
		has, _ := call[bool](f.ctx, f, addr, HasPath, blob) // a member that fails has nothing to give
		return has
	})
}
