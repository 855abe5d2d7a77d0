package migrate

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage/dir"
	"hfcache/storage/index"
)

// badgerDirName matches the first release's indexes, which are named UID-N.
var badgerDirName = regexp.MustCompile(`^\d+-\d+$`)

func (c converter) badgerDirs() (paths []string) {
	_ = eachFolder(c.dir.Path("index"), func(path string) error { // what cannot be read is empty
		// The name alone could be a user's, such as 2024-01.
		if badgerDirName.MatchString(filepath.Base(path)) && (exists(path+"/MANIFEST") || exists(path+".lock")) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// convertBadgerDir turns an index into snapshots. One whose process still
// runs stays as well, so that the next start converts what has been added.
func (c converter) convertBadgerDir(path string) error {
	lock, err := c.dir.LockIndex(path)
	running := errors.Is(err, dir.ErrLocked)
	if err == nil {
		defer lock.Close()
	} else if !running {
		return err
	}
	var kept, expendable []index.Entry
	for _, e := range readBadgerDir(path) {
		if !strings.HasPrefix(e.Key, index.Expendable) {
			kept = append(kept, e)
		} else if !isPage(e) {
			expendable = append(expendable, e)
		}
	}
	if !exists(path) {
		return nil // another process has converted it meanwhile
	}
	convertReports(kept)
	folder := c.dir.Path("index", "snap-of-"+filepath.Base(path))
	err = errors.Join(c.writeSnapshot(folder+"/"+index.KeptSnapshot, kept), c.writeSnapshot(folder+"/"+index.ExpendableSnapshot, expendable))
	if err != nil || running {
		return err
	}
	// A rename first, since what a kill had left of the folder would be converted again.
	aside := c.dir.TempName()
	if err := os.Rename(path, aside); err != nil {
		return unlessGone(err)
	}
	_ = os.Remove(lock.Name()) // an empty file
	return c.disk.Remove(aside)
}

// convertSnapshots converts the reports that the second release has saved.
func (c converter) convertSnapshots() error {
	return eachFolder(c.dir.Path("index"), func(folder string) error {
		path := folder + "/" + index.KeptSnapshot
		entries := index.ReadSnapshot(path, "")
		if !convertReports(entries) {
			return nil
		}
		return c.writeSnapshot(path, entries)
	})
}

// cleanSnapshots removes the pages that the second release has copied from the first one's indexes.
func (c converter) cleanSnapshots() error {
	return eachFolder(c.dir.Path("index"), func(folder string) error {
		path := folder + "/" + index.ExpendableSnapshot
		entries := index.ReadSnapshot(path, "")
		if !slices.ContainsFunc(entries, isPage) {
			return nil
		}
		if c.writeSnapshot(path, slices.DeleteFunc(entries, isPage)) == nil {
			return nil
		}
		return c.disk.Remove(path)
	})
}

// isPage reports whether an entry holds a page in place of a reply. A reply is a
// line of JSON and then the body. No other expendable value has a second line.
func isPage(e index.Entry) bool {
	header, body, isReply := bytes.Cut(e.Value, []byte("\n"))
	reply, _ := records.Decode[oldReply](header)
	reply.Body = body
	return isReply && !reply.genuine(hub.OpTree, hub.OpInfo, hub.OpRefs)
}

func (c converter) writeSnapshot(path string, entries []index.Entry) error {
	var snapshot []byte
	for _, e := range entries {
		snapshot = e.AppendTo(snapshot)
	}
	return c.replace(path, time.Now(), dir.Bytes(snapshot))
}
