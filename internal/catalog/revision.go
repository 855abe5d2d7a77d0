package catalog

import (
	"cmp"
	"context"
	"net/http"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// locate finds the commit of the attempt's revision, if that needs no question to upstream.
func (a *attempt) locate() {
	switch {
	case a.revision == "" || a.fixed:
	case hub.IsCommit(a.revision):
		a.commit, a.fixed = a.revision, true
	default:
		a.commit, a.fixed = a.boundTo(a.revision)
		if a.fixed {
			return
		}
		isCurrent := func(r records.Ref) bool { return a.fresh(r.Checked) && (!a.mustAsk || r.Checked.After(a.req.Start)) }
		if ref, ok := a.records.Refs.Get(a.refKey(), isCurrent); ok {
			a.commit, a.req.Confirmed = ref.Commit, ref.Checked
		}
	}
}

func (a *attempt) refKey() records.RevisionKey {
	return records.RevisionKey{Repo: a.key, Revision: a.revision}
}

// commitAt returns the revision's commit, or "". At lastKnown, an old one will do.
func (a *attempt) commitAt(r reach) string {
	if a.commit != "" || r == current || a.mustAsk {
		return a.commit
	}
	ref, ok := a.records.Refs.Recover(a.refKey(), func(r records.Ref) bool { return hub.IsCommit(r.Commit) })
	if !ok {
		return ""
	}
	a.req.Confirmed = ref.Checked
	return ref.Commit
}

// asked is the revision to ask upstream about.
func (a *attempt) asked() string { return cmp.Or(a.commit, a.revision) }

// recordRef records what upstream has said that a branch or tag points to.
func (a *attempt) recordRef(commit string, origin hub.Origin) {
	if !a.fixed {
		a.putRef(a.refKey(), records.Ref{Revision: a.revision, Commit: commit, Checked: cmp.Or(origin.Confirmed, a.clock.Now())})
	}
}

// failed ends the caller's grant or forgets the revision, if upstream's error calls for that.
func (a *attempt) failed(err error) {
	a.pass.Refused(err)
	if hub.CodeOf(err) == hub.CodeRevisionNotFound && !a.fixed {
		a.records.Refs.Delete(a.refKey())
	}
}

// ErrNoRepo means that what looks like a request for repo info is another route of upstream's.
var ErrNoRepo = hub.Errorf(http.StatusNotImplemented, "upstream answers with something else than a repo's info")

// keepInfo records repo info that an access check has fetched.
func (c *Catalog) keepInfo(key hub.Repo, revision string, reply *hub.Reply) {
	info := hub.ParseInfo(reply.Body)
	if !hub.IsCommit(info.SHA) {
		return
	}
	c.records.Infos.Put(records.RevisionKey{Repo: key, Revision: info.SHA}, records.Info{Body: reply.Body, Open: info.Open()})
	// What an upstream cache could not confirm must be asked for again, to be reported as stale.
	if revision != "" && !hub.IsCommit(revision) && !reply.Stale {
		c.putRef(records.RevisionKey{Repo: key, Revision: revision}, records.Ref{Revision: revision, Commit: info.SHA, Checked: reply.Confirmed})
	}
}

// commitInfo is the repo info at a commit.
type commitInfo struct {
	commit string
	body   []byte
}

// info returns the repo info at the attempt's revision, and so finds its commit.
// bare asks upstream without naming the default revision, as the caller did.
func (a *attempt) info(bare bool) ([]byte, error) {
	info, err := lookup(a, func() string { return "info\x00" + a.infoRevision() }, a.recallInfo,
		func(ctx context.Context, a *attempt) (commitInfo, hub.Origin, error) { return a.askInfo(ctx, bare) })
	if err == nil {
		a.commit = info.commit
	}
	return info.body, err
}

// infoRevision is what upstream is asked for the info of. A branch is asked by
// name even if its commit is known, since some mirrors have no other route.
func (a *attempt) infoRevision() string {
	if a.fixed {
		return a.commit
	}
	return a.revision
}

func (a *attempt) recallInfo(r reach) (commitInfo, error) {
	if commit := a.commitAt(r); commit != "" && a.pass.May(commit, access.Info, r) {
		record, ok := find(a.records.Infos, records.RevisionKey{Repo: a.key, Revision: commit}, r)
		// Old info may call a repo open that no longer is, and another cache would believe it.
		if ok && record.Open && a.pass.Full() {
			repo, _ := find(a.records.Repos, a.pass.Canonical().Key(), current)
			ok = repo.OpenToAll() || a.req.Caller.Via == ""
		}
		if ok {
			return commitInfo{commit, record.Body}, nil
		}
		if r == lastKnown && a.pass.Full() {
			if listing, ok := a.storedListing(commit, r); ok {
				if body, err := minimalInfo(listing, a.pass.Canonical(), commit); err == nil {
					return commitInfo{commit, body}, nil
				}
			}
		}
	}
	return commitInfo{}, a.recallAbsence(a.infoRevision(), access.Info, r)
}

func (a *attempt) askInfo(ctx context.Context, bare bool) (commitInfo, hub.Origin, error) {
	repo := a.pass.Spelling()
	targets := []string{repo.APIPath("revision", a.infoRevision())}
	switch {
	case a.fixed:
	case bare:
		targets = []string{repo.APIPath(), targets[0]}
	case a.revision == hub.DefaultRevision:
		targets = append(targets, repo.APIPath())
	}
	reply, err := a.hub.Ask(ctx, a.pass.Caller, hub.Query{Target: targets[0]})
	if len(targets) > 1 && lacksRoute(err) {
		reply, err = a.hub.Ask(ctx, a.pass.Caller, hub.Query{Target: targets[1]})
	}
	if err != nil {
		if !lacksRoute(err) {
			a.failed(err)
		}
		a.noteAbsence(a.infoRevision(), access.Info, err)
		return commitInfo{}, hub.Origin{}, err
	}
	info := hub.ParseInfo(reply.Body)
	if !hub.IsCommit(info.SHA) || a.fixed && info.SHA != a.commit {
		// An empty repo has info without a commit. It is passed on, but not kept.
		if info.ID != "" && info.SHA == "" {
			return commitInfo{body: reply.Body}, reply.Origin, nil
		}
		if !hub.IsReply(hub.Route{Op: hub.OpInfo, Repo: a.repo}, reply.Body) {
			return commitInfo{}, hub.Origin{}, ErrNoRepo
		}
		return commitInfo{}, hub.Origin{}, hub.Errorf(http.StatusNotImplemented, "upstream's info on %s does not name the commit of %s", a.repo, a.asked())
	}
	a.records.Infos.Put(records.RevisionKey{Repo: a.key, Revision: info.SHA}, records.Info{Body: reply.Body, Open: info.Open()})
	a.recordRef(info.SHA, reply.Origin)
	a.pass.Given(info.SHA, access.Info, reply.Origin)
	return commitInfo{info.SHA, reply.Body}, reply.Origin, nil
}

// lacksRoute reports whether an error is a mirror's, which does not have that part of the API.
func lacksRoute(err error) bool {
	switch hub.StatusOf(err) {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return hub.CodeOf(err) == ""
	}
	return false
}

// resolve finds the commit of the attempt's revision. It leaves it empty, without
// an error, if upstream has no route that tells.
func (a *attempt) resolve() error {
	if a.commit != "" {
		return nil
	}
	info, err := lookup(a, func() string { return "info\x00" + a.revision }, func(r reach) (commitInfo, error) {
		if commit := a.commitAt(r); commit != "" {
			return commitInfo{commit: commit}, nil
		}
		return commitInfo{}, a.recallAbsence(a.revision, access.Info, r)
	}, func(ctx context.Context, a *attempt) (commitInfo, hub.Origin, error) { return a.askInfo(ctx, false) })
	a.commit = info.commit
	if lacksRoute(err) {
		return nil
	}
	return err
}
