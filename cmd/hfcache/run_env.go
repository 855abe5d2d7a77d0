package main

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage/bucket"
)

var (
	// secretVariables hold the cache's secrets, or say where they are. HFCACHE_LEND
	// goes with its token, since a nested command would refuse to start with it alone.
	secretVariables = []string{"HFCACHE_SECRET", "HFCACHE_SECRET_FILE", "HFCACHE_LEND", "HFCACHE_LEND_TOKEN", "HFCACHE_LEND_TOKEN_FILE", "HFCACHE_TLS_KEY"}
	// bucketVariables open the cache's bucket, and so every private file in it.
	// Where the bucket is a folder, or there is none, they are the job's own.
	bucketVariables = []string{
		"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN",
	}
)

// inheritedEnvironment is this process's environment without the cache's secrets.
func inheritedEnvironment(where *targetFlags) []string {
	var env []string
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case slices.Contains(secretVariables, name):
		case name == variableOf("bucket"):
		case where.bucket != "" && !bucket.IsFolder(where.bucket) && slices.Contains(bucketVariables, name):
		case name == variableOf("upstream"):
			upstreams := strings.Split(value, ",")
			for i, upstream := range upstreams {
				upstreams[i] = withoutLogin(upstream)
			}
			env = append(env, name+"="+strings.Join(upstreams, ","))
		default:
			env = append(env, entry)
		}
	}
	return env
}

// withoutLogin returns an upstream's URL without its user and password, or "" if it is no URL.
func withoutLogin(upstream string) string {
	u, err := hub.ParseUpstream(upstream)
	if err != nil {
		return ""
	}
	u.User = nil
	return u.String()
}

// directEnvironment leads Hub clients past a cache that does not work, to its
// upstream if that is known.
func directEnvironment(cmd *cobra.Command, where *targetFlags) []string {
	env := inheritedEnvironment(where)
	if len(where.upstreams) > 0 {
		return append(env, "HF_ENDPOINT="+withoutLogin(where.upstreams[0]))
	}
	dead, _ := where.choose(cmd) // its error has been reported
	return slices.DeleteFunc(env, func(entry string) bool {
		return dead != "" && strings.HasPrefix(entry+"/", "HF_ENDPOINT="+dead+"/")
	})
}

// jobEnvironment points Hub clients, and any hfcache among them, at the scope.
func jobEnvironment(where *targetFlags, client *api.Client, ownCache bool) []string {
	env := append(inheritedEnvironment(where),
		"HF_ENDPOINT="+client.Endpoint(), variableOf("endpoint")+"="+client.Endpoint(), variableOf("job")+"="+client.Job())
	if ownCache { // Python would send even loopback to an HTTP proxy
		env = append(env, pastProxy(where.ownHost())...)
	}
	return env
}

// pastProxy returns the variables that exempt a host from the HTTP proxy, if there is need.
func pastProxy(host string) []string {
	proxies := os.Getenv("HTTP_PROXY") + os.Getenv("http_proxy") + os.Getenv("ALL_PROXY") + os.Getenv("all_proxy")
	direct := cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY"))
	if proxies == "" || direct == "*" {
		return nil
	}
	if !slices.Contains(strings.Split(direct, ","), host) {
		direct = strings.TrimPrefix(direct+","+host, ",")
	}
	return []string{"no_proxy=" + direct, "NO_PROXY=" + direct}
}

// prepareBind checks --bind, and exempts it from this process's own proxy. Go reads
// those variables once, so this must come before any request.
func (f *targetFlags) prepareBind() error {
	if f.bind == nil {
		return nil
	}
	if f.bind.IsUnspecified() {
		return usagef("--bind %s: name the one address at which the job reaches this host, such as 172.17.0.1", f.bind)
	}
	for _, entry := range pastProxy(f.ownHost()) {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}
