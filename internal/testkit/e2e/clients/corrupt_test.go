//go:build clients

package clients

import (
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// None of these clients checks a hash. They read a file in one piece, resume after
// a cut, read ranges side by side, or speak Xet.
func TestCorruption(t *testing.T) {
	each(t, []client{
		curl(), wget(), aria2c(), javascript(),
		hub0.plain(), hub0.withTransfer(), hub0.withXet(), hub2.plain(), hub2.withXet(),
	}, testCorruption)
}

func testCorruption(t *testing.T, c client) {
	// A single bad answer is the hard case: a client that tries again can join a
	// clean tail to its bad head. It may fail, or start over and be right.
	t.Run("once", func(t *testing.T) {
		t.Parallel()
		r := c.rig(t)
		j := r.job()
		folder, succeeded := r.downloadCorrupted(c, j, 1)
		if !succeeded { // a second run finds what the first left in the client's cache
			var result harness.Result
			folder, result = c.download(j, r.repo)
			succeeded = result.Code == 0
			t.Logf("exit %d from a second run", result.Code)
		}
		if succeeded {
			wantFiles(t, folder, r.repo.Files("main"))
		}
		fresh := c
		if c.ranged { // ranges are refused for a minute
			fresh = curl()
		}
		fresh.fetch(r.job(), r.repo)
	})
	t.Run("always", func(t *testing.T) {
		t.Parallel()
		r := c.rig(t)
		if _, succeeded := r.downloadCorrupted(c, r.job(), 0); succeeded {
			t.Error("the download succeeded")
		}
		curl().fetch(r.job(), r.repo)
	})
}

// downloadCorrupted flips an early byte of the big shard in so many of the Hub's
// answers (0: all). The shard's end is held back for a while, so that the bad byte
// has reached the client when the cache finds out.
func (r *rig) downloadCorrupted(c client, j *job, answers int) (folder string, succeeded bool) {
	r.t.Helper()
	flip := r.hub.Inject(hubtest.Match{Path: bigShard, Count: answers}, hubtest.CorruptAt(2<<20))
	gate := r.hub.Inject(hubtest.Match{Path: bigShard}, hubtest.HoldAt(model[bigShard].Size()-1))
	go func() {
		select {
		case <-gate.Reached():
			time.Sleep(2 * time.Second)
			gate.Remove()
		case <-r.t.Context().Done():
		}
	}()
	folder, result := c.download(j, r.repo)
	if flip.Hits() == 0 {
		r.t.Fatalf("the client never got as far as the bad byte: %v", result)
	}
	r.t.Logf("exit %d after %d bad answers", result.Code, flip.Hits())
	r.hub.ClearFaults()
	return folder, result.Code == 0
}
