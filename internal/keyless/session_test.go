package keyless

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// provider is GitHub and the Hub in one. Its ID token is the audience that was asked for.
type provider struct {
	url                           string
	idTokens, exchanges, warnings atomic.Int64
}

// serve answers the exchanges with statuses in turn, and the rest with the last one. The nth gives the token "n".
func serve(t *testing.T, statuses ...int) *provider {
	t.Parallel()
	p, routes := &provider{}, http.NewServeMux()
	routes.HandleFunc("/id", func(w http.ResponseWriter, r *http.Request) {
		p.idTokens.Add(1)
		_, _ = fmt.Fprintf(w, `{"value": %q}`, r.FormValue("audience"))
	})
	routes.HandleFunc(ExchangePath, func(w http.ResponseWriter, _ *http.Request) {
		n := int(p.exchanges.Add(1))
		w.WriteHeader(statuses[min(n, len(statuses))-1])
		_, _ = fmt.Fprintf(w, `{"access_token": "%d", "expires_in": 1}`, n)
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *provider) logIn(t *testing.T, idToken string) (*Session, error) {
	cfg := Config{Endpoint: p.url, IDToken: idToken, GitHub: GitHub{URL: p.url + "/id", Token: "job"}, Audience: "hub"}
	s, err := Start(t.Context(), cfg, func(error) { p.warnings.Add(1) })
	if err == nil {
		t.Cleanup(s.Close)
	}
	return s, err
}

func (p *provider) session(t *testing.T, idToken string) *Session {
	t.Helper()
	s, err := p.logIn(t, idToken)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func awaitTokens(t *testing.T, s *Session, n int) []string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); len(s.Tokens()) < n; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the session has had only the tokens %v", s.Tokens())
		}
	}
	return s.Tokens()
}

func TestARefusalAtTheStartIsFinal(t *testing.T) {
	p := serve(t, 400, 200)
	if _, err := p.logIn(t, ""); !errors.Is(err, ErrRefused) || p.exchanges.Load() != 1 {
		t.Errorf("%v, after %d exchanges", err, p.exchanges.Load())
	}
}

func TestOneFaultAtTheStartGoesUnnoticed(t *testing.T) {
	p := serve(t, 503, 200)
	if token := p.session(t, "").Token(); token == "" || p.warnings.Load() > 0 {
		t.Errorf("the token is %q, after %d warnings", token, p.warnings.Load())
	}
}

func TestASessionStartsDuringAnOutageAndLogsInAfterIt(t *testing.T) {
	p := serve(t, 503, 503, 503, 200)
	tokens := awaitTokens(t, p.session(t, ""), 1)
	if first := tokens[len(tokens)-1]; first != "4" || p.warnings.Load() != 1 {
		t.Errorf("the first token is %q, after %d warnings", first, p.warnings.Load())
	}
}

func TestARefusedRenewalIsRepeatedWithANewIDToken(t *testing.T) {
	p := serve(t, 200, 400, 400, 200)
	s := p.session(t, "")
	file, err := s.Share()
	if err != nil {
		t.Fatal(err)
	}
	awaitTokens(t, s, 2)
	if n := p.idTokens.Load(); n < 4 {
		t.Errorf("four exchanges have had %d ID tokens", n)
	}
	if shared, err := os.ReadFile(file); err != nil || string(shared) == "1" || p.warnings.Load() != 1 {
		t.Errorf("the file has the token %q (%v), after %d warnings", shared, err, p.warnings.Load())
	}
}

func TestAGivenIDTokenIsNotSentAgainAfterARefusal(t *testing.T) {
	s := serve(t, 200, 400, 200).session(t, "given")
	select {
	case <-s.done:
	case <-time.After(time.Minute):
		t.Errorf("the renewals go on, with the tokens %v", s.Tokens())
	}
	if s.Token() != "1" {
		t.Errorf("the token is %q", s.Token())
	}
}

func TestTheRelayReplacesOnlyTheEndpointAsAudience(t *testing.T) {
	relay, err := serve(t, 200).session(t, "").StartRelay("cache")
	if err != nil {
		t.Fatal(err)
	}
	defer relay.Close()
	for asked, want := range map[string]string{"cache": "hub", "cloud": "cloud"} {
		if got, err := (GitHub{URL: relay.URL}).idToken(t.Context(), asked); err != nil || got != want {
			t.Errorf("for %s, the ID token is for %q (%v)", asked, got, err)
		}
	}
}
