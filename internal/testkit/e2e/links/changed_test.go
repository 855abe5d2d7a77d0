package links

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/shared/site"
)

// changes are what root, or the cache's own user, can do through a link.
var changes = map[string]func(t *testing.T, path string){
	"mode": func(t *testing.T, path string) { must(t, os.Chmod(path, 0o644)) },
	"content": func(t *testing.T, path string) {
		must(t, os.Chmod(path, 0o644))
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		defer file.Close()
		must(t, file.Chmod(0o444))
		_, err = file.Write(make([]byte, 2*mib)) // last, since the link may be gone right after it
		must(t, err)
	},
}

// eachChange runs test for each kind of change, with and without a home.
func eachChange(t *testing.T, test func(t *testing.T, s *site.Site, change func(string), flags []string)) {
	t.Parallel()
	for name, change := range changes {
		for _, home := range []string{"", "home"} {
			t.Run(name+"/"+home, func(t *testing.T) {
				s := site.New(t)
				flags := []string{"--endpoint", s.Serve().URL}
				if home != "" {
					flags = append(flags, "--hf-home", filepath.Join(s.Root, home))
				}
				test(t, s, func(path string) { change(t, path) }, flags)
			})
		}
	}
}

func TestEveryRunThatUsedChangedWeightsFails(t *testing.T) {
	eachChange(t, func(t *testing.T, s *site.Site, change func(string), flags []string) {
		m, other := s.Model("org/model", 2*mib), s.Model("org/other", 2*mib)
		warm(t, s, m, other)
		culprit, neighbour, stranger := startJob(t, s, flags...), startJob(t, s, flags...), startJob(t, s, flags...)
		culprit.wantLinked(m)
		neighbour.wantLinked(m)
		stranger.wantLinked(other)
		change(culprit.path(m))
		culprit.wantFailure(m)
		s.WantCached(false, m)

		later := startJob(t, s, flags...)
		later.load(m)
		later.end()
		neighbour.wantFailure(m)
		stranger.end()
	})
}

func TestChangedWeightsAreServedToNoOne(t *testing.T) {
	eachChange(t, func(t *testing.T, s *site.Site, change func(string), flags []string) {
		m := s.Model("org/model", 2*mib)
		warm(t, s, m)
		j := startJob(t, s, flags...)
		j.wantLinked(m)
		change(j.path(m))
		s.Hub.Reset()
		must(t, m.Get(flags[1]).Finish())
		if fetched := s.Hub.FileBytes(); fetched != m.Size() {
			t.Errorf("%d bytes were fetched again", fetched)
		}
		j.wantFailure(m)
	})
}

func TestChangeAfterRemovalIsNoticed(t *testing.T) {
	t.Parallel()
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			s := site.New(t)
			m := s.Model("org/model", 2*mib)
			warm(t, s, m)
			j := startJob(t, s)
			j.wantLinked(m)
			s.Run("rm", "org/model").OK(t)
			change(t, j.path(m))
			j.wantFailure(m)
		})
	}
}

func TestWhatIsNoChange(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 2*mib)
	warm(t, s, m)
	j := startJob(t, s)
	j.wantLinked(m)
	must(t, os.Chtimes(j.path(m), time.Now(), time.Now()))
	j.end()

	t.Log("the mode of a file that no job has is the operator's business")
	must(t, os.Chmod(s.BlobPath(m.File), 0o664))
	s.Hub.Reset()
	j = startJob(t, s)
	j.wantLinked(m)
	if j.end(); s.Hub.FileBytes() > 0 {
		t.Error("it was fetched again")
	}
}

// A prefetch adopts the files that a home has already, by hard link.
func TestNoEditReachesTheSourceOfAdoptedFiles(t *testing.T) {
	s := site.New(t)
	weights, config := s.Model("org/weights", 2*mib), s.Model("org/config", 1000)
	source := client{t: t, endpoint: s.Hub.URL, cache: filepath.Join(s.Root, "source", "hub")}
	for _, m := range []site.Model{weights, config} {
		must(t, os.MkdirAll(filepath.Dir(source.blob(m)), 0o755))
		must(t, os.MkdirAll(filepath.Dir(source.path(m)), 0o755))
		must(t, os.WriteFile(source.blob(m), m.Bytes(), 0o644))
		must(t, os.Symlink("../../blobs/"+m.ETag(), source.path(m)))
	}
	s.Run("prefetch", "--hf-home", filepath.Dir(source.cache), "org/weights", "org/config").OK(t)
	j := startJob(t, s)
	j.wantLinked(weights, config)
	must(t, os.WriteFile(j.path(config), []byte("edited"), 0o644))
	if info, err := os.Stat(j.path(weights)); err != nil || info.Mode().Perm() != 0o444 {
		t.Errorf("the job could write to the weights: %v, %v", info, err)
	}
	if used := list(s).Used; used > mib {
		t.Errorf("the weights are still their source's, but %d bytes count", used)
	}
	j.end()
	source.wantWhole(weights, config)

	t.Log("in that home, a job may edit the small one")
	j = startJob(t, s, "--hf-home", filepath.Dir(source.cache))
	j.load(config)
	must(t, os.WriteFile(j.path(config), []byte("edited"), 0o644))
	j.end()
	startJob(t, s).load(config)
}
