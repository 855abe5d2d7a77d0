package records

import (
	"slices"
	"strings"

	"hfcache/storage"
)

// maxTokens have records in one repo, for each tokenKind. Anyone can make up
// tokens, and some upstreams show a gated repo's README to all of them.
const maxTokens = 1000

// tokenKind sets tokens apart so that a flood of one kind pushes out no other.
type tokenKind int

const (
	someItems tokenKind = iota
	fullAccess
	refused
)

func (g Grant) kind() tokenKind {
	switch {
	case !g.Refused.IsZero():
		return refused
	case !g.Full.IsZero():
		return fullAccess
	}
	return someItems
}

// limitTokens runs after a token's first record in a repo. For one token in 32 it removes the
// records of those beyond maxTokens that upstream confirmed longest ago. That token is
// chosen by its hash, since short-lived processes would lose a counter.
func (t *Tables) limitTokens(key GrantKey) {
	if t.TokenName(key.Token) >= "08" {
		return
	}
	store, folder := t.place.Store, GrantsFolder(key.Repo)
	all, _ := store.Records(folder) // what cannot be read stays
	if len(all) <= maxTokens {
		return
	}
	slices.SortFunc(all, func(a, b storage.RecordEntry) int { return b.Modified.Compare(a.Modified) })
	keep, kept := map[string]bool{}, map[tokenKind]int{}
	for _, record := range all {
		token, _, _ := strings.Cut(record.Name, "-")
		if _, seen := keep[token]; !seen {
			data, _ := store.Record(folder + "/" + token)
			grant, _ := Decode[Grant](data)
			kept[grant.kind()]++
			keep[token] = kept[grant.kind()] <= maxTokens
		}
		if !keep[token] {
			_ = store.DeleteRecords(folder + "/" + record.Name) // the next time will do
		}
	}
}
