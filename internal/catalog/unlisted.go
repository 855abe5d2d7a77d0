package catalog

import (
	"cmp"

	"hfcache/internal/catalog/records"
)

// listingOfKnownFiles stands in for the tree of a mirror that has none, which clients
// need for a snapshot. It exists once every file that repo info names has been looked
// up, as a prefetch does, and asks upstream nothing.
func (a *attempt) listingOfKnownFiles() (*records.Listing, bool) {
	info, err := a.recallInfo(lastKnown)
	if err != nil || !a.pass.Full() {
		return nil, false
	}
	var entries []records.Entry
	for _, named := range namedFiles(info.body) {
		found, err := a.recallFile(named.Name, lastKnown)
		if err != nil {
			return nil, false
		}
		// Clients insist on an id for every entry, and name a small file's copy after it.
		e := found.entry
		e.OID = cmp.Or(e.OID, a.fileOf(a.commit, e).ETag)
		entries = append(entries, e)
	}
	return records.ListingOfFiles(entries, a.commit), entries != nil
}

type sibling struct {
	Name string `json:"rfilename"`
}

// namedFiles returns the files that repo info names, unless they are so many that
// the Hub may have left some out.
func namedFiles(info []byte) []sibling {
	named, _ := records.Decode[struct{ Siblings []sibling }](info)
	if len(named.Siblings) > maxSiblings {
		return nil
	}
	return named.Siblings
}
