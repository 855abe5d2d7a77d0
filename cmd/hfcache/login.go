package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hfcache/internal/keyless"
)

const idTokenURLVariable = "ACTIONS_ID_TOKEN_REQUEST_URL"

// logIn gives t's client the token of a keyless login, if HF_OIDC_RESOURCE asks for one.
// As in huggingface_hub, that comes before any other token.
func (f *targetFlags) logIn(cmd *cobra.Command, t *target) (err error) {
	cfg := keyless.Config{
		Resource: os.Getenv("HF_OIDC_RESOURCE"), IDToken: strings.TrimSpace(os.Getenv("HF_OIDC_ID_TOKEN")),
		Endpoint: t.client.Root(), Audience: f.audience,
	}
	if cfg.Resource == "" {
		return nil
	}
	if os.Getenv("GITHUB_ACTIONS") == "true" {
		cfg.GitHub = keyless.GitHub{URL: os.Getenv(idTokenURLVariable), Token: os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")}
	}
	if cfg.Audience == "" && len(f.upstreams) > 0 {
		cfg.Audience = withoutLogin(f.upstreams[0])
	}
	cfg.Audience = strings.TrimRight(cmp.Or(cfg.Audience, defaultUpstream), "/")
	what := "the keyless login (HF_OIDC_RESOURCE)"
	if cfg.IDToken == "" {
		what = fmt.Sprintf("the keyless login (HF_OIDC_RESOURCE, with --oidc-audience %s)", cfg.Audience)
	}
	t.login, err = keyless.Start(cmd.Context(), cfg, func(err error) { tell(cmd, slog.LevelWarn, what+": "+err.Error()) })
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	t.client = t.client.As(t.login.Token)
	return nil
}

// loginEnvironment lets run's command, whose HF_ENDPOINT is endpoint, use t's keyless login.
//
// The command shares t's tokens, so that the report may name its gated repos, and a login that
// was made once serves all its processes. A token in a variable would come before that file, so
// then the command logs in by itself, as it does if it sets HF_OIDC_RESOURCE anew.
func (t *target) loginEnvironment(endpoint string) (env []string, stop func(), err error) {
	stop = func() {}
	if t.login == nil {
		return nil, stop, nil
	}
	if os.Getenv("HF_TOKEN")+os.Getenv("HUGGING_FACE_HUB_TOKEN") == "" {
		path, err := t.login.Share()
		if err != nil {
			return nil, stop, fmt.Errorf("cannot pass the keyless login on to the command: %w", err)
		}
		env = append(env, "HF_TOKEN_PATH="+path, "HF_OIDC_RESOURCE=")
	}
	if os.Getenv(idTokenURLVariable) == "" {
		return env, stop, nil
	}
	relay, err := t.login.StartRelay(endpoint)
	if err != nil {
		return env, stop, fmt.Errorf("the command cannot log in by itself: %w", err)
	}
	return append(env, idTokenURLVariable+"="+relay.URL), relay.Close, nil
}

// tokens lists all tokens of t's keyless login, the latest first.
func (t *target) tokens() []string {
	if t.login == nil {
		return nil
	}
	return t.login.Tokens()
}
