package catalog

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"time"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

// File is a file that a caller may read.
type File struct {
	Name
	digest.Blob
	// ETag is unquoted. It is a digest of the content if Verified is set.
	ETag     string
	Verified bool
	// XetHash is the Hub's own, or else the SHA-256. It is empty for files kept in git.
	XetHash string
	// Caller is on whose behalf it is fetched.
	Caller hub.Caller
	// For is the job that has asked, if that is a linked one.
	For LinkedJob
	// IsLFSObject says that Path is the id of an LFS object, and that there is no commit.
	IsLFSObject bool

	revision   string // that led to it
	neighbours bool   // the caller may read the commit's other files too
}

// LinkedJob is a job under `run --link`, by the name of its view and the key of its run.
type LinkedJob struct{ View, Run string }

// Name is where a file is on the Hub.
type Name struct {
	Repo   hub.Repo
	Commit string
	Path   string
}

func (n Name) String() string {
	if n.Commit == "" {
		return n.Repo.String() + "/" + n.Path
	}
	return n.Repo.String() + "@" + n.Commit[:8] + "/" + n.Path
}

// safeETag is one that clients accept, and can use as a file name.
var safeETag = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

func (a *attempt) fileOf(commit string, e records.Entry) File {
	f := newFile(Name{a.repo, commit, e.Path}, e, a.pass.Caller)
	f.revision, f.neighbours, f.For = a.revision, a.pass.Full(), a.req.LinkedJob()
	return f
}

func newFile(name Name, e records.Entry, caller hub.Caller) File {
	f := File{Name: name, Blob: e.Blob(name.Repo, name.Commit), Caller: caller}
	f.ETag, f.Verified = f.Key.Digest()
	if !f.Verified && safeETag.MatchString(e.ETag) {
		f.ETag = e.ETag
	} else if !f.Verified {
		f.ETag = "unverified-" + f.ETag[:32]
	}
	if e.LFS != nil {
		f.XetHash = cmp.Or(e.XetHash, e.LFS.OID)
	}
	return f
}

// File looks up a file, without fetching any of it.
func (c *Catalog) File(req *Request, repo hub.Repo, revision, path string, step Step) (file File, err error) {
	a := c.attempt(req, repo, revision)
	byBranch := req.Job == "" && !hub.IsCommit(revision)
	if byBranch {
		a.commit, a.fixed = c.promised(req, repo, revision, path, step)
	}
	// Every hit comes this way, so the large result is not handed up through each call.
	err = a.run(func(a *attempt) (err error) {
		file, err = a.file(path)
		return err
	})
	if byBranch && err == nil {
		c.promise(req, revision, file.Name, promise{made: time.Now(), step: step})
	}
	return file, err
}

// located is an entry with its commit.
type located struct {
	commit string
	entry  records.Entry
}

func (a *attempt) file(path string) (File, error) {
	found, err := lookup(a, func() string { return "file\x00" + a.asked() + "\x00" + path },
		func(r reach) (located, error) { return a.recallFile(path, r) },
		func(ctx context.Context, a *attempt) (located, hub.Origin, error) { return a.askFile(ctx, path) })
	if e, ok := errors.AsType[*hub.Error](err); ok && e.Code == hub.CodeEntryNotFound {
		a.commit = cmp.Or(a.commit, e.Commit)
	}
	if err != nil {
		return File{}, err
	}
	a.commit = found.commit
	return a.fileOf(found.commit, found.entry), nil
}

func (a *attempt) recallFile(path string, r reach) (located, error) {
	commit := a.commitAt(r)
	if commit == "" {
		return located{}, a.recallAbsence(a.revision, path, r)
	}
	// A file that upstream has answered for exists, even if a mirror's listing lacks it.
	key := records.FileKey{Repo: a.key, Commit: commit, Path: path}
	entry, named := a.records.Files.Remembered(key)
	listed := false
	if !named || !entry.HasDigest() {
		if listing, ok := a.storedListing(commit, r); ok {
			var err error
			entry, err = listing.Entry(path)
			named, listed = err == nil, err == nil || errors.Is(err, records.ErrNoEntry)
		}
		if !listed || !named {
			entry, named = find(a.records.Files, key, r)
		}
	}
	named = named && entry.Type == records.TypeFile
	switch {
	case named && a.pass.May(commit, path, r):
		return located{commit, entry}, nil
	case !named && listed && a.pass.May(commit, access.Listing, r):
		return located{}, entryNotFound(commit, path)
	case !named && !listed && r == lastKnown && !a.hub.NamesDigests():
		entry, named = find(a.records.Unconfirmed, key, r)
		if named && (a.pass.May(commit, records.UnconfirmedItem(path), r) || a.pass.May(commit, path, r)) {
			return located{commit, entry}, nil
		}
	}
	return located{}, a.recallAbsence(commit, path, r)
}

func entryNotFound(commit, path string) *hub.Error {
	return &hub.Error{Status: http.StatusNotFound, Code: hub.CodeEntryNotFound, Commit: commit, Message: "Entry not found: " + path}
}

func (a *attempt) askFile(ctx context.Context, path string) (located, hub.Origin, error) {
	info, err := a.hub.Stat(ctx, a.pass.Caller, a.repo, a.asked(), path)
	if err != nil {
		a.failed(err)
		if hub.StatusOf(err) == http.StatusNotFound && !a.pass.Full() {
			a.pass.NotFound(a.commitAt(lastKnown), path, err)
		}
		return located{}, hub.Origin{}, a.missing(path, err)
	}
	if a.commit != "" && info.Commit != "" && info.Commit != a.commit {
		return located{}, hub.Origin{}, hub.Errorf(http.StatusNotImplemented, "upstream answers for commit %s with commit %s", a.commit, info.Commit)
	}
	if a.commit == "" && info.Commit != "" {
		// The ref is recorded after the file, or a request in between would find only the ref and ask upstream again.
		defer a.recordRef(info.Commit, info.Origin)
		a.commit = info.Commit
	}
	if err := a.resolve(); err != nil || a.commit == "" {
		return located{}, hub.Origin{}, cmp.Or(err, error(hub.Errorf(http.StatusNotImplemented,
			"upstream names the commit of %s neither in X-Repo-Commit nor in its API: ask by commit, or use another upstream", a.revision)))
	}
	entry, err := a.entryOf(path, info)
	if err != nil {
		return located{}, hub.Origin{}, err
	}
	key := records.FileKey{Repo: a.key, Commit: a.commit, Path: path}
	a.records.Files.Put(key, entry)
	a.records.Unconfirmed.Delete(key)
	a.pass.Given(a.commit, path, info.Origin)
	return located{a.commit, entry}, info.Origin, nil
}

// entryOf describes a file of the attempt's commit. Where upstream's answer gives no
// digest, one may be known from before or from the listing.
func (a *attempt) entryOf(path string, info hub.FileInfo) (records.Entry, error) {
	entry := records.Entry{Type: records.TypeFile, Path: path, Size: info.Size}
	switch {
	case info.Linked && info.LFS:
		entry.LFS, entry.XetHash = &records.LFS{OID: info.ETag, Size: info.Size}, info.XetHash
	case info.Linked:
		entry.OID = info.ETag
	}
	if entry.HasDigest() {
		return entry, nil
	}
	known, _ := a.records.Files.Get(records.FileKey{Repo: a.key, Commit: a.commit, Path: path}, nil)
	if !known.HasDigest() {
		if listing, ok := a.tryListing(a.commit); ok {
			known, _ = listing.File(path)
		}
	}
	if !known.HasDigest() {
		return records.Entry{Type: records.TypeFile, Path: path, Size: info.Size, ETag: info.ETag}, nil
	}
	// An answer that names neither the commit nor the digest does not prove that the caller may read that content.
	if digits, _ := known.Key().Digest(); known.Size != info.Size || !a.pass.Full() && info.Commit == "" && info.ETag != digits {
		return entry, hub.Errorf(http.StatusBadGateway, "upstream's answer for %s does not fit the file that commit %s has", path, a.commit)
	}
	return known, nil
}

// missing records a 404 for a file, and returns the error to answer with.
func (a *attempt) missing(path string, err error) error {
	e, ok := errors.AsType[*hub.Error](err)
	if !ok || e.Status != http.StatusNotFound {
		return err
	}
	if a.commit == "" && e.Commit != "" && e.Code == hub.CodeEntryNotFound {
		a.recordRef(e.Commit, e.Origin)
		a.commit = e.Commit
	} else if a.pass.Full() && e.Code == "" && !e.Doubtful {
		_ = a.resolve() // a mirror's bare 404 names no commit; if this fails, it is passed on as it is
	}
	if a.pass.Full() && !e.Doubtful && a.commit != "" {
		a.records.Unconfirmed.Delete(records.FileKey{Repo: a.key, Commit: a.commit, Path: path})
	}
	// Clients probe for many absent files. A listing answers for them all, in
	// every process and in an outage.
	if a.pass.Full() && a.commit != "" && (e.Code == "" || e.Code == hub.CodeEntryNotFound) {
		if listing, ok := a.tryListing(a.commit); ok {
			if _, err := listing.File(path); errors.Is(err, records.ErrNoEntry) {
				absent := entryNotFound(a.commit, path)
				absent.Origin = e.Origin
				return absent
			}
		}
	}
	a.noteAbsence(a.asked(), path, err)
	return err
}

// Commit resolves a revision for a caller whom upstream has not refused the repo.
func (c *Catalog) Commit(req *Request, repo hub.Repo, revision string) (string, error) {
	a := c.attempt(req, repo, revision)
	a.check.Recheck = true
	return answer(a, func(a *attempt) (string, error) {
		if a.pass.Refusal() != nil {
			return "", a.pass.Refusal()
		}
		if hub.IsCommit(revision) {
			return revision, nil
		}
		_, err := a.info(false)
		return a.commit, err
	})
}

// FileByXetHash finds the file of a commit that has a Xet hash.
func (c *Catalog) FileByXetHash(req *Request, repo hub.Repo, commit, hash string) (File, error) {
	return answer(c.attempt(req, repo, commit), func(a *attempt) (File, error) {
		if listing, ok := a.storedListing(commit, current); ok {
			if e, err := listing.WithXetHash(hash); err == nil {
				return a.file(e.Path)
			}
		}
		for _, e := range c.records.FilesOf(a.key, commit) {
			if e.LFS != nil && (e.XetHash == hash || e.LFS.OID == hash) {
				return a.file(e.Path)
			}
		}
		listing, err := a.listing(maxPages)
		if err != nil {
			return File{}, err
		}
		if e, err := listing.WithXetHash(hash); err == nil {
			return a.file(e.Path)
		}
		return File{}, hub.Errorf(http.StatusNotFound, "no file of this commit has the Xet hash %s", hash)
	})
}
