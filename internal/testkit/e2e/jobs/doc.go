// Package jobs tests, through the real binary, what hfcache says about its work:
// job scopes, reports, run, the request log, the metrics and the page's data.
package jobs
