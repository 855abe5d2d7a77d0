package catalog

import (
	"cmp"
	"context"
	"net/http"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// locate finds the commit of the view's revision, if that needs no question to upstream.
func (v *view) locate() {
	switch {
	case v.revision == "" || v.fixed:
	case hub.IsCommit(v.revision):
		v.commit, v.fixed = v.revision, true
	default:
		if v.commit, v.fixed = v.bound(); v.fixed {
			return
		}
		if ref, ok := v.records.Refs.Get(v.refKey(), func(r records.Ref) bool {
			return v.fresh(r.Checked) && (!v.mustAsk || r.Checked.After(v.req.Start))
		}); ok {
			v.commit, v.req.Confirmed = ref.Commit, ref.Checked
		}
	}
}

func (v *view) refKey() records.RevisionKey {
	return records.RevisionKey{Repo: v.key, Revision: v.revision}
}

// commitAt returns the revision's commit, or "". At lastKnown, an old one will do.
func (v *view) commitAt(r reach) string {
	if v.commit != "" || r == current || v.mustAsk {
		return v.commit
	}
	ref, ok := v.records.Refs.Recover(v.refKey(), func(r records.Ref) bool { return hub.IsCommit(r.Commit) })
	if !ok {
		return ""
	}
	v.req.Confirmed = ref.Checked
	return ref.Commit
}

// asked is the revision to ask upstream about.
func (v *view) asked() string { return cmp.Or(v.commit, v.revision) }

// learn records what upstream has said that a branch or tag points to.
func (v *view) learn(commit string, origin hub.Origin) {
	if !v.fixed {
		v.records.Refs.Put(v.refKey(), records.Ref{Revision: v.revision, Commit: commit, Checked: cmp.Or(origin.Confirmed, v.clock.Now())})
	}
}

// failed draws the conclusions from upstream's error.
func (v *view) failed(err error) {
	v.pass.Refused(err)
	if hub.CodeOf(err) == hub.CodeRevisionNotFound && !v.fixed {
		v.records.Refs.Delete(v.refKey())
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
		c.records.Refs.Put(records.RevisionKey{Repo: key, Revision: revision}, records.Ref{Revision: revision, Commit: info.SHA, Checked: reply.Confirmed})
	}
}

// commitInfo is the repo info at a commit.
type commitInfo struct {
	commit string
	body   []byte
}

// info returns the repo info at the view's revision, and so finds its commit.
// bare asks upstream without naming the default revision, as the caller did.
func (v *view) info(bare bool) ([]byte, error) {
	info, err := lookup(v, func() string { return "info\x00" + v.infoRevision() }, v.recallInfo,
		func(ctx context.Context, v *view) (commitInfo, hub.Origin, error) { return v.askInfo(ctx, bare) })
	if err == nil {
		v.commit = info.commit
	}
	return info.body, err
}

// infoRevision is what upstream is asked for the info of. A branch is asked by
// name even if its commit is known, since some mirrors have no other route.
func (v *view) infoRevision() string {
	if v.fixed {
		return v.commit
	}
	return v.revision
}

func (v *view) recallInfo(r reach) (commitInfo, error) {
	if commit := v.commitAt(r); commit != "" && v.pass.May(commit, access.Info, r) {
		record, ok := find(v.records.Infos, records.RevisionKey{Repo: v.key, Revision: commit}, r)
		// Another cache would take old info that calls the repo open at its word.
		if ok && record.Open && v.pass.Full() {
			repo, _ := find(v.records.Repos, v.pass.Canonical().Key(), current)
			ok = repo.Public || v.req.Caller.Via == ""
		}
		if ok {
			return commitInfo{commit, record.Body}, nil
		}
		if r == lastKnown && v.pass.Full() {
			if listing, ok := v.storedListing(commit, r); ok {
				if body, err := minimalInfo(listing, v.pass.Canonical(), commit); err == nil {
					return commitInfo{commit, body}, nil
				}
			}
		}
	}
	return commitInfo{}, v.recallAbsence(v.infoRevision(), access.Info, r)
}

func (v *view) askInfo(ctx context.Context, bare bool) (commitInfo, hub.Origin, error) {
	targets := []string{v.repo.APIPath("revision", v.infoRevision())}
	switch {
	case v.fixed:
	case bare:
		targets = []string{v.repo.APIPath(), targets[0]}
	case v.revision == hub.DefaultRevision:
		targets = append(targets, v.repo.APIPath())
	}
	reply, err := v.hub.Ask(ctx, v.pass.Caller, hub.Query{Target: targets[0]})
	if len(targets) > 1 && lacksRoute(err) {
		reply, err = v.hub.Ask(ctx, v.pass.Caller, hub.Query{Target: targets[1]})
	}
	if err != nil {
		if !lacksRoute(err) {
			v.failed(err)
		}
		v.noteAbsence(v.infoRevision(), access.Info, err)
		return commitInfo{}, hub.Origin{}, err
	}
	info := hub.ParseInfo(reply.Body)
	if !hub.IsCommit(info.SHA) || v.fixed && info.SHA != v.commit {
		// An empty repo has info without a commit. It is passed on, but not kept.
		if info.ID != "" && info.SHA == "" {
			return commitInfo{body: reply.Body}, reply.Origin, nil
		}
		if !hub.IsReply(hub.Route{Op: hub.OpInfo, Repo: v.repo}, reply.Body) {
			return commitInfo{}, hub.Origin{}, ErrNoRepo
		}
		return commitInfo{}, hub.Origin{}, hub.Errorf(http.StatusNotImplemented, "upstream's info on %s does not name the commit of %s", v.repo, v.asked())
	}
	v.records.Infos.Put(records.RevisionKey{Repo: v.key, Revision: info.SHA}, records.Info{Body: reply.Body, Open: info.Open()})
	v.learn(info.SHA, reply.Origin)
	v.pass.Given(info.SHA, access.Info, reply.Origin)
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

// resolve finds the commit of the view's revision. It leaves it empty, without
// an error, if upstream has no route that tells.
func (v *view) resolve() error {
	if v.commit != "" {
		return nil
	}
	info, err := lookup(v, func() string { return "info\x00" + v.revision }, func(r reach) (commitInfo, error) {
		if commit := v.commitAt(r); commit != "" {
			return commitInfo{commit: commit}, nil
		}
		return commitInfo{}, v.recallAbsence(v.revision, access.Info, r)
	}, func(ctx context.Context, v *view) (commitInfo, hub.Origin, error) { return v.askInfo(ctx, false) })
	if v.commit = info.commit; lacksRoute(err) {
		return nil
	}
	return err
}
