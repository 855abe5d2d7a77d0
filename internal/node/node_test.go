package node

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
	"hfcache/storage"
)

func TestABadSettingIsNamedAndMakesNoDirectory(t *testing.T) {
	for name, cfg := range map[string]Config{
		"upstream": {Hub: hub.Config{Upstreams: []string{"ftp://127.0.0.1:1"}}},
		"bucket":   {Hub: hub.Config{Upstreams: []string{"http://127.0.0.1:1"}}, Bucket: "no bucket"},
	} {
		cfg.Store.Dir = filepath.Join(t.TempDir(), "cache")
		_, err := Open(cfg)
		if setting, ok := errors.AsType[*SettingError](err); !ok || setting.Name != name {
			t.Errorf("a bad %s gives %v", name, err)
		}
		if _, err := os.Stat(cfg.Store.Dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a bad %s has made the directory", name)
		}
	}
}

func TestCloseEndsEverythingInTheMiddleOfADownload(t *testing.T) {
	upstream := hubtest.Start(t)
	repo := upstream.AddRepo("org/model", hubtest.Files{"w.bin": hubtest.Generated(1, 12<<20)})
	upstream.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAfter(1<<20))
	// fasthttp's clock and the cleaner of its workers outlive any one server.
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent(), goleak.IgnoreTopFunction("time.Sleep"))

	n, err := Open(Config{Store: storage.Config{Dir: t.TempDir()}, Hub: hub.Config{Upstreams: []string{upstream.URL}}})
	if err != nil {
		t.Fatal(err)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = n.Server.Serve(ln) }()
	client := &http.Client{Timeout: time.Minute}
	resp, err := client.Get("http://" + ln.Addr().String() + repo.ResolvePath("main", "w.bin"))
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatal(resp, err)
	}
	defer resp.Body.Close()
	n.Close(t.Context())
	if _, err := io.Copy(io.Discard, resp.Body); err == nil {
		t.Error("a download that was cut short looks complete")
	}
}
