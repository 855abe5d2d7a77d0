package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/storage"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, root string) *storage.Store {
	t.Helper()
	store, err := Open(storage.Config{Dir: root, MinFree: &storage.Amount{}})
	must(t, err)
	t.Cleanup(store.Close)
	return store
}

func put(t *testing.T, store *storage.Store, folder string, contents map[string]string) {
	t.Helper()
	for name, content := range contents {
		must(t, store.PutRecord(folder+"/"+name, []byte(content)))
	}
}

const (
	oid     = "0123456789012345678901234567890123456789"
	listing = `{"entries":[{"type":"file","oid":"` + oid + `","size":1,"path":"a"}]}`
)

func item(path string) string { return "grants/token-" + records.Hashed("c", path) }

// oldRecords has each kind of record with the name that it gets, or "" if it must go.
var oldRecords = []struct{ name, content, becomes string }{
	{"models@o@public/access", `{"repo":"o/public","public":true}`, "models@o@public/access"},
	{"models@o@public/branches", `{"body":"eyJicmFuY2hlcyI6W119"}`, "models@o@public/branches"},
	{"models@o@public/commits/c/listing", listing, "models@o@public/commits/c/tree"},
	{"models@o@public/commits/empty/listing", `{"entries":[]}`, ""},
	{"models@o@public/commits/cut/listing", listing[:len(listing)-2], ""},
	{"models@o@private/access", `{"repo":"o/private","public":true}`, ""},
	{"models@o@alias/access", `{"repo":"O/Private","public":true}`, ""},
	{"models@o@private/branches", `{"body":"W10="}`, ""},
	{"models@o@private/grants/alice", `{"whole":"2026-01-01T00:00:00Z"}`, "models@o@private/grants/alice"},
	{"models@o@private/commits/c/files/a", `{"type":"file","oid":"` + oid + `","path":"a"}`, "models@o@private/commits/c/files/a"},
	{"models@o@private/" + item("a"), `{}`, ""},
	{"models@o@private/" + item("README.md"), `{"judged":true}`, "models@o@private/" + item("README.md")},
	{"models@o@opened/access", `{"repo":"o/opened","public":true,"judged":true}`, "models@o@opened/access"},
	{"models@o@opened/grants/alice", `{"whole":"2026-01-01T00:00:00Z"}`, "models@o@opened/grants/alice"},
	{"models@o@mirrored/commits/c/files/a", `{"type":"file","path":"a","etag":"x"}`, "models@o@mirrored/commits/c/files/a-unconfirmed"},
	{"models@o@mirrored/commits/c/files/b", `{"type":"file","path":"b"}`, ""},
	{"models@o@mirrored/commits/c/files/c", `{"type":"file","path":"c","judged":true}`, "models@o@mirrored/commits/c/files/c"},
	{"models@o@mirrored/" + item("c"), `{}`, "models@o@mirrored/" + item("c")},
}

func TestRecordsAreConvertedAlikeWithoutALock(t *testing.T) {
	for range 30 { // the processes take their steps in another order each time
		convertSideBySide(t)
	}
}

func convertSideBySide(t *testing.T) {
	store := open(t, t.TempDir())
	wanted := map[string]bool{"models@o@mirrored/" + item(records.UnconfirmedItem("a")): true}
	put(t, store, oldFolder+"/models@o@mirrored", map[string]string{item("a"): `{}`, item("never stored"): `{}`})
	for _, r := range oldRecords {
		put(t, store, oldFolder, map[string]string{r.name: r.content})
		wanted[r.becomes] = true
	}
	delete(wanted, "")
	var processes sync.WaitGroup
	for range 3 {
		processes.Go(func() { _ = converter{store.Dir, store.Disk}.convert() })
	}
	processes.Wait()
	top := store.Dir.Path("records")
	must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, top+"/"+records.ReposFolder+"/")
		if err == nil && !entry.IsDir() && !wanted[name] {
			t.Errorf("%s is there", name)
		}
		delete(wanted, name)
		return err
	}))
	if len(wanted) > 0 {
		t.Errorf("missing: %v", wanted)
	}
}

func TestLaterRecordsOfAnOldProcessAddNoAccess(t *testing.T) {
	root := t.TempDir()
	store := open(t, root)
	for _, repo := range []string{"models@o@same", "models@o@reused"} {
		put(t, store, records.ReposFolder+"/"+repo, map[string]string{"access": `{"id":"models@o@same"}`, "refs/moved": "old", "refs/stays": "new"})
		put(t, store, oldFolder+"/"+repo, map[string]string{
			"access": fmt.Sprintf(`{"id":%q,"public":true}`, repo), "grants/token": "{}", "refs/moved": "new", "refs/stays": "old", "commits/c/listing": listing,
		})
		for _, name := range []string{records.ReposFolder + "/" + repo + "/refs/moved", oldFolder + "/" + repo + "/refs/stays"} {
			must(t, os.Chtimes(store.Dir.Path("records", name), time.Time{}, time.Now().Add(-time.Hour)))
		}
	}
	store = open(t, root)
	for name, want := range map[string]string{
		"same/access": `{"id":"models@o@same"}`, "same/grants/token": "", "same/refs/moved": "new", "same/refs/stays": "new", "same/commits/c/tree": oid,
		"reused/refs/moved": "old", "reused/commits/c/tree": "",
	} {
		if got, _ := store.Record(records.ReposFolder + "/models@o@" + name); !strings.Contains(string(got), want) || want == "" && got != nil {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if (converter{store.Dir, store.Disk}).needed() {
		t.Error("the next start would convert again")
	}
}

func TestAConversionGoesOnWhereItWasKilled(t *testing.T) {
	const count, stagingFolder = 2*checkpointEvery + 100, stagingPrefix + "1"
	store, files := open(t, t.TempDir()), "/models@o@large/commits/c/files"
	c, pages := converter{store.Dir, store.Disk}, map[string]string{}
	for i := range count {
		pages[fmt.Sprintf("%04d", i)] = `{"type":"file","path":"a"}`
	}
	put(t, store, stagingFolder+files, pages)
	put(t, store, stagingFolder, map[string]string{"models@o@later/commits/c/files/a": pages["0000"]})

	// This process leaves every page in place, so those that stay were not read again.
	killed, reached := c.resume(c.records(stagingFolder)), 0
	_ = killed.inOrder(c.records(stagingFolder+files), 0, func(string) error {
		reached++
		if reached > checkpointEvery+50 {
			return errors.New("no more is done")
		}
		return nil
	})
	must(t, c.convert())
	left, _ := store.Records(records.ReposFolder + files)
	later, _ := store.Records(records.ReposFolder + "/models@o@later/commits/c/files")
	if len(left) != checkpointEvery-1 || len(later) > 0 || exists(c.records(records.ReposFolder+"/"+checkpointName)) {
		t.Errorf("%d records were passed over, and %d of a later repo", len(left), len(later))
	}
}

type mapBucket map[string][]byte

func (b mapBucket) PutRecord(name string, data []byte) { b[name] = data }

func (b mapBucket) Record(_ context.Context, name string) ([]byte, error) {
	if b[name] == nil {
		return nil, fs.ErrNotExist
	}
	return b[name], nil
}

func TestBucketRecordsAreConvertedAsTheyAreTakenOver(t *testing.T) {
	store, shared := open(t, t.TempDir()), mapBucket{}
	put(t, store, records.ReposFolder, map[string]string{"models@o@private/grants/alice": `{"whole":"2026-01-01T00:00:00Z"}`})
	b := convertingBucket{converter{store.Dir, store.Disk}, shared}
	for _, r := range oldRecords {
		shared[oldFolder+"/"+r.name] = []byte(r.content)
	}
	for _, r := range oldRecords {
		plain := strings.Replace(r.name, "/listing", "/tree", 1)
		names := []string{plain}
		if strings.Contains(plain, "/files/") {
			names = append(names, plain+records.UnconfirmedSuffix)
		}
		for _, name := range names {
			if _, err := b.Record(t.Context(), records.ReposFolder+"/"+name); (err == nil) != (name == r.becomes) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}

	// On a new machine no grant is known, and the bucket's record of access decides.
	store = open(t, t.TempDir())
	b.converter = converter{store.Dir, store.Disk}
	if _, err := b.Record(t.Context(), records.ReposFolder+"/models@o@private/"+item("a")); err == nil {
		t.Error("a page's grant was taken over")
	}
	shared["repos/models@o@private/refs/"+records.Hashed("main")] = []byte(`{"commit":"` + oid + `"}`)
	shared["repos/models@o@private/commits/"+oid+"/info"] = []byte(`{"open":false}`)
	if _, err := b.Record(t.Context(), records.ReposFolder+"/models@o@private/access"); err == nil {
		t.Error("a repo whose info calls it private was taken over as public")
	}
	name := records.ReposFolder + "/models@o@public/access"
	b.PutRecord(name, []byte("revoked"))
	if got, _ := b.Record(t.Context(), name); string(got) != "revoked" {
		t.Errorf("the old record hides the new: %s", got)
	}
	b.PutRecord(name, nil)
	if _, err := b.Record(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a deleted record has come back: %v", err)
	}
}

func TestOldBucketRecordsDoNotPassToALaterRepoOfTheName(t *testing.T) {
	store := open(t, t.TempDir())
	b := convertingBucket{converter{store.Dir, store.Disk}, mapBucket{
		"repos/models@o@m/access":            []byte(`{"repo":"o/m","id":"private"}`),
		"repos/models@o@m/commits/c/listing": []byte(listing),
	}}
	for id, found := range map[string]bool{"private": true, "a stranger's": false} {
		put(t, store, records.ReposFolder, map[string]string{"models@o@m/access": fmt.Sprintf(`{"repo":"o/m","id":%q}`, id)})
		if _, err := b.Record(t.Context(), records.ReposFolder+"/models@o@m/commits/c/tree"); (err == nil) != found {
			t.Errorf("for the repo with the id %q: %v", id, err)
		}
	}
}
