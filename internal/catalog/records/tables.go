package records

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log/slog"

	"hfcache/internal/hub"
	"hfcache/storage"
)

const (
	// tableBytes of each kind of record stay in memory, and more of the large ones.
	tableBytes   = 2 << 20
	infoBytes    = 20 << 20 // the Hub names up to 100,000 files in one
	listingBytes = 24 << 20
)

// Bucket is where the caches of a fleet share records.
type Bucket interface {
	Record(ctx context.Context, name string) ([]byte, error)
	// PutRecord queues an upload. Nil data deletes the record.
	PutRecord(name string, data []byte)
}

// Config says where records are kept. Only Store is required.
type Config struct {
	Store  *storage.Store
	Bucket Bucket
	Secret []byte // keys the hashes of tokens
	// Upstreams names this process's. Without any, it believes the records of all.
	Upstreams []string
	Log       *slog.Logger
}

// Tables has a table for each kind of record. It is safe for concurrent use.
type Tables struct {
	Repos    *Table[hub.Repo, Repo]
	Branches *Table[hub.Repo, Reply]
	Grants   *Table[GrantKey, Grant]
	Items    *Table[ItemKey, Item]
	Refs     *Table[RevisionKey, Ref]
	Infos    *Table[RevisionKey, Info]
	Listings *Table[RevisionKey, *Listing]
	Files    *Table[FileKey, Entry]
	History  *Table[HistoryKey, Ref]
	// Unconfirmed holds files without a digest that may have been a firewall's page.
	// They serve only while upstream cannot be asked.
	Unconfirmed *Table[FileKey, Entry]
	Imports     *Table[hub.Repo, Import]
	// Organizations holds their overviews, by name in lower case.
	Organizations *Table[string, Reply]

	place *place
}

// place is what all tables share.
type place struct {
	Config
	ctx context.Context
}

// Open returns the tables of a store. Reads from the bucket end with ctx.
func Open(ctx context.Context, cfg Config) *Tables {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	p := &place{cfg, ctx}
	t := &Tables{place: p}
	grantName := func(k GrantKey) string { return GrantsFolder(k.Repo) + "/" + t.TokenName(k.Token) }
	t.Repos = newTable[hub.Repo, Repo](p, tableBytes, func(k hub.Repo) string { return RepoFolder(k) + "/access" })
	t.Branches = newTable[hub.Repo, Reply](p, tableBytes, func(k hub.Repo) string { return RepoFolder(k) + "/branches" })
	t.Grants = newTable[GrantKey, Grant](p, tableBytes, grantName)
	t.Items = newTable[ItemKey, Item](p, tableBytes, func(k ItemKey) string { return grantName(k.GrantKey) + "-" + Hashed(k.Commit, k.Item) })
	t.Refs = newTable[RevisionKey, Ref](p, tableBytes, func(k RevisionKey) string { return refsFolder(k.Repo) + "/" + Hashed(k.Revision) })
	t.Infos = newTable[RevisionKey, Info](p, infoBytes, func(k RevisionKey) string { return CommitFolder(k.Repo, k.Revision) + "/info" })
	t.Listings = newTable[RevisionKey, *Listing](p, listingBytes, func(k RevisionKey) string { return CommitFolder(k.Repo, k.Revision) + "/" + ListingName })
	t.Files = newTable[FileKey, Entry](p, 2*tableBytes, func(k FileKey) string { return filesFolder(k.Repo, k.Commit) + "/" + Hashed(k.Path) })
	t.Unconfirmed = newTable[FileKey, Entry](p, tableBytes/8, func(k FileKey) string { return t.Files.Name(k) + UnconfirmedSuffix })
	t.Imports = newTable[hub.Repo, Import](p, tableBytes/8, func(k hub.Repo) string { return RepoFolder(k) + "/import" })
	t.History = newTable[HistoryKey, Ref](p, tableBytes/8, HistoryKey.name)
	t.Organizations = newTable[string, Reply](p, tableBytes/8, func(name string) string { return "organizations/" + Hashed(name) })
	if cfg.Bucket != nil {
		p.Bucket = bucketByID{cfg.Bucket, t}
	}
	// A commit's hash names the same content everywhere, so the records of a commit have no stamp.
	stamped(t, t.Repos)
	stamped(t, t.Branches)
	stamped(t, t.Grants)
	stamped(t, t.Items)
	stamped(t, t.Refs)
	stamped(t, t.Organizations)
	t.Grants.created = t.limitTokens
	t.Listings.encode = func(l *Listing) []byte { return l.record }
	t.Listings.decode = decodeListing
	t.Listings.load = t.loadListing
	t.Listings.shareLoads()
	t.Infos.shareLoads()
	return t
}

// TokenName stands for a token wherever something is written down.
func (t *Tables) TokenName(token string) string {
	mac := hmac.New(sha256.New, t.place.Secret)
	mac.Write([]byte("token\x00" + token))
	return fmt.Sprintf("%.16x", mac.Sum(nil))
}

// ForgetNames drops from memory all that leads from a repo's name to its content.
func (t *Tables) ForgetNames() {
	t.Refs.memory.Clear()
	t.Infos.memory.Clear()
	t.Listings.memory.Clear()
	t.Files.memory.Clear()
	t.Unconfirmed.memory.Clear()
	t.Branches.memory.Clear()
}

// RefsOf returns the branches and tags that the disk has of a repo, in no order.
func (t *Tables) RefsOf(key hub.Repo) []Ref { return readFolder[Ref](t.place.Store, refsFolder(key)) }

// FilesOf returns the files of a commit that have been looked up one by one, in no order.
func (t *Tables) FilesOf(key hub.Repo, commit string) []Entry {
	return readFolder[Entry](t.place.Store, filesFolder(key, commit))
}

// readFolder decodes a folder of records. It skips what it cannot read.
func readFolder[V any](store *storage.Store, folder string) (values []V) {
	names, _ := store.Records(folder)
	for _, entry := range names {
		data, _ := store.Record(folder + "/" + entry.Name)
		if value, ok := Decode[V](data); ok {
			values = append(values, value)
		}
	}
	return values
}

// AccessOf returns the record that says who may read a repo: that of its present name.
// There is none if that name has since gone to another repo.
func (t *Tables) AccessOf(repo hub.Repo) (Repo, bool) {
	named, ok := t.Repos.Read(repo.Key())
	if !ok || named.Repo.Is(repo) {
		return named, ok
	}
	present, ok := t.Repos.Read(named.Repo.Key())
	if named.IsOther(present) {
		return Repo{}, false
	}
	return present, ok
}
