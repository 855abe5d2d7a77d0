package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/retry"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
	"hfcache/storage/index"
)

const (
	// probeTimeout is all that an import without a network waits.
	probeTimeout = 4 * time.Second
	// A question that takes longer than questionTimeout goes on, and the next try joins it.
	questionTimeout = 20 * time.Second
	maxTries        = 6
)

// UpstreamConfig says whom to ask.
type UpstreamConfig struct {
	Hub    hub.Config
	Token  string
	Secret string // that a fleet shares; "" for the directory's own
	Log    *slog.Logger
}

// Upstream confirms repos one at a time, and leaves the records that serve them in an outage.
type Upstream struct {
	hub     *hub.Client
	index   *index.Index
	catalog *catalog.Catalog
	records *records.Tables
	caller  hub.Caller
	log     *slog.Logger

	probed bool
	down   error // once it is set, nothing more is asked
}

// OpenUpstream writes its records to store. The caller must call Close.
func OpenUpstream(store *storage.Store, cfg UpstreamConfig) (*Upstream, error) {
	cfg.Hub.Records, cfg.Hub.Log = storage.TimedRecords{Store: store}, slog.New(slog.DiscardHandler) // the result gives each cause
	client, err := hub.New(cfg.Hub)
	if err != nil {
		return nil, err
	}
	secret := store.Dir.Secret()
	if cfg.Secret != "" {
		secret = []byte(cfg.Secret)
	}
	u := &Upstream{hub: client, index: index.Open(store, cfg.Log), caller: hub.Caller{Token: cfg.Token}, log: cfg.Log}
	u.records = records.Open(context.Background(), records.Config{Store: store, Log: cfg.Log})
	u.catalog = catalog.New(catalog.Config{
		Store: store, Index: u.index, Hub: client, Secret: secret, Log: cfg.Log,
		RefTTL: time.Minute, AuthTTL: 5 * time.Minute, AuthGrace: 24 * time.Hour,
	})
	return u, nil
}

// Close ends what is still being asked.
func (u *Upstream) Close() {
	u.catalog.Close()
	u.index.Close()
	u.hub.Close()
}

func (u *Upstream) confirmBranch(ctx context.Context, repo hub.Repo, revision, commit string) error {
	err := u.ask(ctx, repo, func(req *catalog.Request) error { return u.catalog.ConfirmBranch(req, repo, revision, commit) })
	if _, known := u.records.Refs.Read(records.RevisionKey{Repo: repo.Key(), Revision: revision}); known && u.down != nil {
		return nil //nolint:nilerr // upstream is down, and has confirmed the branch before
	}
	return err
}

// listedEarlier is list from what upstream has said before, if that lets the caller in.
func (u *Upstream) listedEarlier(repo hub.Repo, commit string, files []hfhome.File) (map[string]digest.Blob, bool) {
	listing, ok := u.records.Listings.Read(records.RevisionKey{Repo: repo.Key(), Revision: commit})
	if !ok || !u.catalog.Visible(u.caller.Token, repo) {
		return nil, false
	}
	blobs := map[string]digest.Blob{}
	for _, f := range files {
		if e, err := listing.File(f.Path); err == nil {
			blobs[f.Path] = e.Blob(repo, commit)
		}
	}
	return blobs, true
}

// list returns upstream's digests for those of a commit's files that it has, by path.
func (u *Upstream) list(ctx context.Context, repo hub.Repo, commit string, files []hfhome.File) (map[string]digest.Blob, error) {
	var snapshot catalog.Snapshot
	err := u.ask(ctx, repo, func(req *catalog.Request) (err error) {
		snapshot, err = u.catalog.Snapshot(req, api.SnapshotRequest{Repo: repo, Revision: commit})
		return err
	})
	if err != nil {
		if blobs, ok := u.listedEarlier(repo, commit, files); ok && u.down != nil {
			return blobs, nil
		}
		return nil, err
	}
	wanted, blobs := map[string]bool{}, map[string]digest.Blob{}
	for _, f := range files {
		wanted[f.Path] = true
	}
	for f, err := range snapshot.EachFile {
		switch {
		case err != nil:
			return nil, err
		case !wanted[f.Path]:
		case f.SHA256 != "":
			blobs[f.Path] = digest.Blob{Key: digest.SHA256(f.SHA256), Size: f.Size}
		case f.OID != "":
			blobs[f.Path] = digest.Blob{Key: digest.GitBlob(f.OID), Size: f.Size}
		default:
			return nil, fmt.Errorf("upstream gives no digest for %s", f.Path)
		}
	}
	return blobs, nil
}

// ask waits out rate limits, and repeats a question after a fault for as long as upstream answers at all.
func (u *Upstream) ask(ctx context.Context, repo hub.Repo, question func(*catalog.Request) error) error {
	if !u.probed {
		u.probe(ctx, repo)
	}
	if u.down != nil {
		return u.down
	}
	tries := 0
	isUp := func(error, time.Duration) bool {
		tries++
		if tries == maxTries {
			return false
		}
		u.probe(ctx, repo)
		return u.down == nil
	}
	err := retry.Run(ctx, retry.Policy{First: 100 * time.Millisecond, Longest: time.Second, Allow: isUp}, func() error {
		ctx, cancel := context.WithTimeout(ctx, questionTimeout)
		defer cancel()
		err := question(&catalog.Request{Ctx: ctx, Caller: u.caller, Start: time.Now(), UpstreamOnly: true})
		if _, transient := retry.Transient(err); transient || errors.Is(err, context.DeadlineExceeded) {
			return retry.After(0, err) // the probe waits out a rate limit
		}
		return err
	})
	return cmp.Or(u.down, err)
}

// probe sets down unless upstream answers, be it with a refusal. It waits for one window of a rate limit.
func (u *Upstream) probe(ctx context.Context, repo hub.Repo) {
	u.probed = true
	wait := func(err error, after time.Duration) bool {
		limited := hub.StatusOf(err) == http.StatusTooManyRequests
		if limited {
			u.log.Info("upstream's rate limit is reached", "waiting", after.Round(time.Second))
		}
		return limited
	}
	policy := retry.Policy{First: time.Second, Longest: time.Minute, Deadline: time.Now().Add(hub.RateWindow), Allow: wait}
	err := retry.Run(ctx, policy, func() error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		_, err := u.hub.Ask(ctx, u.caller, hub.Query{Target: repo.APIPath("auth-check")})
		if err != nil && ctx.Err() != nil {
			return hub.Errorf(http.StatusGatewayTimeout, "upstream has not answered within %s", probeTimeout)
		}
		return err
	})
	if hub.IsOutage(err) {
		u.down = err
	}
}
