package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// convertRepos also finishes what other processes have staged, whether they still run or not.
func (c converter) convertRepos() error {
	// No name is used twice. Otherwise a process that has checked one folder could move on
	// another, which a second process has just put in its place.
	staging := c.records(fmt.Sprint(stagingPrefix, time.Now().UnixNano()))
	if err := unlessGone(os.Rename(c.records(oldFolder), staging)); err != nil {
		return err
	}
	for _, folder := range c.stagingFolders() {
		if err := c.convertStaged(folder); err != nil {
			return err
		}
	}
	return nil
}

// stagingFolders lists the oldest first, since that one alone keeps its grants: see mergeRepo.
func (c converter) stagingFolders() (paths []string) {
	entries, _ := os.ReadDir(c.records("")) // without records there is nothing to convert
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), stagingPrefix) {
			paths = append(paths, c.records(entry.Name()))
		}
	}
	return paths
}

// convertStaged needs no room on the disk. Listings that find none move on as they are.
func (c converter) convertStaged(staging string) error {
	current := c.records(records.ReposFolder)
	r := c.resume(staging)
	if err := r.inOrder(staging, fs.ModeDir, r.removeSpoiled); err != nil {
		return err
	}
	_ = eachFolder(staging, c.convertListings) // convert tries these again, and reports the error
	if err := c.disk.Remove(staging + "/" + checkpointName); err != nil {
		return err
	}
	err := os.Rename(staging, current)
	if !errors.Is(err, fs.ErrExist) {
		return unlessGone(err)
	}
	err = eachFolder(staging, func(repo string) error { return mergeRepo(repo, filepath.Join(current, filepath.Base(repo))) })
	if err != nil {
		return err
	}
	return c.disk.Remove(staging)
}

// mergeRepo adds what an old process has stored since the last conversion. Of a
// known repo it takes only commits and refs, and only if the name still means that repo.
func mergeRepo(from, to string) error {
	if !exists(to) {
		return os.Rename(from, to)
	}
	theirs, _, theirErr := read[records.Repo](from + "/access")
	ours, _, ourErr := read[records.Repo](to + "/access")
	if err := errors.Join(theirErr, ourErr); err != nil {
		return err
	}
	if theirs.IsOther(ours) {
		return nil
	}
	return errors.Join(merge(from+"/commits", to+"/commits"), merge(from+"/refs", to+"/refs"))
}

// merge moves a file or folder. Of two files with one name, the newer stays.
func merge(from, to string) error {
	source, err := os.Lstat(from)
	if err != nil {
		return unlessGone(err)
	}
	target, err := os.Lstat(to)
	switch {
	case err != nil, !source.IsDir() && source.ModTime().After(target.ModTime()):
		return os.Rename(from, to)
	case !source.IsDir():
		return nil
	}
	child := func(path string) error { return merge(path, filepath.Join(to, filepath.Base(path))) }
	return errors.Join(eachFolder(from, child), eachFile(from, child))
}

// removeSpoiled removes the records of a repo that a page may have caused, or marks them as unconfirmed.
func (r *resumable) removeSpoiled(repo string) error {
	repoAccess, _, err := read[oldAccess](repo + "/access")
	if repoAccess.contradicted(filepath.Dir(repo)) {
		err = r.disk.Remove(repo + "/access")
	}
	branches, found, branchesErr := read[oldReply](repo + "/branches")
	if found && !branches.genuine(hub.OpRefs) {
		branchesErr = r.disk.Remove(repo + "/branches")
	}
	if err := errors.Join(err, branchesErr); err != nil {
		return err
	}
	return errors.Join(r.inOrder(repo+"/commits", fs.ModeDir, r.sortOutFiles), r.sortOutItems(repo))
}

func (r *resumable) sortOutFiles(commit string) error {
	return r.inOrder(commit+"/files", 0, func(path string) error {
		file, ok, err := read[oldFile](path)
		switch {
		case !ok, file.confirmed(), strings.HasSuffix(path, records.UnconfirmedSuffix):
			return err
		case file.unconfirmed():
			return os.Rename(path, path+records.UnconfirmedSuffix)
		}
		return r.disk.Remove(path)
	})
}

// sortOutItems lets a grant of one item without the mark open only what is stored
// now. Otherwise a page's grant would open the real file once somebody fetches that.
func (c converter) sortOutItems(repo string) error {
	doubtful := map[string][]string{} // paths, by the hash of commit and item that ends them
	err := eachFile(repo+"/grants", func(path string) error {
		_, hash, isItem := strings.Cut(filepath.Base(path), "-")
		item, _, err := read[mark](path)
		if isItem && !item.Judged {
			doubtful[hash] = append(doubtful[hash], path)
		}
		return err
	})
	if err == nil && len(doubtful) > 0 && !tellsAccess(repo) {
		err = eachFolder(repo+"/commits", func(commit string) error { return keepItems(commit, doubtful) })
	}
	if err != nil {
		return err
	}
	for _, paths := range doubtful {
		for _, path := range paths {
			err = errors.Join(err, c.disk.Remove(path))
		}
	}
	return err
}

// keepItems takes the items that open a record of the commit out of doubtful.
func keepItems(commit string, doubtful map[string][]string) error {
	hash := func(item string) string { return records.Hashed(filepath.Base(commit), item) }
	if exists(commit + "/info") {
		delete(doubtful, hash(access.Info))
	}
	if exists(commit+"/"+records.ListingName) || hasOldListing(commit) {
		delete(doubtful, hash(access.Listing))
	}
	return eachFile(commit+"/files", func(path string) error {
		file, _, err := read[oldFile](path)
		if file.unconfirmed() {
			plain, narrowed := hash(file.Path), hash(records.UnconfirmedItem(file.Path))
			for _, item := range doubtful[plain] {
				err = errors.Join(err, unlessGone(os.Rename(item, strings.TrimSuffix(item, plain)+narrowed)))
			}
			delete(doubtful, narrowed)
		}
		delete(doubtful, hash(file.Path))
		return err
	})
}
