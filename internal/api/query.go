package api

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"

	"hfcache/internal/hub"
)

// Query is a read of the Hub's API that a commit's info and listing cannot answer,
// so that a prefetch has to repeat it. It names no revision, and so outlives the
// commit: "refs", "info?expand=downloads", "tree/FOLDER?expand=True".
type Query string

// OtherQuery stands for those that a list cannot hold.
const OtherQuery Query = "other"

// UsedQuery is a Query that a job has sent.
type UsedQuery struct {
	Ref
	Query Query `json:"query"`
}

// queryForm admits only parameters that the Hub documents, since a report shows them to others.
var queryForm = regexp.MustCompile(`^(refs|info|tree(/[\w%.~-]+)?)(\?((expand(\[\]|%5B%5D)?|blobs|securityStatus|recursive|limit|include_prs)=\w+(&|$))+)?$`)

// expanding finds the switch in a query string, a form or JSON.
var expanding = regexp.MustCompile(`(?i)\bexpand(=|"\s*:\s*)(true|1)\b`)

// QueryOf returns the Query of a request, or "" if a prefetch covers it anyway.
func QueryOf(route hub.Route, rawQuery string, body []byte) (q Query) {
	switch op := route.Op; {
	case op == hub.OpRefs:
		q = "refs"
	case op == hub.OpInfo && rawQuery != "":
		q = "info"
	case op == hub.OpTree && expanding.MatchString(rawQuery) && !strings.Contains(rawQuery, "cursor="): // Repeat follows the pages
		q = Query(strings.TrimSuffix("tree/"+hub.Escape(route.Path), "/"))
	case op == hub.OpPathsInfo && expanding.Match(body):
		return OtherQuery
	default:
		return ""
	}
	if rawQuery != "" {
		q += "?" + Query(rawQuery)
	}
	if q.Check() != nil {
		return OtherQuery
	}
	return q
}

// Check fails for what Repeat cannot send.
func (q Query) Check() error {
	route, _, _ := strings.Cut(string(q), "?")
	folder, err := url.PathUnescape(strings.TrimPrefix(route, "tree/"))
	if !queryForm.MatchString(string(q)) || err != nil || !hub.ValidPath(folder) {
		return fmt.Errorf("%q is not a query as --write-list writes them, such as refs, info?expand=tags or tree/FOLDER?expand=True", q)
	}
	return nil
}

// Repeat sends a checked query about a commit, so that the cache has the answer.
func (c *Client) Repeat(ctx context.Context, ref Ref, q Query) error {
	var paths []string
	if rest, ok := strings.CutPrefix(string(q), "tree"); ok {
		paths = []string{ref.Repo.APIPath("tree", ref.Commit) + rest}
	} else if rest, ok := strings.CutPrefix(string(q), "info"); ok {
		// The Hub's answer depends on how the revision is named.
		paths = []string{ref.Repo.APIPath("revision", ref.Commit) + rest, ref.Repo.APIPath("revision", ref.Revision) + rest}
		if ref.Revision == hub.DefaultRevision {
			paths = append(paths, ref.Repo.APIPath()+rest)
		}
	} else {
		paths = []string{ref.Repo.APIPath() + "/" + string(q)}
	}
	for _, path := range paths {
		if err := c.readPages(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

// nextPage finds the path in the Link header that a cache sends.
var nextPage = regexp.MustCompile(`(/api/(?:models|datasets|spaces|kernels)/[^>]+)>; rel="next"`)

func (c *Client) readPages(ctx context.Context, path string) error {
	for {
		resp, err := c.do(ctx, path, nil)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		next := nextPage.FindStringSubmatch(resp.Header.Get("Link"))
		if err != nil || next == nil || next[1] == path {
			return err
		}
		path = next[1]
	}
}
