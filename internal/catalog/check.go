package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/hub"
)

// anonymousPatience leaves time, within patience, to ask with the caller's token.
const anonymousPatience = patience * 8 / 10

// checkAccess asks upstream whether the repo is public, and if not, whether the
// caller may read it. Its only errors are outages.
func checkAccess(ctx context.Context, v *view) (verdict, hub.Origin, error) {
	check := accessCheck{view: v, name: v.canonical()}

	err := check.anonymous(ctx)
	public, askInfo := err == nil, err != nil && !deniesRepo(err)
	anonymousFailed := hub.IsOutage(err)
	if deniesRepo(err) {
		v.closeRepo(err)
	}
	if !public && v.caller.Token != "" {
		_, err = check.ask(ctx, v.caller, "auth-check")
		askInfo = askInfo || err != nil
	}
	if hub.IsOutage(err) {
		return verdict{}, hub.Origin{}, err
	}
	origin := check.origin
	if !deniesRepo(err) && (askInfo || v.cfg.Policy.restricts() || !v.cfg.Policy.Lend.Empty()) {
		open, infoErr := check.info(ctx)
		if hub.IsOutage(infoErr) && err != nil {
			return verdict{}, hub.Origin{}, infoErr
		}
		if err != nil {
			origin = check.origin
		}
		if infoErr != nil && err != nil {
			err = infoErr
		}
		public = public || open && askInfo
		check.unsure = anonymousFailed && infoErr != nil
	}
	return check.conclude(public, err, origin), origin, nil
}

// accessCheck gathers what the requests of one check reveal.
type accessCheck struct {
	*view
	name   hub.Repo
	origin hub.Origin
	exists bool
	unsure bool // whether it is public
}

func (a *accessCheck) ask(ctx context.Context, caller hub.Caller, parts ...string) (*hub.Reply, error) {
	reply, err := a.hub.Ask(ctx, caller, hub.Query{Target: a.repo.APIPath(parts...)})
	if err != nil {
		a.exists = a.exists || hub.CodeOf(err) == hub.CodeGatedRepo
		return nil, err
	}
	// A mirror may answer any route that it lacks with its home page.
	if body := strings.TrimSpace(string(reply.Body)); strings.HasPrefix(body, "<") {
		return nil, hub.Errorf(http.StatusNotFound, "upstream has no such route")
	}
	a.exists, a.origin, a.name = true, reply.Origin, cmp.Or(reply.Renamed, a.repo)
	return reply, nil
}

// anonymous asks whether anyone may read the repo. A caller with a token has
// another way in, and is held up neither by the quota that anonymous callers
// share nor by a cache that is waiting for the Hub.
func (a *accessCheck) anonymous(ctx context.Context) error {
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

// info reports whether the repo's info calls it neither private nor gated.
func (a *accessCheck) info(ctx context.Context) (open bool, err error) {
	reply, err := a.ask(ctx, a.caller)
	if err != nil {
		return false, err
	}
	info := parseInfo(reply.Body)
	if named, err := hub.ParseRepo(string(a.repo.Kind) + "/" + info.ID); err == nil {
		a.name = named
	}
	if hub.IsCommit(info.SHA) {
		a.infos.put(revisionKey{a.key, info.SHA}, infoRecord{Body: reply.Body, Open: info.open()})
	}
	return info.open(), nil
}

// conclude records the result. err is nil if auth-check allowed the caller.
func (a *accessCheck) conclude(public bool, err error, origin hub.Origin) verdict {
	now := time.Now()
	if _, known := a.repos.reread(a.key); known && !a.unsure || !known && a.exists {
		a.repos.put(a.key, repoRecord{Repo: a.name, Public: public, Checked: cmp.Or(origin.Admitted, now)})
	}
	if public {
		return verdict{whole: true}
	}
	grant, granted := a.grants.reread(a.grantKey())
	if err == nil && a.inGrace(origin.Admitted) {
		a.grants.put(a.grantKey(), grantRecord{Whole: origin.Admitted, Epoch: cmp.Or(grant.Epoch, rand.Text())})
		return verdict{whole: true}
	}
	result := verdict{at: now}
	if deniesRepo(err) {
		result.refusal = err
	}
	// The README of a gated repo stays granted to those who never had the rest.
	if granted && !grant.Whole.IsZero() || result.refusal != nil && hub.CodeOf(err) != hub.CodeGatedRepo {
		a.grants.delete(a.grantKey())
	}
	if result.refusal != nil && a.exists && a.caller.Token != "" {
		a.grants.unshare(a.grantKey())
	}
	a.verdicts.Put(a.grantKey(), result, entryWeight+len(a.caller.Token))
	return result
}

// repoInfo is what we read of a repo's info.
type repoInfo struct {
	ID       string          `json:"id"`
	SHA      string          `json:"sha"`
	Private  json.RawMessage `json:"private"`
	Gated    json.RawMessage `json:"gated"`
	Siblings []struct {
		Name string `json:"rfilename"`
	} `json:"siblings"`
}

func parseInfo(body []byte) repoInfo {
	info, ok := decode[repoInfo](body)
	if !ok {
		return repoInfo{}
	}
	return info
}

func (i repoInfo) open() bool { return string(i.Private) == "false" && string(i.Gated) == "false" }
