package link

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestColdFileIsFetchedOnlyWhenTheClientComes(t *testing.T) {
	j := newCache(t).asRun()
	asked, wanted, small := newFile("asked.bin", large), newFile("wanted.bin", large), newFile("small", 10)
	for _, f := range []File{asked, small, wanted, wanted} {
		j.ask(f)
	}
	j.awaitLock(wanted)
	j.wantLink(wanted, true)
	j.finish(wanted)
	j.all.Close()
	j.wantTally("", "wanted.bin missed:true")
	if !slices.Equal(j.fetched, []string{"wanted.bin"}) {
		t.Errorf("fetched %v", j.fetched)
	}
}

func TestClientIsLetGo(t *testing.T) {
	t.Parallel()
	f := newFile("cold.bin", large)
	t.Run("when the fetch fails", func(t *testing.T) {
		j := newCache(t).asRun()
		j.fetch = func(context.Context) error { return errors.New("no room") }
		j.ask(f)
		j.awaitLock(f)
		j.wantLink(f, false)
	})
	t.Run("when the cache stops", func(t *testing.T) {
		j := newCache(t).asRun()
		stopped := make(chan struct{})
		j.fetch = func(ctx context.Context) error {
			go func() {
				defer close(stopped)
				j.all.Close()
			}()
			<-ctx.Done()
			return ctx.Err()
		}
		j.ask(f)
		j.awaitLock(f)
		<-stopped
		j.wantLink(f, false)
	})
}

func TestHeadsForMetadataTieUpFewDescriptors(t *testing.T) {
	j := newCache(t).asRun()
	f := newFile("cold.bin", large)
	for n := range 3 * maxWaits {
		other := f
		other.Path, other.ETag = fmt.Sprint(n, ".bin"), fmt.Sprint(n)
		j.ask(other)
	}
	waits := func() int {
		j.mu.Lock()
		defer j.mu.Unlock()
		return len(j.waits)
	}
	for start := time.Now(); waits() > maxWaits; time.Sleep(time.Millisecond) {
		if time.Since(start) > wantedWithin/2 {
			t.Fatalf("%d locks are held", waits())
		}
	}
	j.ask(f)
	j.awaitLock(f)
	j.wantLink(f, true)
}

func TestColdFileCountsAsLinkedIfTheJobRemovesItAtOnce(t *testing.T) {
	t.Parallel()
	for _, removed := range []string{"models--org--model", "."} {
		t.Run(removed, func(t *testing.T) {
			j := newCache(t).asSidecar()
			asked, wanted := j.cache(newFile("asked.bin", large)), newFile("wanted.bin", large)
			j.ask(asked)
			j.ask(wanted)
			j.awaitLock(wanted)
			j.Settle()
			j.wantTally("") // the client may still find that it cannot use the link
			must(t, os.RemoveAll(j.path(removed)))
			j.Settle()
			j.wantTally("", "wanted.bin missed:true")
		})
	}
}

func TestWarmFileCountsAsLinkedIfTheJobRemovesItAtOnce(t *testing.T) {
	t.Parallel()
	for _, removed := range []string{"models--org--model", ".locks", "."} {
		t.Run(removed, func(t *testing.T) {
			j := newCache(t).asSidecar()
			asked, taken := j.cache(newFile("asked.bin", large)), j.cache(newFile("taken.bin", large))
			j.ask(asked)
			must(t, os.RemoveAll(j.path(".locks"))) // a watch of this folder ends with it
			j.ask(taken)
			j.write(filepath.Join(locksFolder, repoFolder(taken.Repo), taken.ETag+".lock"), nil)
			must(t, os.RemoveAll(j.path(repoFolder(taken.Repo))))
			must(t, os.RemoveAll(j.path(removed)))
			j.Settle()
			j.wantTally("", "taken.bin missed:false")
		})
	}
}

func TestJobsOfOneHomeFetchNothingForMetadata(t *testing.T) {
	cache, home := newCache(t), t.TempDir()
	first, _ := cache.startRun(home)
	second, _ := cache.startRun(home)
	asked, wanted := newFile("asked.bin", large), newFile("wanted.bin", large)
	for _, f := range []File{asked, wanted} {
		first.ask(f)
		second.ask(f)
	}
	second.awaitLock(wanted)
	cache.all.Close()
	if fetched := slices.Concat(first.fetched, second.fetched); !slices.Equal(fetched, []string{"wanted.bin"}) {
		t.Errorf("fetched %v", fetched)
	}
}
