package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hfcache/internal/api"
)

// This file warns of settings that are valid, but probably not what the user meant.

// slipTimeout is how long an endpoint has to say that it is a cache, when only a warning depends on it.
const slipTimeout = time.Second

var (
	// otherVariables are read or set by hfcache, but belong to no flag.
	otherVariables = []string{"HFCACHE_SECRET", "HFCACHE_LEND_TOKEN", "HFCACHE_VIEW", "HFCACHE_PROGRAMS"}
	// foreignVariable matches the entries that the recipes in deploy set for themselves, and that
	// Kubernetes makes for each Service whose name starts with hfcache.
	foreignVariable = regexp.MustCompile(`^HFCACHE_(ACTION_\w+=|POD_UID=|VERSION=|(\w+_)?(SERVICE_(HOST|PORT)\w*=|PORT_\d+_\w+=|PORT=\w+://))`)
	// guesses are what people write for a flag, where no spelling would lead to it.
	guesses = map[string][]string{
		"listen": {"port", "host", "addr", "address"}, "endpoint": {"url", "server"}, "upstream": {"mirror", "hub"},
		"dir": {"directory", "cache-dir", "home", "path", "root"}, "max-size": {"size", "limit"},
	}
)

// warnOfUnknownVariables names each HFCACHE_ variable that nothing reads. Its value may be a secret.
func warnOfUnknownVariables(cmd *cobra.Command) {
	known := slices.Clone(otherVariables)
	add := func(f *pflag.Flag) { known = append(known, variableOf(f.Name)) }
	cmd.Root().PersistentFlags().VisitAll(add)
	for _, command := range cmd.Root().Commands() {
		command.Flags().VisitAll(add)
	}
	slices.Sort(known)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if value != "" && strings.HasPrefix(strings.ToUpper(name), variableOf("")) && !slices.Contains(known, name) && !foreignVariable.MatchString(entry) {
			tell(cmd, slog.LevelWarn, fmt.Sprintf("%s is ignored, since hfcache has no such setting: the nearest is %s", name, nearestVariable(name, known)))
		}
	}
}

func nearestVariable(name string, known []string) string {
	name = strings.ToUpper(name)
	for flag, words := range guesses {
		if slices.ContainsFunc(words, func(word string) bool { return variableOf(word) == name }) {
			return variableOf(flag)
		}
	}
	if name == variableOf("token") {
		return "HF_TOKEN"
	}
	return slices.MinFunc(known, func(a, b string) int { return editDistance(name, a) - editDistance(name, b) })
}

// editDistance counts the characters that must be added, removed or changed to make b of a.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		next := []int{i + 1}
		for j := range len(b) {
			change := row[j]
			if a[i] != b[j] {
				change++
			}
			next = append(next, min(change, row[j+1]+1, next[j]+1))
		}
		row = next
	}
	return row[len(b)]
}

// warnOfOtherTarget speaks up when variables send prefetch or run to another cache than
// the user may expect. endpoint is the one that was chosen, or "" for the command's own.
func (f *targetFlags) warnOfOtherTarget(cmd *cobra.Command, endpoint string) {
	if slices.ContainsFunc([]string{"endpoint", "endpoint-file", "upstream", "offline"}, func(name string) bool { return onCommandLine(cmd, name) }) {
		return
	}
	clients, _ := hfEndpoint() // one that is no URL names no cache
	isUpstream := clients == defaultUpstream || slices.ContainsFunc(f.upstreams, func(upstream string) bool { return withoutLogin(upstream) == clients })
	isPrefetch := cmd.Name() == "prefetch"
	switch {
	case endpoint == "" && clients != "" && !isUpstream:
		cause := variableOf("upstream")
		if f.offline {
			cause = variableOf("offline")
		}
		dir, _ := f.path() // opening it reports the error
		tell(cmd, slog.LevelWarn, fmt.Sprintf("%s is set, so this command works on %s by itself, and not through HF_ENDPOINT (%s): to warm a cache there, pass --endpoint or unset %[1]s",
			cause, dir, cacheOf(clients)))
	case isPrefetch && endpoint != "" && cacheOf(endpoint) != cacheOf(clients) && isCache(cmd, clients):
		tell(cmd, slog.LevelWarn, fmt.Sprintf("HFCACHE_ENDPOINT or its _FILE sends this prefetch to %s, but clients follow HF_ENDPOINT to %s: choose with --endpoint",
			cacheOf(endpoint), cacheOf(clients)))
	case isPrefetch && endpoint != "" && onCommandLine(cmd, "dir") && !cmd.Flags().Changed("hf-home") && !hasHadServer(f.dir) && isCache(cmd, endpoint):
		tell(cmd, slog.LevelWarn, fmt.Sprintf("--dir has no effect, since a variable names the cache at %s: to fill %s, pass --upstream too", cacheOf(endpoint), f.dir))
	}
}

// warnOfOtherCache speaks up when a command works on the default directory, while jobs use a server that has another.
func (d *directory) warnOfOtherCache() {
	endpoint, _ := checkEndpoint("", cmp.Or(os.Getenv(variableOf("endpoint")), os.Getenv("HF_ENDPOINT"))) // one that is no URL names no cache
	inRun := api.NewClient(endpoint, "").RunKey() != ""
	if dir := d.store.Dir.Path(); d.flags.dir == "" && !inRun && !hasHadServer(dir) && isCache(d.cmd, endpoint) {
		tell(d.cmd, slog.LevelWarn, fmt.Sprintf("this command works on %s, and not on the cache at %s: for that one, run it on its machine with its --dir", dir, cacheOf(endpoint)))
	}
}

// warnOfIgnoredMirror speaks up when a server goes to the Hub, although HF_ENDPOINT names some other server than itself.
func (f *serveFlags) warnOfIgnoredMirror(cmd *cobra.Command, own *net.TCPAddr) {
	clients, _ := hfEndpoint() // one that is no URL names no mirror
	u, err := url.Parse(clients)
	if clients == "" || err != nil || len(f.upstreams) > 0 || f.offline {
		return
	}
	if u.Port() != fmt.Sprint(own.Port) && !slices.Contains([]string{defaultUpstream, strings.TrimRight(f.publicURL, "/")}, cacheOf(clients)) {
		tell(cmd, slog.LevelWarn, fmt.Sprintf("serve does not follow HF_ENDPOINT (%s), and fills from %s: name a mirror with --upstream", cacheOf(clients), defaultUpstream))
	}
}

// cacheOf is an endpoint without its job, and without a run's key.
func cacheOf(endpoint string) string {
	base, _, _ := strings.Cut(endpoint, "/-/")
	return base
}

// isCache tells a running hfcache from a mirror, and from nothing.
func isCache(cmd *cobra.Command, endpoint string) bool {
	if endpoint == "" || endpoint == defaultUpstream {
		return false
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), slipTimeout)
	defer cancel()
	client := api.NewClient(cacheOf(endpoint), "")
	defer client.Close()
	_, err := client.Info(ctx)
	return err == nil
}
