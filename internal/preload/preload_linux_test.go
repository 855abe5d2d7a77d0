package preload

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/pagecache"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/view"
)

const shardSize = 16 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a Preloader that the test steps, on real files. Only the free memory is made up.
type rig struct {
	*Preloader
	t      *testing.T
	memory int64
	blobs  []string // of all models' shards
	links  []string
}

// newRig lists models of so many shards each. room is in shards.
func newRig(t *testing.T, room int64, models ...int) *rig {
	t.Parallel()
	store, err := storage.Open(storage.Config{Dir: t.TempDir(), MinFree: &storage.Amount{}})
	must(t, err)
	t.Cleanup(store.Close)
	v, err := view.Create(store.Dir, view.Config{HubCache: true})
	must(t, err)
	t.Cleanup(func() { must(t, v.Close()) })
	r := &rig{t: t, Preloader: newPreloader(Config{Store: store, View: v, Log: slog.New(slog.DiscardHandler)})}
	t.Cleanup(r.opens.Close)
	r.setRoom(room)
	r.available, r.jobWaits = func() int64 { return r.memory }, func() bool { return false }
	for m, shards := range models {
		var files []api.File
		for i := range shards {
			files = append(files, api.File{Path: fmt.Sprintf("model-%d.safetensors", i+9), SHA256: r.addBlob()})
		}
		must(t, os.MkdirAll(r.smallFiles(m), 0o755))
		must(t, os.WriteFile(filepath.Join(r.smallFiles(m), "config"), nil, 0o644))
		r.Expect(hub.Repo{Kind: hub.Model, ID: fmt.Sprint("org/m", m)}, strings.Repeat("a", 40), files)
	}
	r.Begin()
	return r
}

func (r *rig) setRoom(shards int64) { r.memory = shards*shardSize*4/3 + 4 }

func (r *rig) smallFiles(model int) string {
	return filepath.Join(r.View.HubCache(), fmt.Sprint("models--org--m", model), "blobs")
}

func (r *rig) addBlob() (digits string) {
	digits = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, len(r.blobs))))
	blob, link := r.Store.Blobs.Path(digest.SHA256(digits)), r.View.LinkPath(view.Use{Blob: digits})
	must(r.t, os.MkdirAll(filepath.Dir(blob), 0o755))
	must(r.t, os.WriteFile(blob, nil, 0o644))
	must(r.t, os.Truncate(blob, shardSize)) // a hole takes page cache too
	must(r.t, os.Link(blob, link))
	if _, err := os.ReadFile(blob); err != nil || pagecache.Drop(blob) != nil {
		r.t.Skip("the files of this folder cannot leave memory")
	}
	r.blobs, r.links = append(r.blobs, blob), append(r.links, link)
	return digits
}

// want steps until there is nothing to do, and compares which shards are in memory:
// '#' is one that is, and '.' one that is not. The greater part decides, since the kernel
// reads past the end of a range, and some hosts take back pages at any time.
func (r *rig) want(shards string) {
	r.t.Helper()
	r.opens.CatchUp()
	for r.step(r.t.Context()) {
	}
	var got string
	for _, blob := range r.blobs {
		resident, err := pagecache.Resident(blob)
		must(r.t, err)
		if resident > shardSize/2 {
			got += "#"
		} else {
			got += "."
		}
	}
	if got != strings.ReplaceAll(shards, " ", "") {
		r.t.Fatalf("in memory: %s, want %s", got, shards)
	}
}

// load opens shards in turn, as the job does, and keeps each open for long enough.
func (r *rig) load(shards ...int) {
	for _, shard := range shards {
		f, err := os.Open(r.links[shard])
		must(r.t, err)
		r.opens.CatchUp()
		time.Sleep(shortestLoad)
		must(r.t, f.Close())
		r.opens.CatchUp()
	}
}

func (r *rig) readConfig(model int) {
	_, err := os.ReadFile(filepath.Join(r.smallFiles(model), "config"))
	must(r.t, err)
}

func TestNextModelIsReadWhileOneRuns(t *testing.T) {
	r := newRig(t, 100, 2, 1, 1, 1)
	r.want("## # . .")
	r.load(0, 1)
	r.want("## # . .")
	r.load(2)
	r.want("## # # .")
}

func TestModelThatTheJobTurnsToComesFirst(t *testing.T) {
	r := newRig(t, 2, 2, 2, 2)
	r.want("## .. ..")
	r.readConfig(2)
	r.want(".. .. ##")
}

func TestRunningModelStaysUntilTheJobTurnsAway(t *testing.T) {
	r := newRig(t, 3, 2, 2)
	r.want("## #.")
	r.load(0, 1)
	r.want("## #.")
	r.readConfig(1)
	r.want("#. ##")
}

func TestLargeModelIsReadAsFastAsItIsLoaded(t *testing.T) {
	r := newRig(t, 2, 4)
	r.want("##..")
	r.load(0)
	r.want(".##.")
	r.load(1)
	r.want("..##")
	r.load(2, 3)
	first, err := os.Open(r.links[0])
	must(t, err)
	defer first.Close()
	r.want("##..")
}

func TestLookAtAHeaderIsNoLoad(t *testing.T) {
	r := newRig(t, 0, 1)
	f := r.models[0].files[0]
	f.Size = 1 << 40
	r.load(0)
	r.mu.Lock()
	defer r.mu.Unlock()
	if f.loaded || r.current == nil {
		t.Errorf("loaded: %v, with the current model %v", f.loaded, r.current)
	}
}

func TestEndGivesWayWhenTheJobGrows(t *testing.T) {
	r := newRig(t, 3, 3)
	r.want("###")
	r.setRoom(1)
	r.want("#..")
}

func TestWhatWasInMemoryIsNeverDropped(t *testing.T) {
	r := newRig(t, 3, 3)
	_, err := os.ReadFile(r.blobs[2])
	must(t, err)
	r.want("###")
	r.setRoom(1)
	r.want("#.#")
}

func TestReadingStopsWhenItPushesOutItsOwn(t *testing.T) {
	r := newRig(t, 4, 4)
	for r.held() < 2*shardSize {
		r.step(t.Context())
	}
	must(t, pagecache.Drop(r.blobs[0]))
	r.want("#...")
}

func TestWhatHasLeftInAPauseIsReadAgain(t *testing.T) {
	r := newRig(t, 2, 4)
	r.want("##..")
	must(t, pagecache.Drop(r.blobs[0]))
	r.setRoom(4)
	r.want("####")
}

func TestJobsOwnCopyIsRead(t *testing.T) {
	r := newRig(t, 1, 2)
	own := filepath.Join(r.smallFiles(0), filepath.Base(r.links[0]))
	must(t, os.WriteFile(own+".incomplete", make([]byte, shardSize), 0o644))
	must(t, pagecache.Drop(own+".incomplete"))
	must(t, os.Rename(own+".incomplete", own))
	r.want("..")
	r.mu.Lock()
	if r.current != nil {
		t.Error("the Preloader's own reads count as the job's")
	}
	r.mu.Unlock()
	if resident, err := pagecache.Resident(own); resident <= shardSize/2 {
		t.Errorf("%d bytes of the copy are in memory: %v", resident, err)
	}
}

func TestUnlistedModelFollowsWhatTheJobLinks(t *testing.T) {
	r := newRig(t, 9)
	link := func(path string) {
		must(t, r.View.Note(view.Use{Repo: "models--org--new", Commit: strings.Repeat("b", 40), Blob: r.addBlob(), Name: "org/new/" + path}))
	}
	link("model.safetensors")
	link("pytorch_model.bin")
	r.want("#.")
}

func TestMissingAndShortFilesStopNothing(t *testing.T) {
	r := newRig(t, 9, 3)
	must(t, os.Rename(r.blobs[0], r.blobs[0]+".later"))
	r.plan()
	must(t, os.Truncate(r.blobs[1], 1))
	for r.step(t.Context()) {
	}
	must(t, os.Rename(r.blobs[0]+".later", r.blobs[0]))
	r.blobs = slices.Delete(r.blobs, 1, 2)
	r.want("##")
}

func TestOnlyReadsOfOtherFilesAreYieldedTo(t *testing.T) {
	r := newRig(t, 9, 1)
	if !r.plan().yields {
		t.Error("it does not yield to a job that imports")
	}
	f, err := os.Open(r.links[0])
	must(t, err)
	defer f.Close()
	r.opens.CatchUp()
	if r.plan().yields {
		t.Error("it yields to a job that waits for the same file")
	}
}

func TestReadingPausesOnlyWhileTheJobWaitsForTheDisk(t *testing.T) {
	r := newRig(t, 9, 1)
	r.read = func(round context.Context, _ string, from, _ int64, _ int) (int64, error) {
		<-round.Done()
		return from + 1, nil
	}
	for waits, want := range map[bool]time.Duration{false: roundTime, true: roundTime + yieldTime} {
		r.jobWaits = func() bool { return waits }
		synctest.Test(t, func(t *testing.T) {
			start := time.Now() // of a simulated clock
			r.step(t.Context())
			if took := time.Since(start); took != want {
				t.Errorf("the job waits: %v; a step took %v, want %v", waits, took, want)
			}
		})
	}
}

func TestWhatIsInMemoryTakesOneCore(t *testing.T) {
	r := newRig(t, 9, 2)
	_, err := os.ReadFile(r.blobs[0])
	must(t, err)
	var got []int
	r.read = func(_ context.Context, _ string, _, to int64, streams int) (int64, error) {
		got = append(got, streams)
		return to, nil
	}
	r.step(t.Context())
	r.step(t.Context())
	if want := []int{1, diskStreams}; !slices.Equal(got, want) {
		t.Errorf("read with %v streams, want %v", got, want)
	}
}

func TestDescendantThatWaitsForTheDiskIsSeen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, make([]byte, 1<<20), 0o644))
	slow, err := pagecache.LimitReads(filepath.Dir(path), 1<<20)
	if err != nil {
		t.Skipf("a throttled disk takes root: %v", err)
	}
	defer func() { must(t, slow.Remove()) }()
	must(t, pagecache.Drop(path))
	if new(descendants).waitForDisk() {
		t.Error("there is no process to wait")
	}
	cmd := exec.Command("sh", "-c", `cat "$0"; true`, path)
	slow.Confine(cmd)
	must(t, cmd.Start())
	var seen bool
	for ended := time.Now().Add(time.Minute); !seen && time.Now().Before(ended); time.Sleep(10 * time.Millisecond) {
		d := new(descendants)
		seen = d.waitForDisk() && len(d.pids) == 2
	}
	must(t, cmd.Wait())
	if !seen {
		t.Error("the wait of a child's child was not seen")
	}
}
