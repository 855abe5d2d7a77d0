package runner

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func TestRefNeverMovesToLess(t *testing.T) {
	const dummy = "--load-format=dummy"
	for name, test := range map[string]struct {
		change func(*machine) hubtest.Files
		flags  []string
		stays  bool
	}{
		"new weights": {func(m *machine) hubtest.Files {
			return hubtest.Files{weights: m.newWeights(), "new.json": hubtest.Text("1")}
		}, []string{dummy}, true},
		"a new config":  {func(*machine) hubtest.Files { return hubtest.Files{"config.json": hubtest.Text("{ }")} }, []string{dummy}, false},
		"a lock":        {func(m *machine) hubtest.Files { return hubtest.Files{weights: m.newWeights()} }, []string{dummy, "--lock", "LOCK"}, false},
		"other weights": {func(m *machine) hubtest.Files { return hubtest.Files{weights: m.newWeights(), "w.pt": m.newWeights()} }, []string{"--include=*.pt"}, false},
		"resharded": {func(m *machine) hubtest.Files {
			return hubtest.Files{weights: nil, "model-1-of-2.safetensors": m.newWeights(), "model-2-of-2.safetensors": m.newWeights()}
		}, []string{dummy}, true},
		"renamed": {func(m *machine) hubtest.Files {
			return hubtest.Files{weights: nil, "pytorch_model.bin": m.newWeights()}
		}, []string{dummy}, true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.prefetch(0, "org/m")
			old := m.ref()
			m.repo.Commit("main", test.change(m))
			if at := slices.Index(test.flags, "LOCK"); at >= 0 {
				test.flags[at] = filepath.Join(m.Root, "lock")
			}
			got := m.prefetch(0, append(test.flags, "org/m")...)
			if test.stays {
				if wantText(t, got.Warnings, "main stays at "+old[:12]); m.ref() != old || !m.has(old) || got.FetchedBytes >= modelSize {
					t.Errorf("main is at %s; %+v", m.ref(), got)
				}
				m.prefetch(0, "org/m", "--load-format=auto")
			}
			m.wantCurrent()
		})
	}
}

func TestRefMovesIfTheOldSnapshotCannotServeTheJob(t *testing.T) {
	m := newMachine(t)
	m.prefetch(0, "org/m", "--include", weights)
	m.retrain()
	m.prefetch(0, "org/m", "--load-format=dummy")
	m.wantCurrent()
}

func TestMovingALockedRefWarns(t *testing.T) {
	m := newMachine(t)
	lock := filepath.Join(m.Root, "models.lock")
	m.prefetch(0, "org/m", "--lock", lock)
	m.retrain()
	quiet := m.prefetch(0, "org/m", "--lock", lock, "--update").Warnings
	quiet = append(quiet, m.prefetch(0, "org/m").Warnings...)
	locked := m.retrain()
	wantText(t, m.prefetch(0, "org/m").Warnings, "main moves from "+locked[:12], lock)
	m.retrain()
	if quiet = append(quiet, m.prefetch(0, "org/m").Warnings...); len(quiet) > 0 {
		t.Error(quiet)
	}
}

// spoil writes through a snapshot's link, as root can, and keeps the size.
func (m *machine) spoil(keepTime bool) {
	path := m.path(m.ref(), weights)
	before, err := os.Stat(path)
	site.Must(m.t, err)
	site.Must(m.t, os.Chmod(path, 0o644))
	site.Must(m.t, os.WriteFile(path, make([]byte, modelSize), 0))
	site.Must(m.t, os.Chmod(path, before.Mode()))
	if keepTime {
		site.Must(m.t, os.Chtimes(path, time.Time{}, before.ModTime()))
	}
}

func TestWritesThroughASnapshotAreMended(t *testing.T) {
	m := newMachine(t)
	other := *m
	other.home += "2"
	m.prefetch(0, "org/m")
	other.prefetch(0, "org/m")
	m.spoil(false)
	wantText(t, m.prefetch(0, "org/m").Warnings, "replaced 1 file", "read-only")
	m.wantCurrent()
	other.wantCurrent()

	m.spoil(true)
	wantText(t, []string{m.Run("verify").Stderr}, m.home+"/", "prefetch into that home again")
	if _, err := os.Stat(m.path(m.ref(), weights)); err == nil {
		t.Error("verify left the bad file")
	}
	m.prefetch(0, "org/m")
	m.wantCurrent()
	m.Run("verify").OK(t)
}

func TestATeamsOwnFilesAreAdoptedAndNeverRemoved(t *testing.T) {
	for _, served := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			m, flags := newMachine(t), []string{"org/m"}
			if served {
				flags = append(flags, "--endpoint", m.Serve("--ref-ttl=0").URL)
			}
			head, file := m.repo.Head("main"), m.repo.Files("main")[weights]
			blob := filepath.Join(m.home, repoFolder, "blobs", file.ETag())
			site.Must(t, os.MkdirAll(filepath.Dir(blob), 0o755))
			site.Must(t, os.WriteFile(blob, file.Bytes(), 0o644))
			if got := m.prefetch(0, flags...); got.FetchedBytes != 2 || m.Hub.FileBytes() != 2 || m.largeFiles() != 1 || !m.has(head) {
				t.Errorf("%+v, and %d copies", got, m.largeFiles())
			}
			m.retrain()
			m.prefetch(0, flags...)
			m.Run("gc", "--max-size=1MiB", "--claim-home", m.home)
			m.Run("rm", "org/m").OK(t)
			if _, err := os.Stat(blob); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestUsersShareASetgidHome(t *testing.T) {
	m := newMachine(t)
	ann, bob := m.as(61001), m.as(61002)
	site.Must(t, os.Chown(m.Root, -1, group))
	site.Must(t, os.Chmod(m.Root, 0o775|fs.ModeSetgid))
	ann.prefetch(0, "org/m")
	old := m.retrain()
	bob.prefetch(0, "org/m")
	m.wantCurrent()
	m.retrain()
	bob.prefetch(0, "org/m", roomForTwo)
	if m.wantCurrent(); m.has(old) {
		t.Error("the other user's old snapshot stays")
	}
}
