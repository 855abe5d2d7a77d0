//go:build clients

package clients

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestXetOff(t *testing.T) {
	each(t, []client{hub2.withXet(), hub0.withXet()}, func(t *testing.T, c client) {
		r := newRig(t, "--xet", "off")
		c.xet = false
		r.fetch(c, r.job())
	})
}

// A client that has listed a commit at the Hub keeps its Xet hashes, and from then
// on uses Xet for every LFS file of it, whatever the endpoint offers.
func TestRememberedXetHashes(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"on", "off"} {
		t.Run("xet-"+mode, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "--xet", mode)
			j := newJob(t, r.hub.URL)
			hub2.run(j, "snapshot", r.repo.ID(), "main", "config.json").OK(t)
			r.hub.Reset()
			j.endpoint = r.cache.URL
			r.fetch(hub2.withXet(), j)
		})
	}
}

func TestJobScope(t *testing.T) {
	each(t, []client{hub2.withXet(), hub0.withXet(), javascript()}, func(t *testing.T, c client) {
		r := newRig(t)
		r.fetch(c, newJob(t, r.cache.URL+"/-/jobs/nightly"))
		result := harness.Run(t, "report", "--endpoint", r.cache.URL, "--job", "nightly", "--json").OK(t)
		report := decode[struct {
			BytesServed int64 `json:"bytes_served"`
		}](t, result.Stdout)
		if report.BytesServed < model[bigShard].Size() || !strings.Contains(result.Stdout, bigShard) {
			t.Errorf("the job's report lacks what went over Xet: %s", result.Stdout)
		}
	})
}

// Python refuses a file over 50 GB unless it comes over Xet. This one does not fit
// in the cache and is never read to its end, so its stated digest is never tested.
func TestHugeFile(t *testing.T) {
	t.Parallel()
	const far, sample = 59_900_000_007, 40 << 20
	r := newRig(t, "--max-size", "1GB")
	huge := hubtest.Stated(3, 60e9+7, strings.Repeat("5a", 32))
	repo := r.hub.AddRepo("org/huge", hubtest.Files{"huge.gguf": huge})

	want := fmt.Sprintf("%x", sha256.Sum256(huge.Range(far, sample)))
	got := printed[struct{ Xet, HTTP string }](t, hub2.run(r.job(), "stretch", repo.ID(), "huge.gguf", strconv.Itoa(far), strconv.Itoa(sample)))
	if got.Xet != want || got.HTTP != want {
		t.Errorf("a far stretch hashes to %+v, want %s", got, want)
	}

	r.hub.Inject(hubtest.Match{}, hubtest.Throttle(20e6)) // bounds what the client writes before it is stopped
	j, start := r.job(), huge.Range(0, sample)
	download := harness.Start(t, hub2.command(j, "file", repo.ID(), "huge.gguf"))
	harness.Eventually(t, "the start of the file in the client's cache", func() bool {
		if download.Exited() {
			t.Fatal(download.Wait())
		}
		return partialStartsWith(j.home, start)
	})
}

func partialStartsWith(home string, start []byte) bool {
	paths, _ := filepath.Glob(filepath.Join(home, "hub/*/blobs/*.incomplete"))
	if len(paths) == 0 {
		return false
	}
	f, err := os.Open(paths[0])
	if err != nil {
		return false
	}
	defer f.Close()
	got, err := io.ReadAll(io.LimitReader(f, int64(len(start))))
	return err == nil && bytes.Equal(got, start)
}
