// Package keyless is the Hub's login without a stored token, as huggingface_hub does it
// for HF_OIDC_RESOURCE: a CI provider signs an ID token for the Hub's URL, its audience,
// and the Hub exchanges that for a token of its own, which lasts about an hour.
package keyless

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"hfcache/internal/retry"
)

// ExchangePath is the Hub's route that gives a token for an ID token.
const ExchangePath = "/oauth/token"

const (
	defaultLifetime = time.Hour
	maxAnswer       = 1 << 20
)

// ErrRefused means that a login will not succeed if it is tried again.
var ErrRefused = errors.New("refused")

// Config says how to log in.
type Config struct {
	Resource string // the repo or the user that the token is for
	Endpoint string // the Hub, or a cache in front of it

	// IDToken, if set, is exchanged as it is. Otherwise GitHub signs one for Audience.
	IDToken string
	GitHub  GitHub
	// Audience must come from the user and never from a server, which could
	// otherwise obtain an ID token for any other service.
	Audience string
}

// GitHub is where a job of GitHub Actions asks for ID tokens.
type GitHub struct{ URL, Token string }

// login returns a new token of the Hub, and how long it lasts.
func (c Config) login(ctx context.Context) (token string, lifetime time.Duration, err error) {
	idToken := c.IDToken
	if idToken == "" {
		if idToken, err = c.GitHub.idToken(ctx, c.Audience); err != nil {
			return "", 0, fmt.Errorf("ask GitHub for an ID token: %w", err)
		}
	}
	body, _ := json.Marshal(map[string]string{ // plain data
		"grant_type":         "urn:ietf:params:oauth:grant-type:token-exchange",
		"subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
		"subject_token":      idToken,
		"resource":           c.Resource,
	})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Endpoint+ExchangePath, bytes.NewReader(body))
	if err != nil {
		return "", 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	var answer struct {
		Token   string      `json:"access_token"`
		Seconds json.Number `json:"expires_in"`
	}
	if err := call(req, &answer); err != nil {
		return "", 0, fmt.Errorf("exchange the ID token: %w", err)
	}
	if answer.Token == "" {
		return "", 0, errors.New("exchange the ID token: the answer has no token")
	}
	seconds, _ := answer.Seconds.Float64() // it may be absent
	return answer.Token, cmp.Or(time.Duration(seconds*float64(time.Second)), defaultLifetime), nil
}

func (g GitHub) idToken(ctx context.Context, audience string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, g.URL, nil)
	if err != nil {
		return "", err
	}
	setAudience(req.URL, audience)
	req.Header.Set("Authorization", "Bearer "+g.Token)
	var answer struct{ Value string }
	err = call(req, &answer)
	return answer.Value, err
}

func setAudience(u *url.URL, audience string) {
	query := u.Query()
	query.Set("audience", audience)
	u.RawQuery = query.Encode()
}

// call follows no redirect, which would take a secret elsewhere.
func call(req *http.Request, answer any) error {
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	req.Close = true // the next login is half an hour away
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body := json.NewDecoder(io.LimitReader(resp.Body, maxAnswer))
	if resp.StatusCode == http.StatusOK {
		return body.Decode(answer)
	}
	var refusal struct {
		Error       string `json:"error"`
		Description string `json:"error_description"`
	}
	_ = body.Decode(&refusal) // the status alone will do
	cause := strings.TrimSpace(fmt.Sprintf("%s %.100s %.300s", resp.Status, refusal.Error, refusal.Description))
	if retry.TransientStatus(resp.StatusCode) {
		return errors.New(cause)
	}
	return fmt.Errorf("%w: %s", ErrRefused, cause)
}
