// Command hfcache is a caching proxy for the Hugging Face Hub, and a prefetcher.
// This package owns flags, variables, wiring, signals and exit codes.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"hfcache/internal/plain"
	"hfcache/internal/report"
)

// version is set by the linker.
var version string

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(version, info.Main.Version, "dev")
	}
	return cmp.Or(version, "dev")
}

// Exit codes.
const (
	exitNotDone   = 1
	exitWrongCall = 2
)

// exitError ends the process with a code. If err is nil, there is no message to print.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

func usagef(format string, args ...any) error {
	return &exitError{exitWrongCall, fmt.Errorf(format, args...)}
}

func isUsage(err error) bool {
	exit, ok := errors.AsType[*exitError](err)
	return ok && exit.code == exitWrongCall
}

func main() {
	started := false
	cmd, err := newRootCommand(&started).ExecuteC()
	if err == nil {
		return
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok && started {
		exit = &exitError{exitNotDone, err}
	} else if !ok {
		exit = &exitError{exitWrongCall, err} // Cobra has turned the call down
	}
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "hfcache:", plainLines(err.Error()))
	}
	if exit.err != nil && exit.code == exitWrongCall {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	os.Exit(exit.code)
}

// untilSignal returns a context that ends at SIGTERM or SIGINT.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
}

// plainLines makes an error of several lines fit to print.
func plainLines(text string) string {
	lines := strings.Split(strings.TrimSpace(plain.Error(text)), "\n")
	for i, line := range lines {
		lines[i] = report.PlainText(strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n  ")
}
