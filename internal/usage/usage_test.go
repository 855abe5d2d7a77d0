package usage

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/job"
	"hfcache/storage"
	"hfcache/storage/index"
)

const fileSize = 100 << 20

func newTracker(t *testing.T) *Tracker {
	store, err := storage.Open(storage.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	x := index.Open(store, slog.Default())
	tracker := New(x, &hub.Meter{})
	t.Cleanup(func() {
		tracker.Close()
		x.Close()
		store.Close()
	})
	return tracker
}

// restarted is the next process on the same index.
func (t *Tracker) restarted() *Tracker {
	t.Close()
	return New(t.index, &hub.Meter{})
}

func file(path string) api.UsedFile {
	return api.UsedFile{Repo: hub.Repo{Kind: hub.Model, ID: "org/model"}, Commit: strings.Repeat("c", 40), Path: path, Size: fileSize}
}

func wholeFile(j *job.Job) Transfer {
	return Transfer{Job: j, File: file("f"), Key: "k", Len: fileSize}
}

func reportOf(t *testing.T, tracker *Tracker, id string) api.Report {
	t.Helper()
	report, ok := tracker.Jobs.Report(id, job.Viewer{Visible: func(hub.Repo) bool { return true }})
	if !ok {
		t.Fatalf("no report of %s", id)
	}
	return report
}

func TestTransfersJoinIntoDownloads(t *testing.T) {
	// A get asks for the MiB from first to end, and is sent so many of them.
	type get struct {
		first, end, sent int64
		cold             bool
	}
	warm, cold := get{0, 100, 100, false}, get{0, 100, 100, true}
	front, back := get{0, 50, 50, false}, get{50, 100, 50, false}
	probe, coldProbe := get{0, 1, 1, false}, get{0, 1, 1, true}
	for name, c := range map[string]struct {
		rounds       [][]get // the gets of a round overlap in time; an empty one is a long pause
		hits, misses int64
	}{
		"cold, then warm":             {[][]get{{cold}, {warm}}, 1, 1},
		"cold twice at once":          {[][]get{{cold, cold}}, 0, 2},
		"evicted in between":          {[][]get{{cold}, {cold}}, 0, 2},
		"ranges, twice":               {[][]get{{back, front}, {front}, {back}}, 2, 0},
		"ranges, twice at once":       {[][]get{{front, front, back, back}}, 2, 0},
		"ranges that turn warm":       {[][]get{{{0, 50, 50, true}}, {back}, {front, back}}, 1, 1},
		"open ranges that overlap":    {[][]get{{{0, 100, 90, false}, {20, 100, 80, false}, {40, 100, 60, false}, {60, 100, 40, false}}, {probe}}, 1, 0},
		"resumed":                     {[][]get{{{0, 100, 60, false}}, {back}}, 1, 0},
		"broken off":                  {[][]get{{{0, 100, 60, false}}}, 0, 0},
		"cold, broken off, restarted": {[][]get{{{0, 100, 10, true}}, {warm}, {warm}}, 1, 1},
		"only probes":                 {[][]get{{probe}, {{99, 100, 1, false}}}, 0, 0},
		"cold probe, cold file":       {[][]get{{coldProbe}, {cold}, {front, back}}, 1, 1},
		"cold probe, warm file":       {[][]get{{coldProbe}, {warm}}, 0, 1},
		"cold probe long ago":         {[][]get{{coldProbe}, {}, {cold}}, 0, 2},
		"halves far apart":            {[][]get{{front}, {}, {back}}, 0, 0},
	} {
		tracker := New(nil, &hub.Meter{})
		var served int64
		for _, round := range c.rounds {
			if len(round) == 0 {
				tracker.download(wholeFile(nil)).lastEnd = time.Now().Add(-givenUpAfter - time.Second)
			}
			transfers := make([]Transfer, len(round))
			for i, g := range round {
				transfers[i] = Transfer{File: file("f"), Key: "k", Off: g.first << 20, Len: (g.end - g.first) << 20, Cold: g.cold}
				tracker.Begin(transfers[i])
			}
			for i, g := range round {
				tracker.End(transfers[i], g.sent<<20)
				served += g.sent << 20
			}
		}
		if got, want := tracker.Totals(), (api.Usage{Hits: c.hits, Misses: c.misses, BytesServed: served, BytesSaved: c.hits * fileSize}); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestFollowedDownloadsAreBounded(t *testing.T) {
	tracker := New(nil, &hub.Meter{})
	for i := range 2 * maxDownloads {
		tracker.Begin(Transfer{Client: fmt.Sprint(i), File: file("f"), Key: "k", Len: 1, Cold: true})
	}
	if followed, misses := len(tracker.downloads.Values()), tracker.Totals().Misses; followed != maxDownloads || misses != 2*maxDownloads {
		t.Errorf("%d downloads are followed, and %d missed", followed, misses)
	}
}

func TestHistoryAddsUpAcrossRestarts(t *testing.T) {
	tracker := newTracker(t)
	for i := range 3 {
		if i > 0 {
			tracker = tracker.restarted()
		}
		tracker.End(wholeFile(nil), fileSize)
	}
	var total api.Usage
	for _, sample := range tracker.History() {
		total = total.Plus(sample.Usage)
	}
	if want := (api.Usage{Hits: 3, BytesServed: 3 * fileSize, BytesSaved: 3 * fileSize}); total != want {
		t.Errorf("the history has %+v, want %+v", total, want)
	}
}

func TestAFileLinkedUnderTwoSpellingsCountsOnce(t *testing.T) {
	tracker := newTracker(t)
	j, respelled := tracker.Jobs.Get("linked"), file("f")
	respelled.Repo.ID = "Org/Model"
	tracker.Linked(j, file("f"), false)
	tracker.Linked(j, respelled, false)
	if r := reportOf(t, tracker, "linked"); r.Hits != 1 || r.BytesLinked != fileSize || len(r.Used) != 2 {
		t.Errorf("got %+v", r)
	}
}

func TestALinkedFileIsOneHitAndNoServedByte(t *testing.T) {
	tracker := newTracker(t)
	j := tracker.Jobs.Get("linked")
	j.Asked(file("f"))
	for range 2 {
		tracker.Linked(j, file("f"), false)
		tracker.NotLinked(j, file("f").Repo, "another volume")
	}
	r := reportOf(t, tracker.restarted(), "linked")
	if r.Usage != (api.Usage{Hits: 1, LinkedFiles: 1, BytesLinked: fileSize, BytesSaved: fileSize}) || r.Usage != tracker.Totals() ||
		len(r.Used) != 1 || !r.Used[0].Linked || !r.Used[0].Whole() || len(r.NotLinked) != 1 {
		t.Errorf("got %+v", r)
	}
}
