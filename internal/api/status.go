package api

import (
	"context"
	"net/url"
	"time"
)

// The routes behind the status page, beside StatusPath and ReportPath.
const (
	ReposPath = "/-/repos"
	ListPath  = "/-/list" // only inside a scope
)

// Status is the data of the status page and of hfcache status.
type Status struct {
	Version  string `json:"version"`
	Endpoint string `json:"endpoint"`
	// Dir is set in place of Endpoint if a directory has been read. Totals are then those
	// of History, and there is nothing that only a running cache knows.
	Dir string `json:"dir,omitempty"`
	// PublicURL is set if Endpoint is configured, and not read from the request.
	PublicURL bool       `json:"public_url"`
	Started   time.Time  `json:"started,omitzero"`
	Now       time.Time  `json:"now"` // by the clock that gave the other times
	Alerts    []Alert    `json:"alerts"`
	Totals    Usage      `json:"totals"`  // since Started
	History   []Sample   `json:"history"` // minutes with traffic in the last day, oldest first
	Disk      Disk       `json:"disk"`
	Offline   bool       `json:"offline"`
	Upstreams []Upstream `json:"upstreams"`
	Downloads []Download `json:"downloads"`
	Failed    []Failure  `json:"failed"` // in the last hour, the latest of each job first

	// Repos are the largest that the caller may read, and Jobs the latest, of
	// ReposFound and JobsFound whose names match the search.
	Repos      []Repo       `json:"repos"`
	ReposFound int          `json:"repos_found"`
	Jobs       []JobSummary `json:"jobs"`
	JobsFound  int          `json:"jobs_found"`
	// HiddenRepos and HiddenBytes sum up the repos that the caller may not read.
	HiddenRepos int   `json:"hidden_repos"`
	HiddenBytes int64 `json:"hidden_bytes"`
	// UnconfirmedRepos are those among them that may be public, as after an import.
	UnconfirmedRepos int `json:"unconfirmed_repos"`
}

// Alert is something that an operator should know first.
type Alert struct {
	Severe bool   `json:"severe"` // jobs may fail by it
	Title  string `json:"title"`
	Text   string `json:"text"`
}

// Sample is the usage of one minute.
type Sample struct {
	Time time.Time `json:"time"`
	Usage
}

// Disk is the cache directory's use of its volume, in bytes.
type Disk struct {
	Used     int64 `json:"used"`
	Capacity int64 `json:"capacity"` // the most that the limits let it use now
	Free     int64 `json:"free"`
	Stalled  bool  `json:"stalled"` // writes hang
	// Refetched were evicted and fetched again within a day, and a --max-size of about Needed
	// would have avoided that. Both are set only while the cache is too small.
	Refetched int64 `json:"refetched,omitempty"`
	Needed    int64 `json:"needed,omitempty"`
}

// Upstream is the health of one upstream.
type Upstream struct {
	URL   string    `json:"url"`
	State string    `json:"state"`           // unknown, ok, rate-limited or down
	At    time.Time `json:"at,omitzero"`     // when that was last seen
	Cause string    `json:"cause,omitempty"` // what came in place of an answer
}

// Download is a file on its way in. Name is empty when the caller may not read it.
type Download struct {
	Name  string `json:"name"`
	Size  int64  `json:"size"`
	Bytes int64  `json:"bytes"`
	// Uncached is set if the file passes through to a client without being stored.
	Uncached bool `json:"uncached,omitempty"`
	// BytesPerSecond is measured between two requests for the status, so the first has none.
	BytesPerSecond *int64 `json:"bytes_per_second,omitempty"`
	SecondsLeft    *int64 `json:"seconds_left,omitempty"` // none at a standstill
}

// JobSummary is a Report without its lists.
type JobSummary struct {
	Job      string    `json:"job"`
	LastUsed time.Time `json:"last_used"`
	Waiting  int       `json:"waiting"` // the length of Report.Waiting
	Usage
}

// Status fetches the cache's status, with the repos and jobs whose names hold search.
func (c *Client) Status(ctx context.Context, search string) (Status, error) {
	return call[Status](ctx, c, StatusPath+"?q="+url.QueryEscape(search), nil)
}
