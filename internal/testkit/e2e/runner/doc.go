// Package runner tests a machine that prefetches for months: homes that fill up,
// move and are written to, keeps, shared lock files, and archives of the cache.
package runner
