package report

import (
	"cmp"
	"strings"

	"hfcache/internal/api"
)

// Sources is as in "2 GiB from mount, 1 KiB from upstream", or "" if nothing was fetched.
func Sources(s api.Sources) string {
	var parts []string
	for _, source := range s.List() {
		if source.Bytes > 0 {
			parts = append(parts, Size(source.Bytes)+" from "+source.Name)
		}
	}
	return strings.Join(parts, ", ")
}

// Limit is as in "the disk, at 90 MiB/s", or "" if too little was fetched to tell.
func Limit(s api.Sources) string {
	limit := s.LimitedBy
	if limit.Cause == "" {
		return ""
	}
	return sourceName(limit.Cause) + ", at " + Size(limit.BytesPerSecond) + "/s"
}

// sourceName puts a source, or what has limited a job, into words.
func sourceName(name string) string {
	names := map[string]string{
		"mount": "the mount", "peer": "a peer", "bucket": "the bucket", "disk": "the disk", api.SourceCache: "the cache or another process on its directory",
	}
	return cmp.Or(names[name], name)
}
