package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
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
	"hfcache/internal/retry"
	"hfcache/storage/dir"
)

// The shell's exit codes.
const (
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignalBase    = 128
)

type runFlags struct {
	target    targetFlags
	reporting reportFlags
	warm      warmFlags
	links     linkFlags
	preload   preloadFlag
	args      runArgs
}

func newRunCommand() *cobra.Command {
	f := &runFlags{}
	cmd := &cobra.Command{
		Use:   "run [flags] [REPO[@REV]...] -- COMMAND [ARG...]",
		Short: "Run a command with the cache as its Hub",
		Long: `Run a command with HF_ENDPOINT set to a new job scope, then print the job's report
to standard error and exit with the command's status.

With --link, the command gets an HF_HUB_CACHE of its own, in which weights appear as
links, so they are not copied. With --hf-home, that cache lasts. Repos named before --, and
what --from or --benchmark-configs-dir name, are fetched and laid out there first, and
kept from eviction until the command ends. With --strict --fail-on-miss, the job fails
if it uses anything else. With --no-wait, they are fetched beside the command instead.
While a linked command starts, its weights are read into the page cache.

If the endpoint does not answer and --dir holds a cache, run serves from that itself.
If no cache can be reached or started, the command runs without one, after a warning.`,
		Example: `  hfcache run --link -- pytest
  hfcache run --link Qwen/Qwen3-0.6B datasets/openai/gsm8k -- python evaluate.py
  hfcache run --link --from models.yaml --lock models.lock -- python benchmark.py
  hfcache run --endpoint http://cache:8484 --write-list models.yaml -- python benchmark.py`,
		Args: f.args.parse,
		RunE: f.run,
	}
	cmd.Flags().SetInterspersed(false)
	f.target.register(cmd)
	cmd.Flags().IPVar(&f.target.bind, "bind", nil, "`IP` at which the command's own cache listens, such as that of Docker's bridge (default 127.0.0.1)")
	f.reporting.register(cmd)
	f.warm.registerForRun(cmd)
	f.links.register(cmd)
	f.preload.register(cmd)
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, _ []string) error {
	args := f.args.command
	if f.target.job == "" {
		f.target.job = time.Now().UTC().Format("run-20060102-150405-") + strings.ToLower(rand.Text()[:8])
	}
	if err := f.links.check(); err != nil {
		return err
	}
	if err := f.target.prepareBind(); err != nil {
		return err
	}
	if f.warm.noWait && f.reporting.failOnMiss {
		return usagef("with --no-wait, a listed file is a miss if the command asks before it has come: leave out --no-wait or --fail-on-miss")
	}
	input, err := f.warm.readForRun(cmd, f.args.repos)
	if err != nil {
		return err
	}
	t, err := f.target.openOrStandIn(cmd)
	if isUsage(err) {
		return err
	}
	if err != nil && input != nil && f.warm.lock != "" {
		return fmt.Errorf("the command was not started, since --lock cannot hold without the cache: %w", err)
	}
	if err != nil && input != nil && input.Strict {
		return fmt.Errorf("the command was not started, since --strict cannot hold without the cache: %w", err)
	}
	if err != nil {
		warn(cmd, fmt.Errorf("running without the cache: %w", err))
		if err := f.args.checkFirstWord(nil); err != nil {
			return err
		}
		files := clientCache{home: f.links.home}
		env := append(directEnvironment(cmd, &f.target), files.environment()...)
		return outcome(cmd, runChild(args, env), f.reporting.absent())
	}
	defer t.close()
	t.client = t.client.InRun(t.runKey)
	files := f.links.open(cmd, &f.target, t, input != nil)
	defer files.close(cmd) // after the report, for which the cache looks at the files that the job has taken
	t.client = files.client(t.client)
	weights := f.preload.start(cmd, args, files)
	defer weights.Close()
	layout := files.layout(t.client)
	layout.Chosen = weights.Expect
	list, err := f.warm.fillList(cmd, input, t, layout, f.links.home)
	defer list.close()
	if err != nil {
		return err
	}
	if f.args.checkFirstWord(nil) != nil { // only the list can tell whether it is a repo
		if err := f.args.checkFirstWord(list.planned()); err != nil {
			return err
		}
	}
	if list.strict {
		f.reporting.listed = list.fetched
	}
	weights.Begin()
	return f.runThrough(cmd, args, t, files, func() ([]string, error) {
		weights.Close()
		return list.finish()
	})
}

// runThrough runs the command with t as its Hub, and presents its report.
// finish ends the work beside the command, as listFill.finish does.
func (f *runFlags) runThrough(cmd *cobra.Command, args []string, t *target, files *clientCache, finish func() ([]string, error)) error {
	defer keepInUse(t.client, files)()
	env := jobEnvironment(&f.target, t.client, t.own != nil || t.login != nil)
	login, endLogin, err := t.loginEnvironment(t.client.Endpoint())
	defer endLogin()
	if err != nil {
		warn(cmd, err)
	}
	forRay, removeRayConfig := keepFromRayWorkers(cmd, append(hostVariables(t, files), namesOf(login)...))
	defer removeRayConfig()
	status := runChild(args, slices.Concat(env, files.environment(), login, forRay))
	if exit, ok := errors.AsType[*exitError](status); ok && exit.err != nil {
		return status // it never started
	}
	listErrors, unfetched := finish()
	f.reporting.hubCache = files.hub()
	reported := reportOn(cmd, t, &f.reporting, files.notLinked, listErrors)
	return outcome(cmd, status, errors.Join(reported, unfetched, files.verify()))
}

// keepInUse tells the cache once a minute that the job lives, so that its scope
// lasts however long the command goes without a request. If the job copies what
// it downloads, the cache is also told where to, now and in case it restarts.
func keepInUse(client *api.Client, files *clientCache) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	announce := func() {
		if !files.linked() {
			ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
			defer cancel()
			_ = client.DownloadsTo(ctx, dir.DomainOf(files.hub())) // most jobs fit either way
		}
	}
	announce()
	go func() {
		for retry.Sleep(ctx, time.Minute) == nil {
			_ = client.Ping(ctx) // the next one may arrive
			announce()
		}
	}()
	return stop
}

// outcome is the command's status, or else the failure of what followed it.
func outcome(cmd *cobra.Command, status, failure error) error {
	if status != nil && failure != nil {
		warn(cmd, failure)
	}
	return cmp.Or(status, failure)
}

// reportOn presents the report of a job that has ended.
func reportOn(cmd *cobra.Command, t *target, reporting *reportFlags, notLinked, listErrors []string) error {
	report, err := fetchReport(t.client, t.tokens()...)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		report = api.MergeReports(api.Report{Job: t.client.Job()}) // it asked for nothing
	} else if err != nil {
		warn(cmd, err)
		return reporting.absent()
	}
	report.NotLinked, report.ListErrors = append(report.NotLinked, notLinked...), listErrors
	return reporting.present(cmd, cmd.ErrOrStderr(), report)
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
