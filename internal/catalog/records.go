package catalog

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"hfcache/internal/hub"
)

// The records below are the stored format: add fields, never rename one.

// repoRecord says whether anyone may read a repo's files. For a former name, the
// record and the grants of the canonical one decide.
type repoRecord struct {
	Repo    hub.Repo  `json:"repo"`         // its canonical name, as far as is known
	ID      string    `json:"id,omitempty"` // the Hub's, which tells it from an earlier repo of that name
	Public  bool      `json:"public"`
	Checked time.Time `json:"checked"`
}

// grantRecord says what one token may read of a repo.
type grantRecord struct {
	// Whole is when upstream last allowed the token the whole repo, if it has.
	Whole  time.Time `json:"whole,omitzero"`
	RepoID string    `json:"repo_id,omitempty"` // the repoRecord's ID at that time
	// Refused is when upstream ended all that the token had, if it has had nothing since.
	Refused time.Time `json:"refused,omitzero"`
	// Epoch ties itemRecords and cached replies to this record. A refusal changes it.
	Epoch string `json:"epoch"`
}

// itemRecord says that upstream has given a token one file or listing.
type itemRecord struct {
	Epoch   string    `json:"epoch"`
	Checked time.Time `json:"checked"`
}

type refRecord struct {
	Revision string    `json:"revision"`
	Commit   string    `json:"commit"`
	Checked  time.Time `json:"checked"`
}

// infoRecord is the repo info at a commit.
type infoRecord struct {
	Body json.RawMessage `json:"body"`
	Open bool            `json:"open"` // Body calls the repo neither private nor gated
}

type (
	grantKey struct {
		repo  hub.Repo
		token string
	}
	itemKey struct {
		grantKey
		commit, item string
	}
	revisionKey struct {
		repo     hub.Repo
		revision string
	}
	fileKey struct {
		repo         hub.Repo
		commit, path string
	}
)

const (
	reposFolder = "repos"
	// tableBytes of each kind of record stay in memory, and more of the large ones.
	tableBytes   = 2 << 20
	listingBytes = 32 << 20
	entryWeight  = 300
)

func repoFolder(key hub.Repo) string {
	return reposFolder + "/" + string(key.Kind) + "@" + strings.ReplaceAll(key.ID, "/", "@")
}

func commitFolder(key hub.Repo, commit string) string { return repoFolder(key) + "/commits/" + commit }

// hashed turns any text into a file name.
func hashed(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// tokenName stands for a token wherever something is written down.
func (c *Catalog) tokenName(token string) string {
	mac := hmac.New(sha256.New, c.cfg.Secret)
	mac.Write([]byte("token\x00" + token))
	return fmt.Sprintf("%.16x", mac.Sum(nil))
}

func (c *Catalog) openTables() {
	c.repos = newTable[hub.Repo, repoRecord](c, tableBytes, func(k hub.Repo) string { return repoFolder(k) + "/access" })
	c.branches = newTable[hub.Repo, Reply](c, tableBytes, func(k hub.Repo) string { return repoFolder(k) + "/branches" })
	c.grants = newTable[grantKey, grantRecord](c, tableBytes, func(k grantKey) string {
		return repoFolder(k.repo) + "/grants/" + c.tokenName(k.token)
	})
	c.items = newTable[itemKey, itemRecord](c, tableBytes, func(k itemKey) string {
		return repoFolder(k.repo) + "/grants/" + c.tokenName(k.token) + "-" + hashed(k.commit, k.item)
	})
	c.refs = newTable[revisionKey, refRecord](c, tableBytes, func(k revisionKey) string {
		return repoFolder(k.repo) + "/refs/" + hashed(k.revision)
	})
	c.infos = newTable[revisionKey, infoRecord](c, 2*tableBytes, func(k revisionKey) string { return commitFolder(k.repo, k.revision) + "/info" })
	c.listings = newTable[revisionKey, *Listing](c, listingBytes, func(k revisionKey) string { return commitFolder(k.repo, k.revision) + "/listing" })
	c.files = newTable[fileKey, Entry](c, 2*tableBytes, func(k fileKey) string { return commitFolder(k.repo, k.commit) + "/files/" + hashed(k.path) })
	c.scopes = newTable[string, scopeRecord](c, tableBytes, func(job string) string { return scopeFolder(job) + "/scope" })
	c.bindings = newTable[bindingKey, bindingRecord](c, tableBytes, bindingKey.record)
}

// forgetNames empties the tables that lead from a repo's name to its content.
func (c *Catalog) forgetNames() {
	c.refs.memory.Clear()
	c.infos.memory.Clear()
	c.listings.memory.Clear()
	c.files.memory.Clear()
	c.branches.memory.Clear()
}
