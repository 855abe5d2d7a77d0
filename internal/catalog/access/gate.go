// Package access is the one gate between a caller and what is cached of a repo.
// Access is upstream's decision, which the gate remembers for a while:
//
//   - A caller has full access to a repo that upstream has called public, or has
//     opened to that caller's token. Otherwise the caller has just the files and
//     replies that upstream has given to that very token.
//   - A decision holds for TTL. While upstream cannot be asked, a token's holds for
//     Grace, and a repo stays public.
//   - A refusal ends all that the token had, at once and under every name of the repo.
//   - An answer that may not be upstream's own changes nothing.
package access

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/lru"
)

const (
	// limitedBytes of verdicts stay in memory, each with verdictWeight beside its token.
	limitedBytes, verdictWeight = 2 << 20, 300
	// maxPause is the longest time between two checks in an outage. It can be long,
	// since each question that goes upstream meanwhile checks access too.
	maxPause = 30 * time.Second
)

// Config configures a Gate. All fields are required.
type Config struct {
	Hub     *hub.Client
	Records *records.Tables
	Lookups *lookups.Group
	Clock   *lookups.Clock
	Policy  Policy
	TTL     time.Duration
	Grace   time.Duration
	// DeleteRecords removes a folder of records.
	DeleteRecords func(folder string) error
	// GotInfo is given the repo info that a check has fetched. The revision may be "".
	GotInfo func(key hub.Repo, revision string, reply *hub.Reply)
	Log     *slog.Logger
}

// Gate is safe for concurrent use.
type Gate struct {
	cfg     Config
	records *records.Tables

	identities *lru.Map[hub.Repo, string]          // the ID that each name had when its records were read
	limited    *lru.Map[records.GrantKey, verdict] // that fall short of full access
	grantMu    sync.Mutex                          // orders changes to grants
}

// New returns a Gate.
func New(cfg Config) *Gate {
	return &Gate{
		cfg: cfg, records: cfg.Records,
		identities: lru.New[hub.Repo, string](16384), limited: lru.New[records.GrantKey, verdict](limitedBytes),
	}
}

// Request asks for a Pass.
type Request struct {
	Ctx    context.Context
	Repo   hub.Repo // as the caller spells it
	Caller hub.Caller
	// Arrived is when the client's request came, by the system's clock. A check that has
	// failed since then is not repeated, unless there is no answer without it.
	Arrived time.Time
	Options
}

// Options say how thoroughly to check.
type Options struct {
	Patience lookups.Patience
	// Recheck ignores an earlier no.
	Recheck bool
	// Wait waits for a slow check if no earlier one can stand in for it.
	Wait bool
	// Revision, if set, is one whose repo info the caller needs next. The check
	// then starts with that, and for a public repo needs nothing else.
	Revision string
}

// verdict is what upstream has said about a caller and a repo.
type verdict struct {
	full, public bool
	refusal      error // if upstream said no to the repo; a mirror may be unable to say
	doubt        error // if the answer may not have been upstream's
	at           time.Time
}

// Admit applies the policy, picks the token and finds out what it may read. It
// fails only if the policy refuses the repo, or cannot be applied in an outage.
func (g *Gate) Admit(r Request) (Pass, error) {
	policy := g.cfg.Policy
	if err := policy.Screen(r.Repo); err != nil {
		return Pass{}, err
	}
	p := g.newPass(r.Repo, r.Caller)
	if lent, err := p.lend(r); err != nil {
		return Pass{}, err
	} else if !lent {
		p.decide(r, r.Wait || policy.Restricts())
	}
	// A check need not be waited for: the question that follows goes upstream
	// with the caller's token, which checks access just as well. But the policy
	// needs the repo's name, and an unknown one may be an alias of anything.
	if p.pending != nil && (r.Wait || policy.Restricts() && !p.known()) {
		p.failure = p.waitForCheck(r.Ctx)
		if p.failure != nil && policy.Restricts() && !p.known() {
			return Pass{}, p.failure
		}
	}
	if hub.CodeOf(p.refusal) == hub.CodeNotServed {
		return Pass{}, p.refusal
	}
	if !policy.Restricts() {
		return p, nil
	}
	if err := policy.Permit(p.Canonical()); err != nil {
		return Pass{}, err
	}
	return p, nil
}

func (g *Gate) newPass(repo hub.Repo, caller hub.Caller) Pass {
	return Pass{gate: g, Caller: caller, repo: repo, key: repo.Key(), start: g.cfg.Clock.Now()}
}

// lend switches to the lent token if upstream has said that the repo is one of
// the lent ones, and has not refused that token.
func (p *Pass) lend(r Request) (lent bool, err error) {
	patterns := p.gate.cfg.Policy.Lend
	// A peer lends its own token. It would take a lent repo for a public one.
	if patterns.Empty() || p.Caller.Member || !matches(patterns, p.repo) && !matches(patterns, p.Canonical()) {
		return false, nil
	}
	borrower := *p
	borrower.Caller.Token = p.gate.cfg.Policy.LendToken
	borrower.decide(r, true)
	if borrower.pending != nil {
		p.decide(r, true) // the caller's own token may do meanwhile
		if p.full {
			return false, nil
		}
		if err := borrower.waitForCheck(r.Ctx); err != nil {
			return false, err // going on would bring a 401 that the Hub does not mean
		}
	}
	lent = borrower.refusal == nil && p.known() && matches(patterns, p.Canonical())
	if lent {
		*p = borrower
	}
	return lent, nil
}

// decide sets the verdict, or leaves the check pending if upstream is down or slow.
// again repeats a check that has failed earlier in the client's request.
func (p *Pass) decide(r Request, again bool) {
	g := p.gate
	if p.recall(lookups.Current) {
		return
	}
	if earlier, ok := g.limited.Get(p.grantKey()); ok && !r.Recheck && p.fresh(earlier.at) {
		p.verdict = earlier
		return
	}
	c := check{Pass: *p, revision: r.Revision}
	start := lookups.Start{Question: lookups.Question{Repo: p.key, Token: p.Caller.Token, Name: "access"}, Since: p.start, MaxPause: maxPause, Ask: c.run}
	if !again {
		start.FailedSince = g.cfg.Clock.Now().Add(-time.Since(r.Arrived))
	}
	p.verdict, p.pending = verdict{}, g.cfg.Lookups.Start(start)
	patience := r.Patience
	if p.Silent {
		patience.Silence = 0 // the lent token's check has just used it up
	}
	p.Silent = !p.pending.Await(r.Ctx, patience)
	if !p.Silent && p.waitForCheck(r.Ctx) == nil && p.doubt == nil {
		return
	}
	if r.Ctx.Err() != nil {
		return // the client has left, which is no outage
	}
	// A refusal that may not be upstream's own could still be true, so then only a public repo
	// falls back on the last known verdict.
	if old := *p; old.recall(lookups.LastKnown) && (p.doubt == nil || old.public) {
		*p = old
		p.pending, p.Stale = nil, true
	}
}

// waitForCheck takes over the pending check's verdict. It fails if upstream is down.
func (p *Pass) waitForCheck(ctx context.Context) error {
	l := p.pending
	if err := l.Wait(ctx); err != nil {
		return err
	}
	if l.Err != nil {
		return l.Err
	}
	p.verdict, p.pending, p.Silent = l.Value.(verdict), nil, false
	p.Asked, p.Stale, p.Admitted = true, l.Origin.Stale, l.Origin.Admitted
	if record, ok := p.gate.records.Repos.Get(p.key, nil); ok {
		p.noteIdentity(record.ID)
	}
	return nil
}

// recall gives the pass full access if the records do.
func (p *Pass) recall(r lookups.Reach) bool {
	repos := p.gate.records.Repos
	read := func(key hub.Repo) (records.Repo, bool) {
		if r == lookups.LastKnown {
			return repos.Recover(key, nil)
		}
		return repos.Get(key, func(record records.Repo) bool { return p.fresh(record.Checked) })
	}
	repo, ok := read(p.key)
	if ok && !repo.Repo.Is(p.key) {
		former := repo
		repo, ok = read(former.Repo.Key())
		ok = ok && !former.IsOther(repo)
	}
	if !ok {
		return false
	}
	at, id := repo.Checked, repo.ID
	if !repo.Public {
		grant, ok := p.grant(r, func(g records.Grant) bool { return p.holds(g.Full, r) })
		if !ok {
			return false
		}
		at, id = grant.Full, cmp.Or(grant.RepoID, id)
	}
	p.noteIdentity(id)
	p.verdict, p.Admitted = verdict{full: true, public: repo.Public}, at
	return true
}

// noteIdentity forgets what is in memory when a name has gone to another repo.
// Whichever process found that out has removed the records on the disk.
func (p *Pass) noteIdentity(id string) {
	p.identity = id
	if id == "" {
		return
	}
	if seen, ok := p.gate.identities.Get(p.key); ok && seen == id {
		return
	} else if ok {
		p.gate.records.ForgetNames()
	}
	p.gate.identities.Put(p.key, id, 1)
}

// deniesRepo tells the Hub's refusal from that of a mirror that lacks the route.
func deniesRepo(err error) bool {
	return hub.IsRefusal(err) && (hub.CodeOf(err) != "" || hub.StatusOf(err) == http.StatusUnauthorized)
}

// DownloadRefused ends what a caller was granted, if err is upstream's refusal of the repo.
func (g *Gate) DownloadRefused(repo hub.Repo, caller hub.Caller, err error) {
	if p := g.newPass(repo, caller); deniesRepo(err) {
		p.Refused(err)
	}
}

// Visible reports whether a caller may be shown a repo's name and files: if it
// is known to be public, or to be open to that caller. It does not ask upstream.
func (g *Gate) Visible(token string, repo hub.Repo) bool {
	record, ok := g.records.AccessOf(repo)
	if !ok || record.Public {
		return ok
	}
	grant, _ := g.records.Grants.Read(records.GrantKey{Repo: record.Repo.Key(), Token: token})
	p := g.newPass(repo, hub.Caller{Token: token})
	return p.holds(grant.Full, lookups.LastKnown)
}

// Given reports whether a token has been given one item of a commit, and has not been
// refused the repo, whose README a gated repo shows all the same. It does not ask upstream.
func (g *Gate) Given(token string, repo hub.Repo, commit, item string) bool {
	p := g.newPass(repo, hub.Caller{Token: token})
	earlier, _ := g.limited.Get(p.grantKey())
	return token != "" && earlier.refusal == nil && p.May(commit, item, lookups.LastKnown)
}

// Known reports whether upstream has shown that a repo exists.
func (g *Gate) Known(repo hub.Repo) bool {
	_, ok := g.records.Repos.Read(repo.Key())
	return ok
}
