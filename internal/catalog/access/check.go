package access

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/retry"
)

// A caller with a token has another way in, so it waits only this long for an
// anonymous auth-check, and for anonymous repo info, which may be large.
const anonymousCheckWait, anonymousInfoWait = time.Second, 4 * time.Second

// check asks upstream whether a repo is public, and if not, whether the caller may read it.
type check struct {
	Pass
	revision string // see Request

	before records.Repo // what was known
	name   hub.Repo     // canonical
	exists bool
	origin hub.Origin // of the answer that decides

	anonymousErr error // of auth-check without a token
	callerErr    error // of auth-check with the caller's, or else of info
	tokenNeeded  bool  // upstream has turned away a request without one

	info         hub.Info
	infoReply    *hub.Reply // nil until there is one
	infoRevision string
}

// run records what it learns. Its only errors are outages.
func (c *check) run(ctx context.Context, heard func()) lookups.Result {
	c.Caller.Heard, c.repo, c.name = heard, c.Spelling(), c.Canonical()
	c.before, _ = c.gate.records.Repos.Read(c.key)
	if err := c.askUpstream(ctx); hub.IsOutage(err) {
		return lookups.Result{Err: err}
	} else if err != nil {
		return lookups.Result{Value: verdict{doubt: err}}
	}
	return lookups.Result{Value: c.conclude(), Origin: c.origin}
}

// askUpstream fails, with an outage or a doubtful error, if nothing can be concluded.
func (c *check) askUpstream(ctx context.Context) error {
	if c.revision != "" && (c.before.Public || c.before.Repo.ID == "") {
		err := c.askInfo(ctx, c.revision, true)
		if _, transient := retry.Transient(err); transient {
			return err
		}
		if c.info.Open() && !c.tokenNeeded {
			return nil
		}
	}
	_, c.anonymousErr = c.askAnonymously(ctx, anonymousCheckWait, "auth-check")
	if deniesRepo(c.anonymousErr) && hub.CodeOf(c.anonymousErr) != hub.CodeNotServed {
		c.closeRepo()
	}
	c.callerErr = c.anonymousErr
	if c.anonymousErr != nil && c.Caller.Token != "" {
		_, c.callerErr = c.ask(ctx, c.Caller, "auth-check")
	}
	if hub.IsOutage(c.callerErr) {
		return c.callerErr
	}
	if needed := c.needsInfo(); c.infoReply == nil && (needed || c.wantsInfo()) {
		err := c.askInfo(ctx, "", c.callerErr != nil)
		if needed && (hub.IsOutage(err) || hub.IsDoubtful(err)) {
			return err
		}
		if needed && err != nil && c.callerErr != nil {
			c.callerErr = err
		}
	}
	return nil
}

// needsInfo reports whether there is no verdict without the repo's info: if
// upstream lacks auth-check, or if someone new is let into a repo whose name may
// have been another's, and whose records must then go.
func (c *check) needsInfo() bool {
	if c.callerErr != nil {
		return !deniesRepo(c.callerErr)
	}
	present, _ := c.gate.records.Repos.Read(c.name.Key())
	return c.before.ID != "" && c.isNewcomer() || c.before.IsOther(present)
}

func (c *check) isNewcomer() bool {
	grant, _ := c.gate.records.Grants.Read(c.grantKey())
	return !c.before.Public && (c.anonymousErr == nil || grant.Full.IsZero())
}

// wantsInfo reports whether the info would tell more: if the repo is public,
// its identity, or a canonical name that a mirror does not redirect to.
func (c *check) wantsInfo() bool {
	if hub.CodeOf(c.anonymousErr) == hub.CodeGatedRepo && c.before.ID == "" {
		return true // records may follow, which must not pass to a later repo of this name
	}
	if c.anonymousErr == nil && c.gate.cfg.Hub.HasLogin() {
		return true // the login may be what opens it
	}
	policy := c.gate.cfg.Policy
	return c.callerErr == nil && (c.anonymousErr != nil && (!deniesRepo(c.anonymousErr) || c.isNewcomer()) ||
		policy.Restricts() || !policy.Lend.Empty())
}

func (c *check) ask(ctx context.Context, caller hub.Caller, parts ...string) (*hub.Reply, error) {
	reply, err := c.gate.cfg.Hub.Ask(ctx, caller, hub.Query{Target: c.repo.APIPath(parts...)})
	if e, ok := errors.AsType[*hub.Error](err); ok && e.Code == hub.CodeGatedRepo {
		c.exists, c.name = true, cmp.Or(e.Origin.Renamed, c.name)
	}
	if err != nil {
		return nil, err
	}
	c.exists, c.name = true, cmp.Or(reply.Renamed, c.repo)
	if c.origin.Admitted.IsZero() || slices.Equal(parts, []string{"auth-check"}) {
		c.origin = reply.Origin
	}
	return reply, nil
}

// askAnonymously asks without the token. A caller who has one gives up after wait, since
// the quota that anonymous callers share may be spent, or upstream may be a cache that is waiting for the Hub.
func (c *check) askAnonymously(ctx context.Context, wait time.Duration, parts ...string) (*hub.Reply, error) {
	caller := c.Caller
	if caller.Token != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
		defer caller.Heard() // the next request gets its own time to answer
	}
	caller.Token = ""
	reply, err := c.ask(ctx, caller, parts...)
	c.tokenNeeded = c.tokenNeeded || deniesRepo(err) || hub.StatusOf(err) == http.StatusUnauthorized
	return reply, err
}

// askInfo asks with the caller's token. With tryWithout, it does so only if it gets no answer without one.
func (c *check) askInfo(ctx context.Context, revision string, tryWithout bool) (err error) {
	var parts []string
	if revision != "" {
		parts = []string{"revision", revision}
	}
	var reply *hub.Reply
	if tryWithout {
		reply, err = c.askAnonymously(ctx, anonymousInfoWait, parts...)
	}
	if !tryWithout || err != nil && c.Caller.Token != "" && hub.CodeOf(err) != hub.CodeRevisionNotFound {
		turnedAway := tryWithout && !hub.IsOutage(err)
		reply, err = c.ask(ctx, c.Caller, parts...)
		c.tokenNeeded = c.tokenNeeded || turnedAway && err == nil
	}
	if err != nil {
		return err
	}
	c.info, c.infoReply, c.infoRevision = hub.ParseInfo(reply.Body), reply, revision
	if named, err := hub.ParseRepo(string(c.repo.Kind) + "/" + c.info.ID); err == nil {
		c.name = named
	}
	return nil
}

func (c *check) conclude() verdict {
	// A mirror that wants a token for everything has open repos, but no public ones.
	public := c.anonymousErr == nil || c.info.Open() && !c.tokenNeeded
	allowed := c.callerErr == nil || c.info.Open() && !deniesRepo(c.callerErr) && hub.CodeOf(c.anonymousErr) != hub.CodeGatedRepo
	// If only the caller's own requests were answered, the record stays as public as it was.
	unsure := !public && allowed && (hub.IsOutage(c.anonymousErr) || hub.IsDoubtful(c.anonymousErr)) && (c.infoReply == nil || c.info.Open())
	if !public && !unsure && (c.infoReply != nil || c.provesClosed(c.callerErr)) {
		c.closeRepo()
	}
	if c.exists {
		c.recordRepo(public, unsure)
	}
	if public {
		return verdict{full: true, public: true}
	}
	// An upstream cache may have been told so long ago that our grace has ended.
	if allowed && c.holds(c.origin.Admitted, lookups.LastKnown) {
		c.changeGrant(func(g *records.Grant) { g.Full, g.RepoID = c.origin.Admitted, cmp.Or(c.info.Identity, g.RepoID) })
		return verdict{full: true}
	}
	result := verdict{at: c.gate.cfg.Clock.Now()}
	if deniesRepo(c.callerErr) {
		result.refusal = c.callerErr
	}
	if hub.IsRefusal(c.callerErr) || hub.StatusOf(c.callerErr) == http.StatusNotFound {
		c.endAccess(result.refusal)
	}
	c.gate.limited.Put(c.grantKey(), result, verdictWeight+len(c.Caller.Token))
	return result
}

// endAccess ends the caller's grant after a check that has not confirmed it. A caller who never
// had full access keeps single files, such as a gated repo's README or a mirror's files,
// unless upstream hides the whole repo.
func (c *check) endAccess(refusal error) {
	grant, _ := c.grant(lookups.LastKnown, nil)
	if code := hub.CodeOf(refusal); code != hub.CodeNotServed && (!grant.Full.IsZero() || refusal != nil && code != hub.CodeGatedRepo) {
		c.endGrant()
	}
}

// recordRepo writes the repo's record under the name that was asked and the canonical one.
func (c *check) recordRepo(public, unsure bool) {
	g := c.gate
	record := records.Repo{Repo: c.name, ID: cmp.Or(c.info.Identity, c.before.ID), Public: public, Checked: cmp.Or(c.origin.Admitted, g.cfg.Clock.Now())}
	record.Lent = public && (c.origin.Restricted || c.infoReply != nil && !c.info.Open())
	if unsure && c.before.Public {
		record.Public, record.Lent, record.Checked = true, c.before.Lent, c.before.Checked
	}
	for _, key := range slices.Compact([]hub.Repo{c.key, c.name.Key()}) {
		oldID := g.records.StoredID(key)
		if oldID != "" && c.info.Identity != "" && oldID != c.info.Identity {
			g.cfg.Log.Info("a repo's name has gone to a new repo, so the old one's records are dropped", "repo", key)
			if err := g.cfg.DeleteRecords(records.RepoFolder(key)); err != nil {
				g.cfg.Log.Error("cannot delete a repo's records", "err", err)
			}
			g.records.ForgetNames()
		} else if c.info.Identity == "" && key != c.key {
			record.ID = oldID
		}
		g.records.Repos.Put(key, record)
	}
	if c.infoReply != nil {
		g.cfg.GotInfo(c.key, c.infoRevision, c.infoReply)
	}
}
