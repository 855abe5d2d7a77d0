package shared

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

// testdata/format1 was written by the first release. It stands for the caches
// that users have, so it is never regenerated.
func TestFormat1StaysReadable(t *testing.T) {
	s := site.New(t)
	site.Must(t, os.CopyFS(s.Dir, os.DirFS("testdata/format1")))
	// Git keeps no times, so they are taken from the .use files.
	for _, use := range s.Glob("blobs/*/*/*.use") {
		text, err := os.ReadFile(use)
		site.Must(t, err)
		var size, modified int64
		_, err = fmt.Sscan(string(text), &size, &modified)
		site.Must(t, err)
		site.Must(t, os.Chtimes(strings.TrimSuffix(use, ".use"), time.Time{}, time.Unix(0, modified)))
	}
	blobs := site.Fingerprint(t, filepath.Join(s.Dir, "blobs"))
	s.Run("verify").OK(t)
	if site.Fingerprint(t, filepath.Join(s.Dir, "blobs")) != blobs {
		t.Error("the .use files were not understood")
	}

	type commit struct {
		Repo             string
		Refs             []string
		Files            int
		Complete, Pinned bool
	}
	const want = "[{datasets/org/gated [main] 1 true false} {mirrored/opaque [main] 1 false false} " +
		"{mirrored/sha1 [main] 1 false false} {org/public [main] 2 true true}]"
	if got := fmt.Sprint(site.JSON[struct{ Commits []commit }](s, 0, "ls").Commits); got != want {
		t.Errorf("ls lists %s", got)
	}

	server := s.Serve("--offline", "--auth-grace", "36500d")
	get := func(path, content string, headers ...string) error {
		return site.Model{File: hubtest.Text(content), Path: path}.Get(server.URL, headers...).Finish()
	}
	const gated = "/datasets/org/gated/resolve/main/data.bin"
	site.Must(t, get("/org/public/resolve/main/config.json", "{}\n"))
	site.Must(t, get("/org/public/resolve/main/weights/model.bin", "public weights\n"))
	site.Must(t, get("/mirrored/sha1/resolve/main/model.bin", "sha1 weights\n"))
	site.Must(t, get("/mirrored/opaque/resolve/main/model.bin", "opaque weights\n"))
	site.Must(t, get(gated, "gated data\n", site.Bearer("hf_fixture")...))
	site.Must(t, get("/api/models/org/public/revision/main", "{"))
	if get(gated, "gated data\n") == nil {
		t.Error("the gated file was served without a token")
	}

	s.Run("gc", "--min-free", "1000TB")
	site.Must(t, get("/org/public/resolve/main/weights/model.bin", "public weights\n"))
	if get("/mirrored/sha1/resolve/main/model.bin", "sha1 weights\n") == nil {
		t.Error("gc has spared more than the pin")
	}
}
