// Package prefetch warms a cache with what jobs will load. It owns lists of
// repos, the lock file, progress and reports, and is always an HTTP client of
// an hfcache, so that it warms just what a job is later served.
package prefetch
