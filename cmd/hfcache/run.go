package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"hfcache/internal/api"
)

// The shell's exit codes.
const (
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignalBase    = 128
)

func newRunCommand() *cobra.Command {
	var where targetFlags
	var reporting reportFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with the cache as its Hub",
		Long: `Run a command with HF_ENDPOINT set to a new job scope, then print the job's report
to standard error and exit with the command's status.

If no cache can be reached or started, the command runs without one, after a warning.`,
		Example: `  hfcache run -- pytest
  hfcache run --endpoint http://cache:8484 --write-list models.yaml -- python benchmark.py`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return runJob(cmd, args, &where, &reporting) },
	}
	cmd.Flags().SetInterspersed(false)
	where.register(cmd)
	reporting.register(cmd)
	return cmd
}

func runJob(cmd *cobra.Command, args []string, where *targetFlags, reporting *reportFlags) error {
	if where.job == "" {
		where.job = time.Now().UTC().Format("run-20060102-150405-") + strings.ToLower(rand.Text()[:8])
	}
	stderr := cmd.ErrOrStderr()
	t, err := where.open(cmd)
	if isUsage(err) {
		return err
	}
	var status, failure error
	if err != nil {
		printWarning(stderr, fmt.Errorf("running without the cache: %w", err))
		status, failure = runChild(args, directEnvironment(cmd, where)), reporting.absent()
	} else {
		defer t.close()
		status = runChild(args, jobEnvironment(t.client, t.own != nil))
		if exit, ok := errors.AsType[*exitError](status); ok && exit.err != nil {
			return status // it never started
		}
		failure = reportOn(stderr, t.client, reporting)
	}
	if status != nil && failure != nil {
		printWarning(stderr, failure)
	}
	return cmp.Or(status, failure)
}

// reportOn presents the report of a job that has ended.
func reportOn(stderr io.Writer, client *api.Client, reporting *reportFlags) error {
	report, err := fetchReport(client)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		report = api.Report{Job: client.Job(), Missed: []api.UsedFile{}, Used: []api.UsedFile{}} // it asked for nothing
	} else if err != nil {
		printWarning(stderr, err)
		return reporting.absent()
	}
	return reporting.present(stderr, stderr, report)
}

// directEnvironment leads Hub clients past a cache that does not work, to its
// upstream if that is known.
func directEnvironment(cmd *cobra.Command, where *targetFlags) []string {
	if len(where.upstreams) > 0 {
		return append(os.Environ(), "HF_ENDPOINT="+strings.TrimRight(where.upstreams[0], "/"))
	}
	dead, _ := where.choose(cmd) // its error has been reported
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return dead != "" && strings.HasPrefix(entry+"/", "HF_ENDPOINT="+dead+"/")
	})
}

// jobEnvironment points Hub clients, and any hfcache among them, at the scope.
func jobEnvironment(client *api.Client, onLoopback bool) []string {
	env := append(os.Environ(), "HF_ENDPOINT="+client.Endpoint(), variableOf("endpoint")+"="+client.Endpoint(), variableOf("job")+"="+client.Job())
	// Python would send even loopback to an HTTP proxy.
	if onLoopback && os.Getenv("HTTP_PROXY")+os.Getenv("http_proxy")+os.Getenv("ALL_PROXY")+os.Getenv("all_proxy") != "" {
		if direct := cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY")); direct != "*" {
			direct = strings.TrimPrefix(direct+",127.0.0.1", ",")
			env = append(env, "no_proxy="+direct, "NO_PROXY="+direct)
		}
	}
	return env
}

// runChild runs a command, passes signals on, and returns its status as an exitError.
func runChild(args, env []string) error {
	child := exec.Command(args[0], args[1:]...)
	child.Env, child.Stdin, child.Stdout, child.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // under nohup, the child is to inherit that
		signal.Notify(signals, syscall.SIGHUP)
	}
	defer signal.Stop(signals)
	if err := child.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exitError{exitNotFound, err}
	} else if err != nil {
		return &exitError{exitCannotExecute, err}
	}
	done := make(chan error, 1)
	go func() { done <- child.Wait() }()
	for {
		select {
		case sig := <-signals:
			// A terminal has sent its keys' signals to the child already.
			if sig != syscall.SIGINT && sig != syscall.SIGQUIT || !inForeground() {
				_ = child.Process.Signal(sig) // it may just have ended
			}
		case err := <-done:
			if child.ProcessState == nil || err == nil {
				return err
			}
			if status := child.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return &exitError{code: exitSignalBase + int(status.Signal())}
			}
			return &exitError{code: child.ProcessState.ExitCode()}
		}
	}
}

func inForeground() bool {
	group, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
