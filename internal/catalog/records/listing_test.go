package records

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/hub"
	"hfcache/storage/dir"
)

// awkwardEntries have paths that imitate the record's own syntax, that JSON
// escapes, and that are longer than a block. Some paths come twice.
func awkwardEntries(r *rand.Rand, n int) (entries []Entry) {
	parts := []string{"a", "b/", "é", "<&>", `{"type":"file"`, `"path":"a"}`, `\`, "]}", ",", " ", "\u2028", "{"}
	for i := range n {
		e := Entry{Type: TypeFile, OID: fmt.Sprintf("%040x", i+1), Size: int64(i)}
		for range 1 + r.IntN(8) {
			e.Path += parts[r.IntN(len(parts))]
		}
		switch r.IntN(4) {
		case 0:
			e.Type = TypeDirectory
		case 1:
			e.LFS = &LFS{OID: fmt.Sprintf("%064x", i), Size: e.Size}
		case 2:
			e.LFS, e.XetHash = &LFS{OID: fmt.Sprintf("%064x", i), Size: e.Size}, fmt.Sprintf("f%063x", i)
		}
		if r.IntN(500) == 0 {
			e.Path += strings.Repeat("<", 4000)
		}
		entries = append(entries, e)
	}
	return entries
}

func write(t *testing.T, tables *Tables, entries []Entry) (*Listing, error) {
	t.Helper()
	w := tables.WriteListing(commit)
	defer w.Close()
	for page := range slices.Chunk(entries, 1000) {
		if err := w.Add(page); err != nil {
			return nil, err
		}
	}
	return w.Finish()
}

func TestLongListingAnswersAsOneInMemory(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	store, bucket, entries := newStore(t, 0), &mapBucket{}, awkwardEntries(r, 2*runEntries+1000)
	tables := process(t, store, bucket)
	written, err := write(t, tables, entries)
	must(t, err)
	want := NewListing(entries)

	// These are the bytes that an earlier release writes and reads.
	record, err := store.Record(tables.Listings.Name(commit))
	must(t, err)
	if plain, _ := json.Marshal(map[string]any{"entries": want.entries}); !bytes.Equal(record, plain) {
		t.Fatal("the record is not the plain JSON of the sorted entries")
	}
	if left, _ := os.ReadDir(store.Dir.Path("tmp")); len(left) > 0 {
		t.Errorf("the writer has left %v", left)
	}
	recovered, _ := process(t, newStore(t, 0), bucket).Listings.Recover(commit, nil)
	for name, got := range map[string]*Listing{"as written": written, "from the bucket": recovered} {
		if got == nil || got.file == nil {
			t.Fatalf("%s: the listing is missing, or in memory", name)
		}
		compare(t, r, got, want)
	}
}

func compare(t *testing.T, r *rand.Rand, got, want *Listing) {
	t.Helper()
	same := func(what string, ask func(*Listing) (any, error)) {
		t.Helper()
		a, errA := ask(got)
		if b, errB := ask(want); !errors.Is(errA, errB) || !reflect.DeepEqual(a, b) {
			t.Fatalf("%.100s: got %.200v, %v; want %.200v, %v", what, a, errA, b, errB)
		}
	}
	n := len(want.entries)
	same("Len", func(l *Listing) (any, error) { return l.Len() })
	positions := append([]int{0, 1, n - 1}, r.Perm(n)[:200]...)
	for _, i := range positions {
		e := want.entries[i]
		for _, path := range []string{e.Path, e.Path + "!", e.Path[:len(e.Path)-1], "", "\xff"} {
			same("Entry "+path, func(l *Listing) (any, error) { return l.Entry(path) })
			same("Position "+path, func(l *Listing) (any, error) { return l.Position(path) })
		}
		same("WithXetHash", func(l *Listing) (any, error) { return l.WithXetHash(cmp.Or(e.xetHash(), "unknown")) })
	}
	for _, i := range append(positions, n, n+1) {
		same(fmt.Sprint("From ", i), func(l *Listing) (any, error) {
			var some []Entry
			for e, err := range l.From(i) {
				if some = append(some, e); err != nil || i > 0 && len(some) == 60 {
					return some, err
				}
			}
			return some, nil
		})
	}
}

func plainEntries(n int) (entries []Entry) {
	for i := range n {
		entries = append(entries, Entry{Type: TypeFile, OID: fmt.Sprintf("%040x", i+1), Path: fmt.Sprintf("data/%06d", i)})
	}
	return entries
}

func TestUnreadableListingNeverCallsAFileAbsent(t *testing.T) {
	entries := plainEntries(runEntries)
	good, err := json.Marshal(NewListing(entries))
	must(t, err)
	hole := func(size int) []byte {
		return slices.Concat(good[:len(good)/2], make([]byte, size), good[len(good)/2+size:])
	}
	for name, damaged := range map[string][]byte{"small hole": hole(100), "large hole": hole(400 << 10), "cut": good[:len(good)-4096], "removed": nil} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t, 0)
			listings := process(t, store, nil).Listings
			fails := func(l *Listing) bool {
				for _, e := range entries[len(entries)*49/100:] {
					if _, err := l.Entry(e.Path); errors.Is(err, ErrNoEntry) {
						t.Fatalf("%s is called absent", e.Path)
					} else if err != nil {
						return hub.IsOutage(err)
					}
				}
				return false
			}
			must(t, store.PutRecord(listings.Name(commit), good))
			before, _ := listings.Get(commit, nil)
			must(t, store.DeleteRecords(listings.Name(commit)))
			if damaged != nil {
				must(t, store.PutRecord(listings.Name(commit), damaged))
			}
			if !fails(before) {
				t.Error("a listing that was open did not fail as in an outage")
			}
			if after, ok := listings.Get(commit, nil); ok && !fails(after) {
				t.Error("the damage went unnoticed")
			}
			if _, ok := listings.Get(commit, nil); ok {
				t.Error("the listing would not be fetched again")
			}
		})
	}
}

func TestListingWithoutRoom(t *testing.T) {
	store := newStore(t, 256<<10)
	tables := process(t, store, nil)
	if _, err := write(t, tables, plainEntries(runEntries+1)); !errors.Is(err, dir.ErrNoSpace) {
		t.Errorf("a long listing gave %v", err)
	}
	if used := store.Space().Used; used > 64<<10 {
		t.Errorf("%d bytes still count", used)
	}
	_, err := write(t, tables, plainEntries(5000))
	must(t, err)
	if _, ok := tables.Listings.Get(commit, nil); !ok {
		t.Error("a short listing was not kept in memory")
	}
}
