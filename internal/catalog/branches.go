package catalog

import (
	"context"
	"encoding/json"
	"slices"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// refsReply lists branches and tags, as the job has bound them.
func (v *view) refsReply(q Query) (reply Reply, err error) {
	if !v.pass.Full() || q.RawQuery != "" {
		reply, err = v.asIs(q)
	} else {
		reply, err = v.branchList()
	}
	groups, ok := records.Decode[map[string][]map[string]any](reply.Body)
	if err != nil || v.req.Job == "" || !ok {
		return reply, err
	}
	for _, ref := range slices.Concat(groups["branches"], groups["tags"]) {
		named := *v
		named.revision, _ = ref["name"].(string)
		commit, _ := ref["targetCommit"].(string)
		if bound, ok := named.bound(); ok {
			ref["targetCommit"] = bound
		} else if named.revision == hub.DefaultRevision && hub.IsCommit(commit) {
			ref["targetCommit"] = named.claim(commit, v.isStale())
		}
	}
	reply.Body, err = json.Marshal(groups)
	return reply, err
}

// branchList is the plain answer of the refs route. It is a record, so that a
// prefetch can leave it for every process.
func (v *view) branchList() (Reply, error) {
	_, bound := v.boundTo(hub.DefaultRevision)
	return lookup(v, func() string { return "refs" }, func(r reach) (Reply, error) {
		accept := func(reply Reply) bool {
			return (r == lastKnown || bound || v.fresh(reply.Checked)) && (reply.Judged || isReply(hub.OpRefs, v.repo, reply.Body))
		}
		reply, ok := v.records.Branches.Get(v.key, accept)
		if !ok && r == lastKnown {
			reply, ok = v.records.Branches.Recover(v.key, accept)
		}
		if !ok {
			return Reply{}, errUnknown
		}
		v.req.Confirmed = reply.Checked
		return reply, nil
	}, askBranches)
}

func askBranches(ctx context.Context, v *view) (Reply, hub.Origin, error) {
	reply, origin, err := v.askAsIs(ctx, Query{Route: hub.Route{Op: hub.OpRefs}})
	if err == nil {
		v.records.Branches.Put(v.key, reply)
	}
	return reply, origin, err
}
