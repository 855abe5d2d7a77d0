package records

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"hfcache/storage/dir"
)

func TestEachReadLooksWhereItSays(t *testing.T) {
	store, bucket := newStore(t, 0), &mapBucket{}
	one, other, elsewhere := process(t, store, bucket).Refs, process(t, store, nil).Refs, process(t, newStore(t, 0), bucket).Refs
	want := func(what, wanted string) func(Ref, bool) {
		return func(got Ref, ok bool) {
			t.Helper()
			if ok != (wanted != "") || ok && got.Commit != wanted {
				t.Errorf("%s: got %q, %v; want %q", what, got.Commit, ok, wanted)
			}
		}
	}
	one.Put(commit, Ref{Commit: "first"})
	want("Read of the disk", "first")(other.Read(commit))
	want("memory after Read", "")(other.Remembered(commit))
	want("Get of the disk", "first")(other.Get(commit, nil))

	one.Put(commit, Ref{Commit: "second"})
	want("Get of memory", "first")(other.Get(commit, nil))
	want("Get that rejects memory", "second")(other.Get(commit, func(r Ref) bool { return r.Commit != "first" }))

	want("Get with a bucket", "")(elsewhere.Get(commit, nil))
	want("Recover that rejects", "")(elsewhere.Recover(commit, func(Ref) bool { return false }))
	want("Recover", "second")(elsewhere.Recover(commit, nil))

	one.Delete(commit)
	want("Read after Delete", "")(other.Read(commit))
	want("memory after that", "")(other.Remembered(commit))
	want("Recover after Delete", "")(one.Recover(commit, nil))
	want("the copy that Recover made", "second")(elsewhere.Read(commit))
}

func TestDamagedRecordIsMissing(t *testing.T) {
	store := newStore(t, 0)
	refs := process(t, store, nil).Refs
	for _, text := range []string{"", "null", `{"commit":"a`, "\x00\x00\x00", `[]`} {
		must(t, store.PutRecord(refs.Name(commit), []byte(text)))
		if ref, ok := refs.Get(commit, nil); ok {
			t.Errorf("%q was read as %v", text, ref)
		}
	}
}

func TestMemoryStandsInForADiskWithoutRoom(t *testing.T) {
	store := newStore(t, 32*dir.BlockSize)
	grants, key := process(t, store, nil).Grants, GrantKey{repo, "token"}
	grants.Put(key, Grant{Epoch: "granted"})
	if _, ok := process(t, store, nil).Grants.Read(key); !ok {
		t.Fatal("the first record did not fit")
	}
	tooLarge := strings.Repeat("x", 64*dir.BlockSize)
	grants.Revoke(key, Grant{Epoch: tooLarge})
	if grant, _ := grants.Read(key); grant.Epoch != tooLarge {
		t.Errorf("the process has forgotten the refusal, and has %.20q", grant.Epoch)
	}
	if grant, ok := process(t, store, nil).Grants.Read(key); ok {
		t.Errorf("another process still finds %.20q", grant.Epoch)
	}
}

func TestWritesDoNotWaitForAHungDisk(t *testing.T) {
	store, thaw := newStore(t, 0), make(chan struct{})
	tables, token := process(t, store, nil), GrantKey{repo, "token"}
	tables.Grants.Put(token, Grant{Epoch: "granted"})
	_ = store.Writes.WithTimeout(0, func() error { <-thaw; return nil })

	tables.Grants.Revoke(token, Grant{Epoch: "refused"})
	if grant, _ := tables.Grants.Read(token); grant.Epoch != "refused" {
		t.Errorf("while the disk hangs the process has %v", grant)
	}
	close(thaw)
	store.Close()
	if grant, _ := process(t, store, nil).Grants.Read(token); grant.Epoch != "refused" {
		t.Errorf("afterwards the disk has %v", grant)
	}
}

func TestFloodOfTokensIsBoundedAndPushesOutNoOthers(t *testing.T) {
	store := newStore(t, 0)
	tables := process(t, store, nil)
	member, revoked := GrantKey{repo, "member"}, GrantKey{repo, "revoked"}
	tables.Grants.Put(member, Grant{Full: time.Now()})
	tables.Grants.Put(revoked, Grant{Refused: time.Now()})
	token := func(i int) GrantKey { return GrantKey{repo, fmt.Sprint("made-up-", i)} }
	const flood = maxTokens + 300
	for i := range flood {
		tables.Grants.Put(token(i), Grant{Epoch: "e"})
		tables.Items.Put(ItemKey{token(i), commit.Revision, "README.md"}, Item{Epoch: "e"})
	}
	left, err := os.ReadDir(store.Dir.Path("records", GrantsFolder(repo)))
	must(t, err)
	if len(left) < 2*maxTokens || len(left) > 2*(maxTokens+150) {
		t.Errorf("%d tokens have left %d files", flood, len(left))
	}
	for key, wanted := range map[GrantKey]bool{member: true, revoked: true, token(0): false, token(flood - 1): true} {
		if _, ok := tables.Grants.Read(key); ok != wanted {
			t.Errorf("%s has a record: %v", key.Token, ok)
		}
	}
}

func TestReadersAtOneMomentShareALargeRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		infos := newTable[RevisionKey, Info](&place{}, 0, func(k RevisionKey) string { return k.Revision })
		var loads atomic.Int64
		infos.load = func(RevisionKey) (Info, int, bool) {
			loads.Add(1)
			time.Sleep(time.Second)
			return Info{}, 0, true
		}
		infos.shareLoads()
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() { infos.Read(commit) })
		}
		if readers.Wait(); loads.Load() != 1 {
			t.Errorf("it was loaded %d times", loads.Load())
		}
	})
}

func TestSlowReadDoesNotUndoARevocation(t *testing.T) {
	grants, key := process(t, newStore(t, 0), nil).Grants, GrantKey{repo, "token"}
	grants.Put(key, Grant{Epoch: "granted", Full: time.Now()})

	// The refusal comes after a reader has had the old record from the disk, and before it returns.
	load := grants.load
	grants.load = func(key GrantKey) (Grant, int, bool) {
		defer grants.Revoke(key, Grant{Epoch: "refused", Refused: time.Now()})
		return load(key)
	}
	grants.Read(key)
	grants.load = load

	if grant, _ := grants.Get(key, nil); grant.Epoch != "refused" {
		t.Errorf("the token has its old grant again: %+v", grant)
	}
}

// slowBucket calls meanwhile before each of its answers arrives.
type slowBucket struct {
	mapBucket
	meanwhile func()
}

func (b *slowBucket) Record(ctx context.Context, name string) ([]byte, error) {
	defer b.meanwhile()
	return b.mapBucket.Record(ctx, name)
}

func TestSlowBucketDoesNotUndoARevocation(t *testing.T) {
	bucket := &slowBucket{}
	process(t, newStore(t, 0), bucket).Repos.Put(repo, Repo{Repo: repo, Public: true})
	repos := process(t, newStore(t, 0), bucket).Repos
	bucket.meanwhile = func() { repos.Revoke(repo, Repo{Repo: repo}) }

	recovered, _ := repos.Recover(repo, nil)
	if stored, _ := repos.Read(repo); recovered.Public || stored.Public {
		t.Errorf("the repo is public again: recovered %+v, stored %+v", recovered, stored)
	}
}
