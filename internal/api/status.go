package api

import (
	"time"

	"hfcache/internal/hub"
)

// Status is the data of the status page.
type Status struct {
	Version   string     `json:"version"`
	Endpoint  string     `json:"endpoint"`
	Started   time.Time  `json:"started"`
	Totals    Usage      `json:"totals"`  // since Started
	History   []Sample   `json:"history"` // minutes with traffic in the last day, oldest first
	Disk      Disk       `json:"disk"`
	Offline   bool       `json:"offline"`
	Upstreams []Upstream `json:"upstreams"`
	Downloads []Download `json:"downloads"`
	Repos     []RepoSize `json:"repos"` // the largest that the caller may read
	// HiddenRepos and HiddenBytes sum up the repos that the caller may not read.
	HiddenRepos int          `json:"hidden_repos"`
	HiddenBytes int64        `json:"hidden_bytes"`
	Jobs        []JobSummary `json:"jobs"` // most recent first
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
}

// Upstream is the health of one upstream.
type Upstream struct {
	URL   string `json:"url"`
	State string `json:"state"` // unused, ok, rate-limited or down
}

// Download is a running fill. Name is empty when the caller may not read it.
type Download struct {
	Name  string `json:"name"`
	Size  int64  `json:"size"`
	Bytes int64  `json:"bytes"`
}

// RepoSize is what the cache holds of one repo.
type RepoSize struct {
	Repo     hub.Repo  `json:"repo"`
	Bytes    int64     `json:"bytes"`
	Files    int       `json:"files"`
	LastUsed time.Time `json:"last_used"`
}

// JobSummary is a Report without its files.
type JobSummary struct {
	Job      string    `json:"job"`
	LastUsed time.Time `json:"last_used"`
	Usage
}
