package api

import (
	"context"
	"net/http"

	"hfcache/internal/hub"
)

// Ping sends an empty plan. That shows whether the cache answers, and counts as a use of the client's scope.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.Plan(ctx, PlanRequest{DryRun: true})
	return err
}

// CopiesPrefix and the name of a volume make the route of DownloadsTo.
const CopiesPrefix = "/-/copies/"

// DownloadsTo tells the cache which volume the client's job downloads to, by its
// dir.DomainOf. A cache on the same volume then leaves room for the job's files.
func (c *Client) DownloadsTo(ctx context.Context, volume string) error {
	_, err := call[struct{}](ctx, c, CopiesPrefix+volume, struct{}{})
	return err
}

// ViewPath, under ViewPrefix, answers 409 if the cache lacks the view, and 403 if it cannot link into the job's home.
const ViewPath = "/-/view"

// CheckView returns nil if the cache can link into the client's view.
func (c *Client) CheckView(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, ViewPath, nil)
	return err
}

// AskAsJob sends the HEAD of a file that a job's client would, and so has it linked.
func (c *Client) AskAsJob(ctx context.Context, repo hub.Repo, commit, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, c.endpoint+repo.FilePath(commit, path), nil)
	if err != nil {
		return err
	}
	if token := c.token(); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
