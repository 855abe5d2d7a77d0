package catalog

import (
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

func TestADownloadKeepsItsCommitWhileTheBranchMoves(t *testing.T) {
	const python, curl = "unknown/None; hf_hub/0.36.2; python/3.12", "curl/8"
	type download struct {
		agent       string
		first, next Step
		pause       time.Duration
		broke, told bool
	}
	for d, keeps := range map[download]bool{
		{agent: curl, first: Announce, next: Begin}:                                 true,
		{agent: curl, first: Announce, next: Begin, pause: time.Hour}:               false,
		{agent: curl, first: Begin, next: Continue, pause: time.Hour}:               false,
		{agent: curl, first: Begin, next: Continue, pause: time.Hour, broke: true}:  true,
		{agent: python, first: Announce, next: Begin, pause: time.Hour}:             true,
		{agent: python, first: Begin, next: Continue, pause: time.Hour}:             true,
		{agent: python, first: Begin, next: Continue, pause: time.Hour, told: true}: false,
		{agent: python, first: Begin, next: Begin}:                                  false,
		{agent: python, first: Announce, next: Announce}:                            false,
		{agent: python, first: Announce, next: Begin, pause: lateFor + time.Minute}: false,
	} {
		r := newRig(t, hubtest.Mirror{})
		repo := r.upstream.AddRepo(model.ID, smallModel())
		old := repo.Head("main")
		request := func(conn uint64, after time.Duration) *Request {
			req := r.request("")
			req.Conn, req.Caller.UserAgent, req.Start = conn, d.agent, req.Start.Add(after)
			return req
		}
		f := must(r.File(request(1, 0), model, "main", "config.json", d.first))
		if d.broke {
			r.Promise(request(1, 0), "main", f)
		}
		moved := repo.Commit("main", nil)
		r.step(time.Hour)
		if d.told {
			req := request(2, time.Minute)
			req.Commit = moved
			r.Told(req, model, "main")
		}
		if got := must(r.File(request(2, d.pause), model, "main", "config.json", d.next)).Commit; (got == old) != keeps {
			t.Errorf("%+v: the commit is kept: %v", d, got == old)
		}
	}
}

func TestEachOfManyConnectionsKeepsItsOwnCommit(t *testing.T) {
	r, repo := setup(t, hubtest.Mirror{}, hubtest.Public)
	step := func(conn uint64, step Step) string {
		req := r.request("")
		req.Conn = conn
		return must(r.File(req, model, "main", "config.json", step)).Commit
	}
	announced := map[uint64]string{}
	for conn := range uint64(200) {
		if conn == 100 {
			repo.Commit("main", nil)
			r.step(time.Hour)
		}
		announced[conn] = step(conn, Announce)
	}
	for conn, want := range announced {
		if got := step(conn, Begin); got != want || announced[0] == announced[199] {
			t.Fatalf("connection %d was told %s, and gets %s", conn, want, got)
		}
	}
}
