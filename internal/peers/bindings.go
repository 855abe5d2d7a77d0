package peers

import (
	"context"
	"slices"
	"sync"
	"time"

	"hfcache/internal/hub"
)

// bindingCopies members keep each binding, so that it outlasts changes of the members.
const bindingCopies = 3

// SeenPath takes a Sighting, and answers whether the member's records show it.
const SeenPath = Prefix + "seen"

// Binding holds a job's branch or tag to a commit, for one owner. Without Commit it only asks.
type Binding struct {
	Job      string    `json:"job"`
	Repo     hub.Repo  `json:"repo,omitzero"`
	Revision string    `json:"revision"`
	Owner    string    `json:"owner,omitempty"`
	Commit   string    `json:"commit,omitempty"`
	Stale    bool      `json:"stale,omitempty"` // upstream could not confirm the commit
	Made     time.Time `json:"made,omitzero"`
	Started  time.Time `json:"started,omitzero"` // when the job's scope began
}

// Bind returns the binding that the fleet has for a job's revision, which is b if the
// job has not used it before. local does for this cache what BindPath does for the
// others: it stores a binding unless there is one, and returns the one that counts.
func (f *Fleet) Bind(ctx context.Context, b Binding, local func(Binding) Binding) Binding {
	at := func(addr string, b Binding) Binding {
		if f.IsSelf(addr) {
			return local(b)
		}
		if kept, err := call[Binding](ctx, f, addr, BindPath, b); err == nil && hub.IsCommit(kept.Commit) {
			return kept
		}
		return b
	}
	keepers := first(bindingCopies, f.rank("job "+b.Job))
	// All are asked first, since the one in charge may be newer than the binding.
	known := make([]Binding, len(keepers))
	var asking sync.WaitGroup
	for i, addr := range keepers {
		asking.Go(func() { known[i] = at(addr, Binding{Job: b.Job, Repo: b.Repo, Revision: b.Revision, Owner: b.Owner}) })
	}
	asking.Wait()
	if i := slices.IndexFunc(known, func(b Binding) bool { return b.Commit != "" }); i >= 0 {
		b = known[i]
	}
	for i, addr := range keepers {
		if b.Commit != "" && known[i].Commit == "" && !f.isDown(addr) {
			b = at(addr, b)
		}
	}
	return b
}

// Sighting says that a commit has been on a branch or tag.
type Sighting struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	Commit   string   `json:"commit"`
}

// AnyHasSeen reports whether the records of another member show a Sighting.
func (f *Fleet) AnyHasSeen(ctx context.Context, q Sighting) bool {
	return f.poll(slices.DeleteFunc(f.others(f.Members()), f.isDown), callTimeout, func(addr string) bool {
		seen, _ := call[bool](ctx, f, addr, SeenPath, q) // a member that fails shows nothing
		return seen
	})
}
