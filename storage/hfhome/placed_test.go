package hfhome

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func entryOf(name, content string) Entry {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	return Entry{Path: name, Size: int64(len(content)), ETag: sum, SHA256: sum, Weights: strings.HasSuffix(name, ".safetensors")}
}

func commitOf(digit string) Snapshot {
	return Snapshot{Kind: "models", ID: "Org/Name", Commit: strings.Repeat(digit, 40)}
}

// prefetch places files, given as names and contents, and points main at them.
func prefetch(t *testing.T, h *Home, s Snapshot, files ...string) {
	t.Helper()
	defer h.BarRemoval()()
	var listing []Entry
	for pair := range slices.Chunk(files, 2) {
		listing = append(listing, entryOf(pair[0], pair[1]))
		must(t, errOf(h.Put(s, entryOf(pair[0], pair[1]), Bytes([]byte(pair[1])))))
	}
	must(t, errors.Join(errOf(h.Finish(s, listing, time.Time{})), errOf(h.Point(s, "main", ""))))
}

// download adds a file as a client does.
func download(t *testing.T, repo string, s Snapshot, name, content string) {
	t.Helper()
	blob, pointer := filepath.Join(repo, "blobs", entryOf(name, content).ETag), filepath.Join(repo, "snapshots", s.Commit, name)
	must(t, errors.Join(os.MkdirAll(filepath.Dir(blob), 0o755), os.MkdirAll(filepath.Dir(pointer), 0o755)))
	if _, err := os.Stat(blob); err != nil {
		must(t, os.WriteFile(blob, []byte(content), 0o644))
	}
	must(t, os.Symlink("../../blobs/"+filepath.Base(blob), pointer))
}

func placedIn(t *testing.T, h *Home) []Placed {
	t.Helper()
	placed, err := h.Placed()
	must(t, err)
	return placed
}

func noneHeld(Placed, Content) bool { return false }

func TestOnlyOurOwnFilesAreRemoved(t *testing.T) {
	home, repo := newHome(t)
	old, theirs, current := commitOf("a"), commitOf("b"), commitOf("c")
	download(t, repo, theirs, "found", "the client's")
	prefetch(t, home, old, "w", "old weights", "config", "shared", "found", "the client's", "reused", "linked to later", "again", "fetched again")
	download(t, repo, theirs, "reused", "linked to later")
	download(t, repo, old, "extra", "added by a job")
	again := filepath.Join(repo, "blobs", entryOf("", "fetched again").ETag)
	must(t, errors.Join(os.Remove(again), os.WriteFile(again, []byte("fetched again"), 0o644), os.Chtimes(again, time.Time{}, time.Now().Add(time.Second))))
	prefetch(t, home, current, "w", "new weights", "config", "shared")

	placed := placedIn(t, home)
	spare := Spare(placed, noneHeld)
	if got := Frees(placed, spare); got != int64(len("old weights")) {
		t.Errorf("would free %d bytes", got)
	}
	var removed []string
	for _, p := range spare {
		gone, err := home.Remove(p, nil)
		must(t, err)
		for _, c := range gone {
			removed = append(removed, c.Key)
		}
	}
	if !slices.Equal(removed, []string{entryOf("", "old weights").ContentKey()}) {
		t.Errorf("removed %v", removed)
	}
	for s, want := range map[Snapshot]string{old: "extra", theirs: "found reused", current: "config w"} {
		if got := strings.Join(home.Paths(s), " "); got != want {
			t.Errorf("%.1s has %q, want %q", s.Commit, got, want)
		}
	}
	read(t, again)
}

func TestRemovingTheLastSnapshotLeavesNothing(t *testing.T) {
	for _, symlinks := range []bool{true, false} {
		home, _ := newHome(t)
		home.symlinks = symlinks
		prefetch(t, home, commitOf("a"), "sub/w", "weights")
		if len(Spare(placedIn(t, home), noneHeld)) > 0 {
			t.Error("a ref's snapshot is spare")
		}
		removed, err := home.Remove(placedIn(t, home)[0], nil)
		if left, _ := os.ReadDir(home.dir); err != nil || len(removed) != 1 || !removed[0].IsLastLink() || len(left) > 0 {
			t.Errorf("symlinks %v: %v, removed %v, left %v", symlinks, err, removed, left)
		}
	}
}

func TestHeldFilesKeepTheirSnapshot(t *testing.T) {
	home, _ := newHome(t)
	prefetch(t, home, commitOf("a"), "w", "1", "config", "shared")
	prefetch(t, home, commitOf("b"), "w", "2", "readme", "r", "config", "shared")
	prefetch(t, home, commitOf("c"), "config", "shared")
	prefetch(t, home, commitOf("d"), "w", "4", "config", "shared")
	for held, want := range map[string]string{"": "abc", "shared": "ab", "2": "ac", "1 shared": "b"} {
		got := ""
		for _, p := range Spare(placedIn(t, home), func(_ Placed, c Content) bool {
			return slices.ContainsFunc(strings.Fields(held), func(content string) bool { return entryOf("", content).ContentKey() == c.Key })
		}) {
			got += p.Commit[:1]
		}
		if got != want {
			t.Errorf("with %q held, %q are spare, want %q", held, got, want)
		}
	}
}

func TestRemoveYieldsToWhatCameMeanwhile(t *testing.T) {
	home, repo := newHome(t)
	old := commitOf("a")
	for name, meanwhile := range map[string]func() (undo func()){
		"a running prefetch": home.BarRemoval,
		"a client's ref": func() func() {
			must(t, os.WriteFile(filepath.Join(repo, "refs/main"), []byte(old.Commit), 0o644))
			return func() {}
		},
		"a prefetch by commit": func() func() {
			must(t, errOf(home.Finish(old, nil, time.Time{})))
			return func() {}
		},
	} {
		prefetch(t, home, old, "w", "1")
		prefetch(t, home, commitOf("b"), "w", "2")
		spare := Spare(placedIn(t, home), noneHeld)
		undo := meanwhile()
		if _, err := home.Remove(spare[0], nil); !errors.Is(err, ErrBusy) || len(home.Paths(old)) != 1 {
			t.Errorf("%s: %v", name, err)
		}
		undo()
	}
}

func TestReceiptsCannotLeadOutOfTheirFolder(t *testing.T) {
	home, repo := newHome(t)
	s, outside := commitOf("a"), t.TempDir()
	prefetch(t, home, s, "w", "1")
	victim := filepath.Join(outside, "victim")
	must(t, errors.Join(os.WriteFile(victim, []byte("x"), 0o444), os.Symlink(outside, filepath.Join(repo, "snapshots", s.Commit, "out"))))
	relative, err := filepath.Rel(repo, victim)
	must(t, err)
	for _, name := range []string{"snapshots/" + s.Commit + "/out/victim", "snapshots/" + s.Commit + "/../../" + relative, "blobs/../" + relative, victim} {
		must(t, readFolder(repo).note(receipt{Commit: s.Commit, File: name, Key: "sha256-0", Size: 1}))
	}
	_, _ = home.Remove(placedIn(t, home)[0], nil)
	_, _ = home.Mend(func(Content, bool) bool { return true }, func(string) (string, bool) { return "", false })
	read(t, victim)

	receipts := filepath.Join(repo, receiptsFile)
	for _, plant := range []func() error{func() error { return os.Symlink(victim, receipts) }, func() error { return syscall.Mkfifo(receipts, 0o644) }} {
		must(t, errors.Join(os.Remove(receipts), plant()))
		if _, err := At(filepath.Dir(home.dir)).Put(s, entryOf("new", "2"), Bytes([]byte("2"))); err == nil || read(t, victim) != "x" {
			t.Errorf("wrote through a planted file: %v", err)
		}
	}
}

func TestChangedFileOfTheSameSizeIsMended(t *testing.T) {
	for _, ours := range []bool{true, false} {
		home, repo := newHome(t)
		s, e := commitOf("a"), entryOf("w", "right")
		if !ours {
			download(t, repo, s, "w", "right")
		}
		prefetch(t, home, s, "w", "right")
		pointer := filepath.Join(repo, "snapshots", s.Commit, "w")
		must(t, errors.Join(os.WriteFile(pointer, []byte("wrong"), 0o644), os.Chtimes(pointer, time.Time{}, time.Now().Add(time.Second))))
		if _, ok := home.Find(s, e); ok {
			t.Error("the changed file would be a source")
		}
		if out, err := home.Put(s, e, Bytes([]byte("right"))); err != nil || !out.Mended || read(t, pointer) != "right" {
			t.Errorf("ours %v: %+v, %v", ours, out, err)
		}
	}
}

func TestListingIsLeftOutWithPartOfTheWeights(t *testing.T) {
	home, repo := newHome(t)
	s := commitOf("a")
	listing := []Entry{entryOf("config", "c"), entryOf("model.safetensors", "1"), entryOf("original/model.safetensors", "2")}
	file := filepath.Join(repo, "trees", s.Commit+".json")
	for i, content := range []string{"c", "1", "2"} {
		must(t, errOf(home.Put(s, listing[i], Bytes([]byte(content)))))
		obstacle, err := home.Finish(s, listing, time.Time{})
		if _, statErr := os.Stat(file); err != nil || obstacle != "" || (statErr == nil) != (i != 1) {
			t.Errorf("with %d files: %q, %v, %v", i+1, obstacle, err, statErr)
		}
	}
	must(t, os.WriteFile(file, []byte("a client's"), 0o644))
	if obstacle, _ := home.Finish(s, append(listing, entryOf("more.safetensors", "3")), time.Time{}); obstacle != file || read(t, file) != "a client's" {
		t.Errorf("obstacle %q", obstacle)
	}
}

func TestListingIsLeftOutWithWeightsInSubfoldersAlone(t *testing.T) {
	for weights, listed := range map[string]bool{"a.safetensors": true, "tensors/a.safetensors": false} {
		home, repo := newHome(t)
		s, listing := commitOf("a"), []Entry{entryOf(weights, "1"), entryOf("metal/model.bin", "2"), entryOf("head.pt", "3")}
		listing[1].Weights, listing[2].Weights = true, true
		must(t, errOf(home.Put(s, listing[2], Bytes([]byte("3")))))
		must(t, errOf(home.Put(s, listing[0], Bytes([]byte("1")))))
		must(t, errOf(home.Finish(s, listing, time.Time{})))
		if _, err := os.Stat(filepath.Join(repo, "trees", s.Commit+".json")); (err == nil) != listed {
			t.Errorf("with %s: %v", weights, err)
		}
	}
}

func TestSetgidHomeStaysWritableForItsGroup(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	for mode, shared := range map[fs.FileMode]bool{0o775 | fs.ModeSetgid: true, 0o755 | fs.ModeSetgid: false, 0o777: false} {
		dir := t.TempDir()
		must(t, os.Chmod(dir, mode))
		home, err := Open(dir)
		must(t, err)
		prefetch(t, home, commitOf("a"), "sub/w", "1")
		must(t, filepath.Walk(home.dir, func(path string, info fs.FileInfo, err error) error {
			want := shared && (info.IsDir() || info.Name() == "main" || info.Name() == receiptsFile)
			if info.Mode()&fs.ModeSymlink == 0 && (info.Mode()&0o020 != 0) != want {
				t.Errorf("in a home of mode %v, %s has %v", mode, path, info.Mode())
			}
			return err
		}))
	}
}

func TestFoldersMadeAtOnceAreAllTheGroups(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer root.Close()
	must(t, root.Chmod(".", 0o775|fs.ModeSetgid))
	for round := range 100 {
		deep := filepath.Join(fmt.Sprint(round), strings.Repeat("a/", 10))
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() { _ = makeDirs(root, deep) })
		}
		writers.Wait()
		if groupBits(root, deep) == 0 {
			t.Fatalf("the group may not write in %s", deep)
		}
	}
}

func TestReceiptsDoNotGrowWithRepeatedPrefetches(t *testing.T) {
	home, repo := newHome(t)
	for range 3 * maxSuperseded {
		prefetch(t, home, commitOf("a"), "w", "1")
	}
	if f := readFolder(repo); f.superseded() > maxSuperseded || len(placedIn(t, home)) != 1 {
		t.Errorf("%d lines", f.lines)
	}
}
