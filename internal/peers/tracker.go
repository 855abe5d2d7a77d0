package peers

import (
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
	failed  Complaint = "failed"  // the parent refused, or broke off
	slow    Complaint = "slow"    // it does not pass on what is there for it
	starved Complaint = "starved" // it gets too little from upstream
)

const (
	// maxTracked bounds the entries of a tracker: one for each blob, and one for each of its members.
	maxTracked = 1 << 17
	// maxRoots members may go upstream because another gets too little there. More would only add to its load.
	maxRoots = 2
	// searchWidth members are asked whether they hold a blob that is new to its tracker.
	searchWidth = 16
)

// Join asks a blob's tracker where a member should fill from.
type Join struct {
	Blob      digest.Blob `json:"blob"`
	Member    string      `json:"member"`
	Complaint Complaint   `json:"complaint,omitempty"` // about its present parent
	Avoid     []string    `json:"avoid,omitempty"`     // members that it will not take
	// Alone says that it goes upstream in any case, and feeds nobody until it has the blob.
	Alone   bool     `json:"alone,omitempty"`
	Corrupt []string `json:"corrupt,omitempty"` // members that had a part in content that failed its hash
}

// Placement answers a Join. Without a parent, the member goes on to the bucket or upstream.
type Placement struct {
	Parent string `json:"parent,omitempty"`
}

// Leave says that a member's fill has ended.
type Leave struct {
	Blob   digest.Blob `json:"blob"`
	Member string      `json:"member"`
	Holds  bool        `json:"holds,omitempty"`
}

// A tracker remembers who holds and who fills the blobs that this member is in charge of.
type tracker struct {
	// findHolders looks for members that had a blob, or were its roots, before this tracker heard of it.
	// It may call found after it has returned, for a member that was slow to answer.
	findHolders func(blob digest.Blob, found func(addr string, holds bool))

	mu    sync.Mutex // guards all trees and their nodes
	trees *lru.Map[digest.Blob, *tree]
}

// A tree is the members that have some of one blob.
type tree struct {
	searched sync.Once
	nodes    []*node // in order of arrival
}

type node struct {
	addr   string
	holds  bool   // all of the blob
	parent string // "" if it holds the blob, or is a root, which fills from elsewhere
	// Until then it is nobody's next parent.
	suspectUntil time.Time
}

func newTracker(findHolders func(digest.Blob, func(string, bool))) *tracker {
	return &tracker{findHolders: findHolders, trees: lru.New[digest.Blob, *tree](maxTracked)}
}

func (t *tree) find(addr string) *node {
	if i := slices.IndexFunc(t.nodes, func(n *node) bool { return n.addr == addr }); i >= 0 {
		return t.nodes[i]
	}
	return nil
}

// add returns a member's node, which is new if it had none.
func (t *tree) add(addr string) *node {
	n := t.find(addr)
	if n == nil {
		n = &node{addr: addr}
		t.nodes = append(t.nodes[max(0, len(t.nodes)+1-maxMembers):], n)
	}
	return n
}

func (t *tree) suspect(addr string, d time.Duration) {
	if n := t.find(addr); n != nil && time.Until(n.suspectUntil) < d {
		n.suspectUntil = time.Now().Add(d)
	}
}

// change runs do on a blob's tree, under the lock.
func (t *tracker) change(blob digest.Blob, do func(*tree)) {
	tr := t.trees.Ensure(blob, func() *tree { return &tree{} })
	tr.searched.Do(func() {
		t.findHolders(blob, func(addr string, holds bool) {
			t.mu.Lock()
			defer t.mu.Unlock()
			if tr.find(addr) == nil { // else it has spoken for itself since
				tr.add(addr).holds = holds
			}
		})
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	do(tr)
	t.trees.Put(blob, tr, 1+len(tr.nodes))
}

// join places a member below one that is up.
func (t *tracker) join(q Join, up func(addr string) bool) (placed Placement) {
	t.change(q.Blob, func(tr *tree) {
		for _, addr := range q.Corrupt {
			tr.suspect(addr, avoidCorrupt)
		}
		n := tr.add(q.Member)
		n.holds = false
		if q.Complaint == starved && n.parent != "" && tr.upstreamIsSlow(up) {
			placed.Parent = n.parent
			return
		}
		if q.Complaint != "" {
			tr.suspect(n.parent, avoidSlow)
		}
		n.parent = ""
		if q.Alone {
			tr.suspect(n.addr, avoidSlow)
		} else {
			n.parent = tr.choose(n, func(addr string) bool { return up(addr) && !slices.Contains(q.Avoid, addr) })
		}
		placed.Parent = n.parent
	})
	return placed
}

// choose returns a parent for child, or "". It is none of those below the child, so
// there is no cycle. It has the fewest children, so each member sends one copy at a
// time, and members that start together form a chain. Among equals it is the latest
// holder, which is the least likely to have evicted the blob.
func (t *tree) choose(child *node, usable func(addr string) bool) string {
	now := time.Now()
	children, load := map[string][]string{}, map[string]int{}
	for _, n := range t.nodes {
		children[n.parent] = append(children[n.parent], n.addr)
		if !now.Before(n.suspectUntil) {
			load[n.parent]++
		}
	}
	below := map[string]bool{}
	for queue := []string{child.addr}; len(queue) > 0; queue = queue[1:] {
		below[queue[0]] = true
		queue = append(queue, children[queue[0]]...)
	}
	var best *node
	for _, n := range slices.Backward(t.nodes) {
		if below[n.addr] || now.Before(n.suspectUntil) || !usable(n.addr) {
			continue
		}
		if best == nil || load[n.addr] < load[best.addr] || load[n.addr] == load[best.addr] && n.holds && !best.holds {
			best = n
		}
	}
	if best == nil {
		return ""
	}
	return best.addr
}

// upstreamIsSlow reports whether enough members have tried upstream, with nobody holding the blob.
func (t *tree) upstreamIsSlow(up func(addr string) bool) bool {
	roots := 0
	for _, n := range t.nodes {
		switch {
		case n.parent != "" || !up(n.addr):
		case !n.holds:
			roots++
		case time.Now().After(n.suspectUntil):
			return false
		}
	}
	return roots >= maxRoots
}

func (t *tracker) leave(q Leave) {
	t.change(q.Blob, func(tr *tree) {
		tr.nodes = slices.DeleteFunc(tr.nodes, func(n *node) bool { return n.addr == q.Member })
		if q.Holds {
			tr.add(q.Member).holds = true
		}
	})
}

// Join answers JoinPath.
func (f *Fleet) Join(q Join) Placement {
	// A member may be too new for this cache's list, so only what has left the list counts as gone.
	f.listed()
	return f.tracker.join(q, func(addr string) bool {
		left, _ := f.left.Get(addr)
		return !left && !f.isDown(addr)
	})
}

// Leave answers LeavePath.
func (f *Fleet) Leave(q Leave) { f.tracker.leave(q) }

// findHolders asks members who has a blob, since a tracker forgets that at a restart and misses it when
// the members change. In a large fleet it takes a sample.
func (f *Fleet) findHolders(blob digest.Blob, found func(addr string, holds bool)) {
	f.poll(first(searchWidth, f.rank(string(blob.Key))), silenceLimit, func(addr string) bool {
		progress := f.progressOf(addr, blob)
		if progress.Holds || progress.Root {
			found(addr, progress.Holds)
		}
		return progress.Holds || progress.Root
	})
}

func (f *Fleet) progressOf(addr string, blob digest.Blob) Progress {
	if f.IsSelf(addr) {
		return f.Progress(blob)
	}
	progress, _ := call[Progress](f.ctx, f, addr, ProgressPath, blob) // a member that fails has nothing to give
	return progress
}
