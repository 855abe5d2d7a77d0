package records

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"hfcache/internal/hub"
)

// The keys of the tables. Each Repo is in the form that hub.Repo.Key returns.
type (
	// GrantKey names a Grant.
	GrantKey struct {
		Repo  hub.Repo
		Token string
	}
	// ItemKey names an Item.
	ItemKey struct {
		GrantKey
		Commit, Item string
	}
	// RevisionKey names a Ref, or the Info or Listing of a commit.
	RevisionKey struct {
		Repo     hub.Repo
		Revision string
	}
	// FileKey names an Entry that was looked up by itself.
	FileKey struct {
		Repo         hub.Repo
		Commit, Path string
	}
	// HistoryKey names a Ref as it has been at some time.
	HistoryKey struct {
		RevisionKey
		Commit string
	}
)

// The folders at the top of the records.
const (
	ReposFolder  = "catalog"
	ScopesFolder = "jobs"
)

// ListingName is the name of a Listing in its commit's folder.
const ListingName = "tree"

// UnconfirmedSuffix ends the names of the records in Tables.Unconfirmed.
const UnconfirmedSuffix = "-unconfirmed"

// UnconfirmedItem names the Item that opens a file's unconfirmed record, and not
// the file that upstream may confirm later. No path starts with a slash.
func UnconfirmedItem(path string) string { return "/unconfirmed/" + path }

// RepoFolder holds all records of a repo.
func RepoFolder(key hub.Repo) string {
	return ReposFolder + "/" + string(key.Kind) + "@" + strings.ReplaceAll(key.ID, "/", "@")
}

// RepoOfFolder returns the repo whose folder has this name within ReposFolder.
func RepoOfFolder(name string) (hub.Repo, error) {
	return hub.ParseRepo(strings.ReplaceAll(name, "@", "/"))
}

// GrantsFolder holds a repo's Grants and Items.
func GrantsFolder(key hub.Repo) string { return RepoFolder(key) + "/grants" }

// CommitsFolder holds a folder for each commit of a repo.
func CommitsFolder(key hub.Repo) string { return RepoFolder(key) + "/commits" }

// CommitFolder holds a commit's Info, Listing and Entries.
func CommitFolder(key hub.Repo, commit string) string { return CommitsFolder(key) + "/" + commit }

// ScopeFolder holds a job's scope, whose records are package job's.
func ScopeFolder(job string) string { return ScopesFolder + "/" + Hashed(job) }

func refsFolder(key hub.Repo) string { return RepoFolder(key) + "/refs" }

func filesFolder(key hub.Repo, commit string) string { return CommitFolder(key, commit) + "/files" }

func (k HistoryKey) name() string {
	return CommitFolder(k.Repo, k.Commit) + "/on-" + Hashed(k.Revision)
}

// Hashed turns any text into a file name.
func Hashed(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// ImportedListing is the key in Listings of an imported commit's files. Its record
// is within the commit's folder, and so goes with it.
func ImportedListing(key hub.Repo, commit string) RevisionKey {
	return RevisionKey{Repo: key, Revision: commit + "/imported"}
}
