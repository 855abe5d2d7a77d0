package catalog

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
)

var modelSeeds = flag.Int("model.seeds", 6, "histories for each kind of upstream in TestAccessFollowsTheRule")

// The test plays random histories against one repo, whose secret is its weights:
// the file, and its hash, which the Hub masks for those who may not read the file.
func TestAccessFollowsTheRule(t *testing.T) {
	t.Parallel()
	for kind, mirror := range map[string]hubtest.Mirror{
		"Hub": {}, "no auth-check": noAuthCheck, "plain mirror": hubtest.PlainMirror(),
	} {
		for seed := range uint64(*modelSeeds) {
			t.Run(fmt.Sprint(kind, ", seed ", seed), func(t *testing.T) {
				t.Parallel()
				h := &history{rig: newRig(t, mirror), random: rand.New(rand.NewPCG(seed, uint64(len(kind)))), isHub: kind == "Hub", yeses: map[asking][]time.Time{}, noes: map[string][]time.Time{}}
				h.create()
				for i := 0; i < 500 && !t.Failed() && !h.stalled; i++ {
					if h.random.IntN(3) == 0 {
						h.change()
					} else {
						h.read()
					}
				}
				if t.Failed() {
					t.Log(strings.Join(h.steps[max(0, len(h.steps)-40):], "\n"))
				}
			})
		}
	}
}

const anyone = "anyone"

var tokens = []string{"", alice, bob, "hf_invalid"}

// asking is a name of the repo, and a token or anyone.
type asking struct{ name, who string }

// incarnation is the repo between its creation and its deletion.
type incarnation struct {
	*hubtest.Repo
	secret, commit string
	names          []string
	visibility     hubtest.Visibility
	grants         map[string]bool
	shownTo        map[string]bool // whom upstream has ever allowed, when the cache asked
}

// reading is one way to get the secret.
type reading struct {
	name, revision, token, route string
}

type history struct {
	*rig
	random *rand.Rand
	isHub  bool
	steps  []string
	// stalled ends the history: the machine has been so slow that upstream may have seemed silent.
	stalled bool

	all   []*incarnation // the last is the present one
	fault string         // what stands in upstream's place, or ""

	yeses   map[asking][]time.Time // when upstream allowed it, since the last refusal
	noes    map[string][]time.Time // when a token asked without being allowed
	working map[reading]time.Time  // when each last succeeded, since the last change to the repo
}

// mayServe is the rule. The cache may give the secret to one whom upstream allowed
// less than the TTL ago and has not refused since. If upstream cannot be asked,
// that time is the grace, and a repo that was public stays so. A yes is about a
// name, but it opens no earlier repo of that name.
func (h *history) mayServe(r reading, of *incarnation, now time.Time) bool {
	limit := authTTL
	if h.fault != "" {
		limit = authGrace
	}
	recent := func(at time.Time) bool { return !at.After(now.Add(time.Minute)) && now.Sub(at) < limit }
	public := h.yeses[asking{r.name, anyone}]
	return (of == h.repo() || of.shownTo[r.token] || of.shownTo[anyone]) &&
		(slices.ContainsFunc(h.yeses[asking{r.name, r.token}], recent) || slices.ContainsFunc(public, recent) || h.fault != "" && len(public) > 0)
}

// mustServe is the other half: whom upstream allows is served, and in an outage so is what has worked before.
func (h *history) mustServe(r reading, now time.Time) bool {
	repo := h.repo()
	if h.fault == "" {
		// A no may be remembered as long as a yes.
		if slices.ContainsFunc(h.noes[r.token], func(at time.Time) bool { return now.Sub(at).Abs() < authTTL }) {
			return false
		}
		return h.allows(r.token) && r.token != "hf_invalid" && (r.revision == repo.commit || r.revision == "main" && len(h.all) == 1)
	}
	at, worked := h.working[r]
	plain := h.fault == "503" || h.fault == "429" // a bare refusal may be true, and so opens no private repo
	return worked && h.isHub && r.route != "snapshot" && plain && now.After(at) && now.Sub(at) < authGrace-authTTL
}

func (h *history) repo() *incarnation { return h.all[len(h.all)-1] }

func (h *history) allows(token string) bool {
	return h.repo().visibility == hubtest.Public || h.repo().grants[token]
}

func pick[T any](h *history, values ...T) T { return values[h.random.IntN(len(values))] }

func (h *history) did(step ...any) {
	h.steps = append(h.steps, strings.TrimSpace(fmt.Sprintln(step...)))
}

func (h *history) create() {
	weights := hubtest.Generated(uint64(len(h.all)), 10)
	repo := &incarnation{
		Repo: h.upstream.AddRepo(model.ID, hubtest.Files{"w.bin": weights, "README.md": hubtest.Text("open")}), secret: weights.SHA256(), names: []string{model.ID},
		visibility: pick(h, hubtest.Public, hubtest.Private, hubtest.Gated), grants: map[string]bool{}, shownTo: map[string]bool{},
	}
	repo.commit = repo.SetVisibility(repo.visibility).Head("main")
	h.upstream.AddToken(bob)
	h.upstream.AddToken(alice)
	h.all, h.working = append(h.all, repo), map[reading]time.Time{}
	h.did("create with visibility", repo.visibility)
}

func (h *history) change() {
	repo, token := h.repo(), pick(h, alice, bob)
	switch n := h.random.IntN(40); {
	case n < 10:
		d := pick(h, 2*refTTL, authTTL, authTTL, authTTL, time.Hour, authGrace, -8*time.Hour)
		h.step(d)
		h.did("the clock steps", d)
		return
	case n < 20 && h.fault != "":
		h.up()
		h.fault = ""
		h.did("upstream is back")
		return
	case n < 16:
		effects := hubtest.Foreign()
		h.fault = pick(h, "503", "429", pick(h, slices.Sorted(maps.Keys(effects))...))
		effects["503"], effects["429"] = hubtest.Status(503), hubtest.Status(429)
		h.upstream.Inject(hubtest.Match{}, effects[h.fault])
		h.did("upstream answers", h.fault)
		return
	case n < 23:
		h.restart()
		h.did("restart")
		return
	case n < 29:
		repo.Grant(token)
		repo.grants[token] = true
		h.did("grant", token)
	case n < 32:
		repo.Revoke(token)
		repo.grants[token] = false
		h.did("revoke", token)
	case n < 33:
		h.upstream.RevokeToken(token)
		repo.grants[token] = false
		repo.Revoke(token)
		h.did("delete the token", token)
	case n < 38:
		repo.visibility = pick(h, hubtest.Public, hubtest.Private, hubtest.Gated)
		repo.SetVisibility(repo.visibility)
		h.did("set visibility", repo.visibility)
	case n < 39:
		name := pick(h, model.ID, "org/renamed")
		repo.Rename(name)
		repo.names = append(repo.names, name)
		h.did("rename to", name)
	default:
		repo.Delete()
		h.create()
	}
	clear(h.working)
}

var routes = []string{"file", "file", "file", "README", "tree", "expanded tree", "blobs", "lfs", "xet", "snapshot"}

// ask returns text in which the secret is, if the caller gets it.
func (h *history) ask(r reading, of *incarnation) (string, error) {
	req, repo := h.request(r.token), hub.Repo{Kind: hub.Model, ID: r.name}
	reply := func(op hub.Op, rawQuery string) (string, error) {
		reply, err := h.API(req, query(op, repo, r.revision, rawQuery))
		return string(reply.Body), err
	}
	switch r.route {
	case "file":
		f, err := h.File(req, repo, r.revision, "w.bin", Announce)
		return f.ETag, err
	case "README":
		f, err := h.File(req, repo, r.revision, "README.md", Announce)
		if at, ok := h.Position(f); ok && err == nil {
			return fmt.Sprint(h.Neighbours(f, at, at+2)[1].ETag), nil
		}
		return "", err
	case "tree":
		return reply(hub.OpTree, "")
	case "expanded tree":
		return reply(hub.OpTree, "expand=true")
	case "blobs":
		return reply(hub.OpInfo, "blobs=true")
	case "lfs":
		objects, err := h.ConfirmLFS(req, repo, hub.LFSBatch{Objects: []hub.LFSObject{{OID: of.secret, Size: 10}}})
		if err != nil || objects[0].Error != nil {
			return "", err
		}
		f, err := h.LFSObject(req, repo, of.secret, 10)
		return f.ETag, err
	case "xet":
		f, err := h.FileByXetHash(req, repo, of.commit, of.secret)
		return f.ETag, err
	}
	return h.snapshot(req, api.SnapshotRequest{Repo: repo, Revision: r.revision})
}

func (h *history) read() {
	repo := h.repo()
	of := pick(h, repo, repo, repo, pick(h, h.all...))
	r := reading{name: pick(h, repo.names...), revision: pick(h, "main", of.commit), token: pick(h, tokens...), route: pick(h, routes...)}
	if r.route == "lfs" || r.route == "xet" {
		r.revision = of.commit
	}
	h.upstream.Reset()
	began := time.Now()
	text, err := h.ask(r, of)
	if h.stalled = time.Since(began) > 900*time.Millisecond; h.stalled {
		return
	}
	asked := h.upstream.Requests(hubtest.Match{})
	h.did(r, "->", err, asked)

	now := h.now()
	if len(asked) > 0 && h.fault == "" {
		h.heard(r, err, now)
	}
	served := false
	for _, each := range h.all {
		if strings.Contains(text, each.secret) {
			if served = true; !h.mayServe(r, each, now) {
				h.t.Errorf("%+v was served", r)
			}
		}
	}
	if !served && r.route != "README" && (h.isHub || r.route == "file") && h.mustServe(r, now) {
		h.t.Errorf("%+v was not served: %v", r, err)
	}
	if served && h.fault == "" && h.allows(r.token) && of == repo {
		h.working[r] = now
	}
}

// heard notes what upstream has told the cache during a read.
func (h *history) heard(r reading, err error, now time.Time) {
	repo := h.repo()
	for who, allowed := range map[string]bool{r.token: h.allows(r.token), anyone: repo.visibility == hubtest.Public} {
		if allowed {
			repo.shownTo[who] = true
			for _, name := range repo.names {
				h.yeses[asking{name, who}] = append(h.yeses[asking{name, who}], now)
			}
		}
	}
	if !h.allows(r.token) {
		h.noes[r.token] = append(h.noes[r.token], now)
	}
	if hub.IsRefusal(err) && !h.allows(r.token) {
		delete(h.yeses, asking{r.name, r.token})
		// A bad token is refused a public repo too, and a bare 403 may only be a missing route.
		if r.token == "" && hub.CodeOf(err) != "" || hub.CodeOf(err) == hub.CodeGatedRepo {
			delete(h.yeses, asking{r.name, anyone})
		}
	}
}
