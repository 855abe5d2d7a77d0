package bucket

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"hfcache/internal/testkit/s3test"
)

func TestParseURL(t *testing.T) {
	for raw, want := range map[string]string{"s3://models": "", "s3://models/": "", "s3://models/ci/a/": "ci/a/"} {
		if name, prefix, err := parseURL(raw); err != nil || name != "models" || prefix != want {
			t.Errorf("%s: got %q, %q, %v", raw, name, prefix, err)
		}
	}
	for _, raw := range []string{"", "models", "https://models/a", "s3://", "s3://x", "s3://models/../a", "s3://models/a//b",
		"s3://store:9000/models", "s3://id:hunter2@models", "s3://models?secret=hunter2"} {
		if _, _, err := parseURL(raw); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got error %v", raw, err)
		}
	}
}

func TestOpenRefusesBadVariables(t *testing.T) {
	for entry, want := range map[string]string{
		"AWS_ENDPOINT_URL=127.0.0.1:9000":               "https://host:port",
		"AWS_ENDPOINT_URL_S3=http://127.0.0.1:1/models": "no path",
		"AWS_ACCESS_KEY_ID=alone":                       "AWS_SECRET_ACCESS_KEY",
	} {
		useEnv(t, entry)
		_, err := Open(Config{URL: "s3://models"})
		wantError(t, err, want)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestCredentialSources(t *testing.T) {
	var signature atomic.Value
	store := serve(t, func(w http.ResponseWriter, r *http.Request) {
		signature.Store(r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusNotFound)
	})
	issuer := serve(t, func(w http.ResponseWriter, r *http.Request) {
		expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
		switch {
		case r.FormValue("WebIdentityToken") == "proof":
			_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>web</AccessKeyId><SecretAccessKey>s</SecretAccessKey><Expiration>%s</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, expiry)
		case r.Header.Get("Authorization") == "proof":
			_, _ = fmt.Fprintf(w, `{"AccessKeyId": "pod", "SecretAccessKey": "s", "Expiration": %q}`, expiry)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	})
	token, profiles := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "credentials")
	must(t, os.WriteFile(token, []byte("proof"), 0o600))
	must(t, os.WriteFile(profiles, []byte("[ci]\naws_access_key_id=profile\naws_secret_access_key=s\n"), 0o600))
	profile := []string{"AWS_SHARED_CREDENTIALS_FILE=" + profiles, "AWS_PROFILE=ci"}

	lookUp := func(env ...string) error {
		useEnv(t, append(env, "AWS_ENDPOINT_URL="+store, "AWS_DEFAULT_REGION=eu-west-1")...)
		b, err := Open(Config{URL: "s3://models", patience: time.Minute})
		must(t, err)
		defer b.Close()
		_, err = b.Record(t.Context(), "a")
		return err
	}
	for id, env := range map[string][]string{
		"static":  append([]string{"AWS_ACCESS_KEY_ID=static", "AWS_SECRET_ACCESS_KEY=s"}, profile...),
		"profile": profile,
		"web":     {"AWS_WEB_IDENTITY_TOKEN_FILE=" + token, "AWS_ROLE_ARN=role", "AWS_ENDPOINT_URL_STS=" + issuer},
		"pod":     {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=" + token, "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + issuer},
	} {
		if err := lookUp(env...); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s: %v", id, err)
		}
		if got := signature.Load().(string); !strings.Contains(got, "Credential="+id+"/") || !strings.Contains(got, "/eu-west-1/") {
			t.Errorf("%s: signed as %s", id, got)
		}
	}
	if err := lookUp(); !errors.Is(err, errNoCredentials) || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without credentials: %v", err)
	}
}

func TestFailingBucketIsAskedOnceThenSkipped(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"silent": func(w http.ResponseWriter, r *http.Request) { s3test.Silent(w, r, nil) },
		"no bucket": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "<Error><Code>NoSuchBucket</Code></Error>", http.StatusNotFound)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int64
			b := openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
				requests.Add(1)
				fail(w, r)
			}), Config{patience: time.Second, pause: time.Hour})
			if _, err := b.Blob(t.Context(), "sha256-0", 1); err == nil || errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("got %v, want a failure", err)
			}
			_, err := b.Record(t.Context(), "a")
			wantError(t, err, "skipped")
			if n := requests.Load(); n != 1 {
				t.Errorf("%d requests, want 1", n)
			}
		})
	}
}

func TestBusyBucketIsWaitedFor(t *testing.T) {
	const patience = time.Second
	b := openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		name := filepath.Base(r.URL.Path)
		switch name {
		case "queued":
			time.Sleep(patience * 3 / 2)
		case "lost":
			<-r.Context().Done()
		}
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		_, _ = w.Write(withChecksum(recordPath(name), []byte(name)))
	}), Config{patience: patience, pause: time.Hour})
	var others sync.WaitGroup
	t.Cleanup(others.Wait)
	others.Go(func() {
		for t.Context().Err() == nil {
			_, _ = b.Record(t.Context(), "prompt")
			time.Sleep(patience / 50)
		}
	})
	if got, err := b.Record(t.Context(), "queued"); err != nil || string(got) != "queued" {
		t.Fatalf("a late answer among prompt ones: %q, %v", got, err)
	}
	_, err := b.Record(t.Context(), "lost")
	wantError(t, err, "no progress")
}

func TestSilentBucketFailsTheQueueTogether(t *testing.T) {
	var requests atomic.Int64
	b := openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		s3test.Silent(w, r, nil)
	}), Config{patience: 30 * time.Millisecond, pause: time.Hour})
	for i := range 100 {
		b.PutRecord(fmt.Sprint(i), []byte("x"))
	}
	b.PutRecord("grant", nil)
	wantError(t, b.Flush(t.Context(), time.Time{}), "101 failed")
	if n := requests.Load(); n > recordUploads*uploadTries {
		t.Errorf("%d requests went to a dead bucket", n)
	}
	if _, err := b.Record(t.Context(), "grant"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a record whose deletion failed gives %v", err)
	}
}

func TestNamesStayInsideThePrefix(t *testing.T) {
	b := openAt(t, serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("request for %s", r.URL) }), Config{})
	for _, name := range []string{"", "../a", "/a", "a//b", `a\b`, "a\n"} {
		if _, err := b.Record(t.Context(), name); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("read %q: %v", name, err)
		}
		b.PutRecord(name, []byte("x"))
		b.PutBlob(name, newBlob(t, 1).open)
		wantError(t, b.Flush(t.Context(), time.Time{}), "plain slash-separated name")
	}
}
