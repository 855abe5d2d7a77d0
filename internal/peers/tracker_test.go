package peers

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"hfcache/storage/digest"
)

var blob = digest.Blob{Key: digest.SHA256(fmt.Sprintf("%064d", 1)), Size: 1}

// chain lets members, named by one letter each, join a new tracker in order.
func chain(t *testing.T, members string, holders ...string) *tracker {
	tr := newTracker(func(digest.Blob) []string { return holders })
	parent := ""
	if len(holders) > 0 {
		parent = holders[0]
	}
	for _, m := range members {
		if got := tr.join(t.Context(), Join{Blob: blob, Member: string(m)}); got.Parent != parent {
			t.Fatalf("%c is placed at %+v, want %q", m, got, parent)
		}
		parent = string(m)
	}
	return tr
}

// complain has members complain at about the same time, the last one first.
func complain(t *testing.T, tr *tracker, why Complaint, members string) map[string]Placement {
	time.Sleep(window)
	var mu sync.Mutex
	var group sync.WaitGroup
	placements := map[string]Placement{}
	for i, m := range members {
		group.Go(func() {
			time.Sleep(time.Duration(len(members)-i) * tick)
			got := tr.join(t.Context(), Join{Blob: blob, Member: string(m), Complaint: why})
			mu.Lock()
			defer mu.Unlock()
			placements[string(m)] = got
		})
	}
	group.Wait()
	return placements
}

func wantPlaced(t *testing.T, got, want map[string]Placement) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

var stay = Placement{Stay: true}

func TestOnlyTheChildOfAFrozenMemberMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wantPlaced(t, complain(t, chain(t, "abcde"), silent, "cde"), map[string]Placement{"c": {Parent: "a"}, "d": stay, "e": stay})
		wantPlaced(t, complain(t, chain(t, "abc"), silent, "bc"), map[string]Placement{"b": {}, "c": stay})
	})
}

func TestMemberWithASlowLinkLosesItsChild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := chain(t, "abcde", "h")
		wantPlaced(t, complain(t, tr, slow, "cde"), map[string]Placement{"c": {Parent: "a"}, "d": stay, "e": stay})
		wantPlaced(t, complain(t, tr, slow, "cde"), map[string]Placement{"c": {}, "d": {Parent: "h"}, "e": stay})
	})
}

func TestSlowUpstreamIsAskedByTwoAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := chain(t, "abcd")
		wantPlaced(t, complain(t, tr, slow, "bcd"), map[string]Placement{"b": {}, "c": stay, "d": stay})
		for range 5 {
			wantPlaced(t, complain(t, tr, slow, "cd"), map[string]Placement{"c": stay, "d": stay})
		}
	})
}

func TestSilenceIsNotExcusedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := chain(t, "abcde")
		complain(t, tr, silent, "bcde")
		complain(t, tr, silent, "cde")
		if got := complain(t, tr, silent, "de"); got["e"].Stay {
			t.Errorf("the third time: %+v", got)
		}
	})
}

func TestHoldersComeFirstAndEachFeedsOne(t *testing.T) {
	tr := chain(t, "ab")
	join := func(q Join) string { q.Blob = blob; return tr.join(t.Context(), q).Parent }
	tr.leave(Leave{blob, "a", true})
	tr.leave(Leave{blob, "b", true})
	if c, d, e := join(Join{Member: "c"}), join(Join{Member: "d"}), join(Join{Member: "e"}); c != "a" || d != "b" || e != "c" {
		t.Errorf("parents: %s %s %s", c, d, e)
	}
	for _, m := range []string{"c", "d", "e"} {
		tr.leave(Leave{blob, m, false})
	}
	if f, g := join(Join{Member: "f", Alone: true, Corrupt: []string{"a"}}), join(Join{Member: "g", Avoid: []string{"b"}}); f != "" || g != "f" {
		t.Errorf("with one holder corrupt and the other avoided: %q %q", f, g)
	}
}

func TestNoOrderOfEventsMakesACycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, tr := rand.New(rand.NewPCG(1, 2)), chain(t, "a")
		for step := range 3000 {
			m := fmt.Sprint(random.IntN(8))
			if kind := random.IntN(6); kind < 4 {
				tr.join(t.Context(), Join{Blob: blob, Member: m, Complaint: []Complaint{"", failed, silent, slow}[kind]})
			} else {
				tr.leave(Leave{blob, m, kind == 4})
			}
			tree, _ := tr.trees.Get(blob)
			for _, n := range tree.nodes {
				for seen := map[*node]bool{}; n != nil; n = n.parent {
					if seen[n] {
						t.Fatalf("step %d: %s is its own ancestor", step, n.addr)
					}
					seen[n] = true
				}
			}
		}
	})
}
