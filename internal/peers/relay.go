package peers

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"
)

// Relay sends a client's request on to a member. It may take any time, for as
// long as the member answers pings. The caller closes the response's body.
func (f *Fleet) Relay(req *http.Request) (*http.Response, error) {
	addr := req.URL.Host
	if !slices.Contains(f.Members(), addr) {
		return nil, errors.New("it is no member of this fleet")
	}
	// One lost ping must not cost a member its whole prefetch.
	alive := func(ctx context.Context) error {
		if f.ping(ctx, addr) == nil {
			return nil
		}
		return f.ping(ctx, addr)
	}
	if err := alive(req.Context()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	go func() {
		for sleep(ctx, 2*time.Second) {
			if err := alive(ctx); err != nil {
				cancel(err)
			}
		}
	}()
	resp, err := f.send(req.WithContext(ctx))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = relayedBody{resp.Body, cancel}
	return resp, nil
}

type relayedBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b relayedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
