package api

import (
	"context"
	"net/url"
	"time"

	"hfcache/internal/hub"
)

// Listing is the commits that a cache holds.
type Listing struct {
	Commits       []Commit `json:"commits"`
	UsedBytes     int64    `json:"used_bytes"`
	CapacityBytes int64    `json:"capacity_bytes"`
	// HiddenRepos counts, in a listing of all, the repos that the caller may not read.
	HiddenRepos int `json:"hidden_repos,omitempty"`
	// SilentPeers are those that did not say what they hold.
	SilentPeers []string `json:"silent_peers,omitempty"`
}

// The states of a commit.
const (
	Complete = "complete" // every file is cached
	Partial  = "partial"
	Unknown  = "unknown" // upstream has not been asked which files it has
)

// StateOf returns the state of a commit with so many cached files, of a total that is 0 if unknown.
func StateOf(files, total int) string {
	switch {
	case total == 0:
		return Unknown
	case files < total:
		return Partial
	}
	return Complete
}

// Commit is what a cache holds of one commit.
type Commit struct {
	Repo hub.Repo `json:"repo"`
	// FormerNames are those that upstream has redirected to Repo.
	FormerNames []hub.Repo `json:"former_names,omitempty"`
	Commit      string     `json:"commit"`
	Refs        []string   `json:"refs"`
	// Current marks one commit of each repo with content: the one that main was last
	// seen at, or else the one that was used last.
	Current    bool      `json:"current"`
	State      string    `json:"state"`
	Files      int       `json:"files"`
	TotalFiles int       `json:"total_files"` // 0 if unknown
	Complete   bool      `json:"complete"`
	Bytes      int64     `json:"bytes"`
	LastUsed   time.Time `json:"last_used,omitzero"`
	Pinned     bool      `json:"pinned"`
	KeptUntil  time.Time `json:"kept_until,omitzero"`
	// Unconfirmed says that only an import has named all its files, and Trusted that they are served all the same.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	Trusted     bool `json:"trusted,omitempty"`
	// LinkedFiles are hard-linked for a job or into an HF_HOME, and so cannot be evicted.
	LinkedFiles int `json:"linked_files"`
	// Peers are the other members that hold some of it. Only a listing of one repo has them.
	Peers []PeerCopy `json:"peers,omitempty"`
}

// Names returns the repo's present name, and then its former ones.
func (c Commit) Names() []hub.Repo { return append([]hub.Repo{c.Repo}, c.FormerNames...) }

// Repo is a repo at its current commit. LastUsed is that of any of its commits.
type Repo struct {
	Commit
	// Commits counts those with content, and AllBytes is what they take together.
	Commits  int   `json:"commits"`
	AllBytes int64 `json:"all_bytes"`
}

// PeerCopy is what another member of the fleet holds of a commit.
type PeerCopy struct {
	Address  string `json:"address"`
	Files    int    `json:"files"`
	Complete bool   `json:"complete"`
}

// Listing fetches the commits of a repo, or the one that a revision names. With
// a zero repo it fetches those of all repos.
func (c *Client) Listing(ctx context.Context, repo hub.Repo, revision string) (Listing, error) {
	if repo.ID == "" {
		return call[Listing](ctx, c, ReposPath, nil)
	}
	return call[Listing](ctx, c, ReposPath+"?"+url.Values{"repo": {repo.String()}, "revision": {revision}}.Encode(), nil)
}
