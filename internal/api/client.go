package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"hfcache/internal/hub"
	"hfcache/internal/stall"
)

// ErrNotCache means that an endpoint answers, but is not an hfcache.
var ErrNotCache = errors.New("the endpoint is not an hfcache")

const (
	dialTimeout = 5 * time.Second
	// downloadSilence is how long a download may make no progress.
	downloadSilence = 2 * time.Minute
	// warmSilence is how long a warm stream may be silent. The server sends a
	// line every second.
	warmSilence  = time.Minute
	maxErrorBody = 64 << 10
)

// Client calls one hfcache as one caller. It does not retry. Refusals come
// back as *Error.
type Client struct {
	endpoint string
	member   string // see AtMember
	token    func() string
	http     *http.Client
}

// NewClient returns a client of endpoint, which may include a job scope.
func NewClient(endpoint, token string) *Client {
	return &Client{
		endpoint: strings.TrimRight(endpoint, "/"),
		token:    func() string { return token },
		http: &http.Client{
			Transport: &http.Transport{
				Proxy:               http.ProxyFromEnvironment,
				DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
				TLSHandshakeTimeout: dialTimeout,
				DisableCompression:  true,
				MaxIdleConnsPerHost: 16,
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Endpoint is the value of HF_ENDPOINT that reaches what this client reaches.
// It may hold a run's key, which is a secret, so messages use Root.
func (c *Client) Endpoint() string { return c.endpoint }

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Info identifies the endpoint. It returns ErrNotCache for any other server.
func (c *Client) Info(ctx context.Context) (Info, error) {
	info, err := call[Info](ctx, c, InfoPath, nil)
	if _, unreachable := errors.AsType[net.Error](err); unreachable {
		return info, err
	}
	// A gateway's error may stand in front of a dead hfcache.
	if e, ok := errors.AsType[*Error](err); ok && e.Status >= http.StatusBadGateway {
		return info, err
	}
	if info.Service != Service {
		return info, ErrNotCache
	}
	return info, nil
}

// Ready returns nil when the cache takes requests.
func (c *Client) Ready(ctx context.Context) error {
	resp, err := c.do(ctx, "/readyz", nil)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Snapshot resolves and lists a revision. It fails unless the caller may read its files.
func (c *Client) Snapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error) {
	return call[Snapshot](ctx, c, SnapshotPath, req)
}

// Plan checks that selections fit, and keeps them.
func (c *Client) Plan(ctx context.Context, req PlanRequest) (Plan, error) {
	return call[Plan](ctx, c, PlanPath, req)
}

// Release ends the keep that a plan made with an id.
func (c *Client) Release(ctx context.Context, keepID string) error {
	_, err := call[struct{}](ctx, c, ReleasePath, ReleaseRequest{KeepID: keepID})
	return err
}

// Report fetches the report of the client's job scope.
func (c *Client) Report(ctx context.Context) (Report, error) {
	return call[Report](ctx, c, ReportPath, nil)
}

// Flush waits for the cache's uploads to its bucket, if it has one. It fails if
// any has failed after since, which is sent as an age, because clocks differ.
func (c *Client) Flush(ctx context.Context, since time.Time) error {
	_, err := call[struct{}](ctx, c, fmt.Sprintf("%s?seconds=%.3f", FlushPath, time.Since(since).Seconds()), struct{}{})
	return err
}

// Warm has the server cache a selection, many files at a time, and passes on
// each event that has a path. A nil result means that every file got its Done
// event, which may still hold an error.
func (c *Client) Warm(ctx context.Context, sel Selection, event func(WarmEvent)) error {
	ctx, timer := stall.Start(ctx, warmSilence)
	defer timer.Stop()
	resp, err := c.do(ctx, WarmPath, sel)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	lines := json.NewDecoder(resp.Body)
	for left := len(sel.Files) + len(sel.Headers); left > 0; {
		var e WarmEvent
		if err := lines.Decode(&e); err != nil {
			return fmt.Errorf("%s broke off with %d files to go: %w", c.Root(), left, timer.Explain(err))
		}
		timer.Restart()
		if e.Done {
			left--
		}
		if e.Path != "" {
			event(e)
		}
	}
	return nil
}

// Open downloads a file as any Hub client would. The caller closes it.
func (c *Client) Open(ctx context.Context, repo hub.Repo, commit, path string) (io.ReadCloser, error) {
	ctx, timer := stall.Start(ctx, downloadSilence)
	resp, err := c.do(ctx, repo.FilePath(commit, path), nil)
	if err != nil {
		timer.Stop()
		return nil, err
	}
	return timer.Receiving(resp.Body), nil
}

func call[T any](ctx context.Context, c *Client, path string, body any) (T, error) {
	var result T
	resp, err := c.do(ctx, path, body)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&result); err != nil {
		return result, fmt.Errorf("the answer to %s is not an hfcache's JSON: %w", path, err)
	}
	return result, nil
}

// do sends a GET, or a POST of body as JSON, and accepts only 200.
func (c *Client) do(ctx context.Context, path string, body any) (*http.Response, error) {
	method, payload := http.MethodGet, []byte(nil)
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+c.member+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	req.Header.Set(hub.HeaderPrefetch, "1")
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	// Info goes to servers that are not yet known to be a cache.
	if token := c.token(); token != "" && path != InfoPath {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := c.send(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	refusal := &Error{Message: resp.Status}
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxErrorBody)).Decode(refusal) // the status alone will do
	refusal.Status = resp.StatusCode
	refusal.Code = resp.Header.Get(hub.HeaderErrorCode)
	refusal.RetryAfter, _ = strconv.Atoi(resp.Header.Get("Retry-After"))
	return nil, refusal
}

// send keeps a run's key out of its error, which may end up in a report.
func (c *Client) send(req *http.Request) (*http.Response, error) {
	resp, err := c.http.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		failure.URL = c.Root()
	}
	return resp, err
}
