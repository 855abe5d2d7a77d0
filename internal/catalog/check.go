package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// anonymousPatience leaves time, within patience, to ask with the caller's token.
const anonymousPatience = patience * 8 / 10

// accessCheck asks upstream whether a repo is public, and if not, whether the
// caller may read it. Up to three requests tell.
type accessCheck struct {
	*view
	before records.Repo // what was known
	name   hub.Repo     // canonical
	exists bool
	origin hub.Origin // of the answer that decides

	anonymousErr error // of auth-check without a token
	callerErr    error // of auth-check with the caller's, or else of info
	info         repoInfo
	infoBody     []byte
}

// checkAccess records what it learns. Its only errors are outages.
func checkAccess(ctx context.Context, v *view) (verdict, hub.Origin, error) {
	a := accessCheck{view: v, name: v.canonical()}
	a.before, _ = v.records.Repos.Read(v.key)
	a.anonymousErr = a.askAnonymously(ctx)
	if deniesRepo(a.anonymousErr) && hub.CodeOf(a.anonymousErr) != codeNotServed {
		v.closeRepo()
	}
	if a.callerErr = a.anonymousErr; a.callerErr != nil && v.caller.Token != "" {
		_, a.callerErr = a.ask(ctx, v.caller, "auth-check")
	}
	if hub.IsOutage(a.callerErr) {
		return verdict{}, hub.Origin{}, a.callerErr
	}
	if needed := a.needsInfo(); needed || a.wantsInfo() {
		if err := a.askInfo(ctx); needed && hub.IsOutage(err) {
			return verdict{}, hub.Origin{}, err
		} else if err != nil && a.callerErr != nil {
			a.callerErr = err
		}
	}
	return a.conclude(), a.origin, nil
}

// needsInfo reports whether there is no verdict without the repo's info: if
// upstream lacks auth-check, or if someone new is let into a repo whose name may
// have been another's, and whose records must then go.
func (a *accessCheck) needsInfo() bool {
	if a.callerErr != nil {
		return !deniesRepo(a.callerErr)
	}
	return a.before.ID != "" && a.isNewcomer()
}

func (a *accessCheck) isNewcomer() bool {
	grant, _ := a.records.Grants.Read(a.grantKey())
	return !a.before.Public && (a.anonymousErr == nil || grant.Whole.IsZero())
}

// wantsInfo reports whether the info would tell more: if the repo is public,
// its identity, or a canonical name that a mirror does not redirect to.
func (a *accessCheck) wantsInfo() bool {
	policy := a.cfg.Policy
	return a.callerErr == nil && (a.anonymousErr != nil && (!deniesRepo(a.anonymousErr) || a.isNewcomer()) ||
		policy.restricts() || !policy.Lend.Empty())
}

func (a *accessCheck) ask(ctx context.Context, caller hub.Caller, parts ...string) (*hub.Reply, error) {
	reply, err := a.hub.Ask(ctx, caller, hub.Query{Target: a.repo.APIPath(parts...)})
	if e, ok := errors.AsType[*hub.Error](err); ok && e.Code == hub.CodeGatedRepo {
		a.exists, a.name = true, cmp.Or(e.Origin.Renamed, a.name)
	}
	if err != nil {
		return nil, err
	}
	// A mirror may answer any route that it lacks with its home page.
	if bytes.HasPrefix(bytes.TrimSpace(reply.Body), []byte("<")) {
		return nil, hub.Errorf(http.StatusNotFound, "upstream has no such route")
	}
	a.exists, a.origin, a.name = true, cmp.Or(a.origin, reply.Origin), cmp.Or(reply.Renamed, a.repo)
	return reply, nil
}

// askAnonymously asks whether anyone may read the repo. A caller with a token
// has another way in, and is held up neither by the quota that anonymous callers
// share nor by a cache that is waiting for the Hub.
func (a *accessCheck) askAnonymously(ctx context.Context) error {
	caller := a.caller
	if caller.Token != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, anonymousPatience)
		defer cancel()
	}
	caller.Token = ""
	_, err := a.ask(ctx, caller, "auth-check")
	return err
}

func (a *accessCheck) askInfo(ctx context.Context) error {
	reply, err := a.ask(ctx, a.caller)
	if err != nil {
		return err
	}
	a.info, a.infoBody = parseInfo(reply.Body), reply.Body
	if named, err := hub.ParseRepo(string(a.repo.Kind) + "/" + a.info.ID); err == nil {
		a.name = named
	}
	return nil
}

func (a *accessCheck) conclude() verdict {
	// A mirror that wants a token for everything has open repos, but no public ones.
	public := a.anonymousErr == nil || a.info.open() && !deniesRepo(a.anonymousErr) && hub.StatusOf(a.anonymousErr) != http.StatusUnauthorized
	allowed := a.callerErr == nil || a.info.open() && hub.CodeOf(a.anonymousErr) != hub.CodeGatedRepo
	if !public && a.infoBody != nil {
		a.closeRepo()
	}
	a.recordRepo(public)
	if public {
		return verdict{whole: true}
	}
	if allowed && a.inGrace(a.origin.Admitted) {
		a.changeGrant(func(g *records.Grant) { g.Whole, g.RepoID = a.origin.Admitted, cmp.Or(a.info.Identity, g.RepoID) })
		return verdict{whole: true}
	}
	result := verdict{at: time.Now()}
	if deniesRepo(a.callerErr) {
		result.refusal = a.callerErr
	}
	// The README of a gated repo stays granted to those who never had the rest.
	if result.refusal != nil && hub.CodeOf(result.refusal) != codeNotServed {
		if grant, _ := a.grant(lastKnown, anyGrant); !grant.Whole.IsZero() || hub.CodeOf(result.refusal) != hub.CodeGatedRepo {
			a.endGrant()
		}
	}
	a.verdicts.Put(a.grantKey(), result, verdictWeight+len(a.caller.Token))
	return result
}

// recordRepo leaves the records alone unless upstream has shown that it knows the repo.
func (a *accessCheck) recordRepo(public bool) {
	if !a.exists {
		return
	}
	record := records.Repo{Repo: a.name, ID: cmp.Or(a.info.Identity, a.before.ID), Public: public, Checked: cmp.Or(a.origin.Admitted, time.Now())}
	// With only the caller's own check answered, it is as public as it was.
	if hub.IsOutage(a.anonymousErr) && a.callerErr == nil && a.infoBody == nil && a.before.Public {
		record = a.before
	}
	for _, key := range slices.Compact([]hub.Repo{a.key, a.name.Key()}) {
		if old, _ := a.records.Repos.Read(key); old.ID != "" && a.info.Identity != "" && old.ID != a.info.Identity {
			a.log.Info("a repo's name has gone to a new repo, so the old one's records are dropped", "repo", key)
			if err := a.store.DeleteRecords(records.RepoFolder(key)); err != nil {
				a.log.Error("cannot delete a repo's records", "err", err)
			}
			a.records.ForgetNames()
		} else if a.info.Identity == "" && key != a.key {
			record.ID = old.ID
		}
		a.records.Repos.Put(key, record)
	}
	if hub.IsCommit(a.info.SHA) {
		a.records.Infos.Put(records.RevisionKey{Repo: a.key, Revision: a.info.SHA}, records.Info{Body: a.infoBody, Open: a.info.open()})
	}
}

// repoInfo is what we read of a repo's info.
type repoInfo struct {
	ID       string          `json:"id"`
	Identity string          `json:"_id"`
	SHA      string          `json:"sha"`
	Private  json.RawMessage `json:"private"`
	Gated    json.RawMessage `json:"gated"`
	Siblings []struct {
		Name string `json:"rfilename"`
	} `json:"siblings"`
}

func parseInfo(body []byte) repoInfo {
	info, ok := records.Decode[repoInfo](body)
	if !ok {
		return repoInfo{}
	}
	return info
}

func (i repoInfo) open() bool { return string(i.Private) == "false" && string(i.Gated) == "false" }
