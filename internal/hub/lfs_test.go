package hub

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// Some mirrors hand the caller's credential back for their own download URL, and redirect from there to a store.
func TestLFSCredentialDoesNotFollowARedirectToAnotherHost(t *testing.T) {
	const content, credential = "weights", "Basic c2VjcmV0"
	oid := strings.Repeat("a", 64)
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "" {
			t.Errorf("the store was sent %q", got)
		}
		_, _ = io.WriteString(w, content)
	}))
	defer store.Close()
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPost:
			action := LFSAction{Href: "http://" + r.Host + "/objects/" + oid, Header: map[string]string{"Authorization": credential}}
			object := LFSObject{OID: oid, Size: int64(len(content)), Actions: map[string]LFSAction{LFSDownload: action}}
			_ = json.NewEncoder(w).Encode(LFSBatch{Objects: []LFSObject{object}})
		case r.Header.Get("Authorization") != credential:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.RawQuery == "":
			http.Redirect(w, r, r.URL.Path+"?moved", http.StatusFound)
		default:
			http.Redirect(w, r, store.URL+"/signed", http.StatusFound)
		}
	}))
	defer mirror.Close()

	file := File{Repo: model, LFS: oid, Size: int64(len(content))}
	download, err := connect(t, Config{}, mirror.URL).Open(t.Context(), file, 0, file.Size)
	if err != nil {
		t.Fatal(err)
	}
	defer download.Close()
	if got, err := io.ReadAll(download); string(got) != content || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
