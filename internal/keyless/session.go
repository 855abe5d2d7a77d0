package keyless

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"hfcache/internal/retry"
)

const (
	loginTimeout = 20 * time.Second
	triesAtStart = 2
	// The pauses between failed logins grow from the first to the longest.
	firstPause   = time.Second
	longestPause = time.Minute
)

// Session keeps a token valid, by logging in again after half of its life.
type Session struct {
	cfg  Config
	warn func(error)
	stop context.CancelFunc
	done chan struct{}

	mu     sync.Mutex // guards the fields below
	tokens []string   // the latest first
	file   string     // set by Share
}

// Start logs in, and returns an error if that is refused. If the Hub or GitHub is only
// down, the session has no token until it is back, so that what is public and cached is
// still served. warn hears of the first failure in a row. The caller must call Close.
func Start(ctx context.Context, cfg Config, warn func(error)) (*Session, error) {
	if cfg.IDToken == "" && (cfg.GitHub.URL == "" || cfg.GitHub.Token == "") {
		return nil, errors.New("there is no ID token: on GitHub Actions give the job `permissions: id-token: write`, and elsewhere set HF_OIDC_ID_TOKEN")
	}
	s := &Session{cfg: cfg, warn: warn, done: make(chan struct{})}
	failures := 0
	lifetime, err := s.renewWhile(ctx, func(err error) bool {
		failures++
		return failures < triesAtStart && !errors.Is(err, ErrRefused)
	})
	if errors.Is(err, ErrRefused) {
		return nil, err
	}
	if err != nil {
		warn(fmt.Errorf("only public repos can be read until it succeeds: %w", err))
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go s.keepValid(ctx, lifetime)
	return s, nil
}

func (s *Session) keepValid(ctx context.Context, lifetime time.Duration) {
	defer close(s.done)
	for retry.Sleep(ctx, max(lifetime/2, firstPause)) == nil {
		warned := s.Token() == "" // by Start
		var err error
		lifetime, err = s.renewWhile(ctx, func(err error) bool {
			if !warned {
				warned = true
				s.warn(fmt.Errorf("the token could not be renewed, and is used until it ends: %w", err))
			}
			// An ID token that was given to us does not become valid again.
			return !errors.Is(err, ErrRefused) || s.cfg.IDToken == ""
		})
		if err != nil {
			return
		}
	}
}

// renewWhile logs in, and repeats that for as long as again accepts the error.
func (s *Session) renewWhile(ctx context.Context, again func(error) bool) (lifetime time.Duration, err error) {
	allow := func(err error, _ time.Duration) bool { return again(err) }
	return retry.Do(ctx, retry.Policy{First: firstPause, Longest: longestPause, Allow: allow}, func() (time.Duration, error) {
		lifetime, err := s.renew(ctx)
		if err != nil {
			return 0, retry.After(0, err)
		}
		return lifetime, nil
	})
}

func (s *Session) renew(ctx context.Context) (lifetime time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	token, lifetime, err := s.cfg.login(ctx)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokens = slices.Insert(s.tokens, 0, token)
	return lifetime, s.save()
}

// Token returns the latest token, or "" if no login has succeeded yet.
func (s *Session) Token() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tokens) == 0 {
		return ""
	}
	return s.tokens[0]
}

// Tokens returns all that the session has had, the latest first.
func (s *Session) Tokens() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tokens)
}

// Share returns the path of a file that holds the latest token until Close, and that only
// this user can read. huggingface_hub reads its HF_TOKEN_PATH again for each request.
func (s *Session) Share() (string, error) {
	folder, err := os.MkdirTemp("", "hfcache-login-")
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file = filepath.Join(folder, "token")
	return s.file, s.save()
}

// save replaces the shared file in one step, so that no reader finds half a token.
func (s *Session) save() error {
	if s.file == "" || len(s.tokens) == 0 {
		return nil
	}
	if err := os.WriteFile(s.file+".new", []byte(s.tokens[0]), 0o600); err != nil {
		return err
	}
	return os.Rename(s.file+".new", s.file)
}

// Close ends the renewals, and removes the shared file.
func (s *Session) Close() {
	s.stop()
	<-s.done
	if s.file != "" {
		_ = os.RemoveAll(filepath.Dir(s.file)) // what stays behind ends within the hour
	}
}
