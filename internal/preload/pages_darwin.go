package preload

import (
	"context"
	"errors"
)

// These are never called, since Start returns nil on macOS.

func readAhead(_ context.Context, _ string, from, _ int64, _ int) (int64, error) {
	return from, errors.ErrUnsupported
}

func residence(string, int64) place { return unknown }

func release(string, int64) {}
