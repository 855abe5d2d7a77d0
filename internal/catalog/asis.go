package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// target is the query's path, by commit where that is known.
func (v *view) target(q Query) string {
	switch {
	case q.Op == hub.OpRefs:
		return v.repo.APIPath("refs")
	case q.Op == hub.OpPathsInfo:
		return v.repo.APIPath("paths-info", v.asked())
	case q.Op == hub.OpTree && q.Path != "":
		return v.repo.APIPath("tree", v.asked(), q.Path)
	case q.Op == hub.OpTree:
		return v.repo.APIPath("tree", v.asked())
	case q.Revision == "" && !v.fixed:
		return v.repo.APIPath()
	case !v.fixed:
		return v.repo.APIPath("revision", v.revision) // its counts and tags change without a commit
	}
	return v.repo.APIPath("revision", v.commit)
}

// question identifies a query in the index, whatever the spelling of its repo.
func (v *view) question(q Query) (name string, byCommit bool) {
	target := strings.TrimPrefix(v.target(q), v.repo.APIPath())
	return target + "?" + q.RawQuery + "\x00" + q.ContentType + "\x00" + string(q.Body), v.commit != "" && strings.Contains(target, v.commit)
}

// asIs asks upstream the very question, and caches the reply in the index.
func (v *view) asIs(q Query) (Reply, error) {
	name, _ := v.question(q)
	reply, err := lookup(v, func() string { return records.Hashed(name) },
		func(r reach) (Reply, error) { return v.recallAsIs(q, r) },
		func(ctx context.Context, v *view) (Reply, hub.Origin, error) {
			reply, origin, err := v.askAsIs(ctx, q)
			if err != nil {
				v.noteAbsence(v.asked(), name, err)
				return reply, origin, err
			}
			v.pass.GivenReply()
			header, _ := json.Marshal(Reply{Next: reply.Next, Checked: reply.Checked, Judged: true}) // plain data
			v.cfg.Index.Put(v.indexKey(current, "200", name), slices.Concat(header, []byte("\n"), reply.Body), indexTTL)
			return reply, origin, nil
		})
	if err == nil {
		reply.Body = v.hideXet(q, reply.Body)
	}
	return reply, err
}

func (v *view) askAsIs(ctx context.Context, q Query) (Reply, hub.Origin, error) {
	target := v.target(q)
	answer, err := v.hub.Ask(ctx, v.pass.Caller, hub.Query{Target: strings.TrimSuffix(target+"?"+q.RawQuery, "?"), Body: q.Body, ContentType: q.ContentType})
	if err != nil {
		if !lacksRoute(err) {
			v.failed(err)
		}
		return Reply{}, hub.Origin{}, err
	}
	reply := Reply{Body: answer.Body, Checked: answer.Confirmed, Judged: true}
	if !v.pass.Full() && answer.Admitted.Before(reply.Checked) {
		reply.Checked = answer.Admitted
	}
	if answer.Next != "" {
		reply.Next = target + "?" + answer.Next
	}
	return reply, answer.Origin, nil
}

func (v *view) recallAsIs(q Query, r reach) (Reply, error) {
	name, byCommit := v.question(q)
	data, _ := v.cfg.Index.Get(v.indexKey(r, "200", name))
	header, body, _ := bytes.Cut(data, []byte("\n"))
	if reply, ok := records.Decode[Reply](header); ok && v.usable(reply.Checked, byCommit, r) && (reply.Judged || isReply(q.Op, v.repo, body)) {
		if reply.Body = body; !byCommit {
			v.req.Confirmed = reply.Checked
		}
		return reply, nil
	}
	return Reply{}, v.recallAbsence(v.asked(), name, r)
}

// isReply tells the replies that an earlier release has kept from the pages among
// them. An empty list may be either.
func isReply(op hub.Op, repo hub.Repo, body []byte) bool {
	return hub.IsReply(hub.Route{Op: op, Repo: repo}, body) && string(bytes.TrimSpace(body)) != "[]"
}

// hideXet drops from upstream's own reply the Xet hashes that may not be shown.
func (v *view) hideXet(q Query, body []byte) []byte {
	if !bytes.Contains(body, []byte(`"xetHash"`)) {
		return body
	}
	objects, ok := records.Decode[[]map[string]json.RawMessage](body)
	entries, _ := records.Decode[[]records.Entry](body)
	if !ok || len(entries) != len(objects) {
		return body
	}
	for i, e := range entries {
		if !v.pass.Full() || unusable(e) || !q.Xet(v.fileOf(v.commit, e)) {
			delete(objects[i], "xetHash")
		}
	}
	body, _ = json.Marshal(objects) // it has just been decoded
	return body
}
