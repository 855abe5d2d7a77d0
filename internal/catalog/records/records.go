// Package records is what the catalog writes down about repos and access:
// the stored types, where each is kept, and tables that hold the recently used
// ones in memory. It decides nothing about freshness or access.
//
// The types are the stored format: add fields, never rename one.
package records

import (
	"encoding/json"
	"time"

	"hfcache/internal/hub"
)

// ScopeLife is how long a job's scope lasts from its last use.
const ScopeLife = 48 * time.Hour

// Repo says whether anyone may read a repo's files. For a former name, the
// record and the grants of the canonical one decide.
type Repo struct {
	Repo    hub.Repo  `json:"repo"`         // its canonical name, as far as is known
	ID      string    `json:"id,omitempty"` // the Hub's, which tells it from an earlier repo of that name
	Public  bool      `json:"public"`
	Checked time.Time `json:"checked"`
	// Lent says that it is Public only because upstream lends a token or has a login.
	Lent bool `json:"lent,omitempty"`
}

// Grant says what one token may read of a repo.
type Grant struct {
	// Full is when upstream last allowed the token the whole repo, if it has.
	Full   time.Time `json:"whole,omitzero"`
	RepoID string    `json:"repo_id,omitempty"` // the Repo's ID at that time
	// Refused is when upstream ended all that the token had, if it has had nothing since.
	Refused time.Time `json:"refused,omitzero"`
	// Epoch ties Items and cached replies to this record. A refusal changes it.
	Epoch string `json:"epoch"`
}

// Item says that upstream has given a token one file or listing.
type Item struct {
	Epoch   string    `json:"epoch"`
	Checked time.Time `json:"checked"`
}

// Ref is the commit that a branch or tag pointed to.
type Ref struct {
	Revision string    `json:"revision"`
	Commit   string    `json:"commit"`
	Checked  time.Time `json:"checked"`
}

// Info is the repo info at a commit.
type Info struct {
	Body json.RawMessage `json:"body"`
	Open bool            `json:"open"` // Body calls the repo neither private nor gated
}

// FileCount is the number of files that the info names.
func (i Info) FileCount() int {
	info, _ := Decode[struct {
		Siblings []struct{} `json:"siblings"`
	}](i.Body)
	return len(info.Siblings)
}

// Reply is an answer of the Hub's API.
type Reply struct {
	Body []byte `json:"body"`
	// Next is the escaped path and query of the next page, or "".
	Next    string    `json:"next,omitempty"`
	Checked time.Time `json:"checked"`
}

// Decode reads JSON, and reports whether it held a value.
func Decode[V any](data []byte) (value V, ok bool) {
	ok = string(data) != "null" && json.Unmarshal(data, &value) == nil
	return value, ok
}

// IsOther reports whether two records are known to be about different repos.
func (r Repo) IsOther(other Repo) bool { return r.ID != "" && other.ID != "" && r.ID != other.ID }

// OpenToAll reports whether the Hub itself gives the repo to anyone.
func (r Repo) OpenToAll() bool { return r.Public && !r.Lent }

// Import is what a client's cache has said of a repo, and upstream has not confirmed.
// It is kept apart from upstream's word, and is served only if it is Trusted.
type Import struct {
	Repo    hub.Repo          `json:"repo"` // as that cache spells it
	Commits []string          `json:"commits"`
	Refs    map[string]string `json:"refs,omitempty"` // branch or tag to commit
	// Trusted says that the operator wants these commits served to everyone.
	Trusted bool `json:"trusted,omitempty"`
}
