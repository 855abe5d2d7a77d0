package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"hfcache/internal/hub"
)

// Errors end up in logs and reports, where the key would let a reader act as the job.
func TestErrorsLeaveOutTheRunKey(t *testing.T) {
	const key = "0123456789abcdef0123456789abcdef"
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, WarmPath) {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	client := NewClient(server.URL, "").InRun(key).InJob("ci")
	defer client.Close()

	_, reportErr := client.Report(t.Context())
	for name, err := range map[string]error{
		"report": reportErr,
		"file":   client.AskAsJob(t.Context(), hub.Repo{Kind: hub.Model, ID: "org/model"}, "main", "config.json"),
		"warm":   client.Warm(t.Context(), Selection{Files: make([]string, 1)}, func(WarmEvent) {}),
	} {
		if err == nil || strings.Contains(err.Error(), key) || !strings.Contains(err.Error(), server.URL) {
			t.Errorf("%s: got %v, want an error that names the cache without the key", name, err)
		}
	}
}
