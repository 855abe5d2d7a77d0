package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/job"
	"hfcache/internal/report"
	"hfcache/internal/usage"
	"hfcache/prefetch"
	"hfcache/storage/dir"
)

const reportTimeout = 30 * time.Second

// reportFlags say what to do with a job's report.
type reportFlags struct {
	hubCache string // the job's HF_HUB_CACHE, if that is not this process's

	json                 jsonFlag
	markdown, failOnMiss bool
	all                  bool // print long lists to their ends
	writeList, summary   string
	listed               *prefetch.Result // if set, all that the job may use
}

func (f *reportFlags) register(cmd *cobra.Command) {
	f.json.register(cmd)
	cmd.Flags().BoolVar(&f.markdown, "markdown", false, "print the report as Markdown")
	cmd.Flags().StringVar(&f.summary, "summary", "", "also append the report to this `file`, as Markdown")
	cmd.Flags().StringVar(&f.writeList, "write-list", "", "write what the job used to this `file`, as a list for prefetch --from")
	cmd.Flags().BoolVar(&f.failOnMiss, "fail-on-miss", false, "exit 1 if any file was not cached, or could not be supplied")
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
}

func newReportCommand() *cobra.Command {
	var where inspectFlags
	var f reportFlags
	var id string
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show what the cache did for a job",
		Long: `Show what the cache did for a job, whose HF_ENDPOINT ended in /-/jobs/ID:
what it is waiting for, what has failed, and why each file was a miss.

A server names private and gated repos only if HF_TOKEN has access to them.
With no server, as after a run, --dir reads the report from the cache's directory.`,
		Example: `  hfcache report --job nightly-1234 --markdown >> "$GITHUB_STEP_SUMMARY"
  hfcache report --job nightly-1234 --write-list models.yaml --fail-on-miss`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := inspect(cmd, &where,
				func(endpoint string) (api.Report, error) { return askReport(endpoint, id) },
				func(d *directory, tracker *usage.Tracker) (api.Report, error) { return d.report(tracker, id) })
			if err != nil {
				return err
			}
			return f.present(cmd, cmd.OutOrStdout(), r)
		},
	}
	where.register(cmd)
	cmd.Flags().StringVar(&id, "job", "", "`id` of the job scope")
	cmd.Flags().BoolVar(&f.all, "all", false, fmt.Sprintf("print every list to its end, and not only its first %d entries", report.Listed))
	f.register(cmd)
	return cmd
}

func askReport(endpoint, id string) (api.Report, error) {
	token, err := callerToken()
	if err != nil {
		return api.Report{}, err
	}
	client, err := inJob(api.NewClient(endpoint, token), id)
	if err != nil {
		return api.Report{}, err
	}
	if client.Job() == "" {
		return api.Report{}, usagef("name the job with --job ID, or with an endpoint that ends in %sID", api.JobPrefix)
	}
	return fetchReport(client)
}

// report adds up what the directory's processes have stored of a job.
func (d *directory) report(tracker *usage.Tracker, id string) (api.Report, error) {
	listing := fmt.Sprintf("`hfcache status --dir %s` lists the jobs of the last week", d.store.Dir.Path())
	if id == "" {
		return api.Report{}, usagef("name the job with --job ID: %s", listing)
	}
	r, known := tracker.Jobs.Report(id, job.Everything)
	if !known {
		return r, fmt.Errorf("the directory has no report of the job %q: %s", id, listing)
	}
	return r, nil
}

// fetchReport takes, beside the client, all tokens that the job has had.
func fetchReport(client *api.Client, tokens ...string) (api.Report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	report, err := client.Report(ctx)
	if err != nil {
		return report, fmt.Errorf("no report from %s: %w", client.Root(), err)
	}
	return client.Reveal(ctx, report, tokens), nil
}

// present prints the report to out, and does what else the flags ask.
func (f *reportFlags) present(cmd *cobra.Command, out io.Writer, r api.Report) error {
	listed := report.Listed
	if f.all {
		listed = math.MaxInt
	}
	var err error
	switch {
	case bool(f.json):
		err = printJSON(out, r)
	case f.markdown:
		_, err = io.WriteString(out, report.JobMarkdown(r, listed))
	default:
		_, err = io.WriteString(out, report.JobText(r, listed))
	}
	if f.summary != "" {
		// A job that has passed must not fail for this: in a container, the file may be another user's.
		if err := appendToFile(f.summary, dir.Bytes([]byte(report.JobMarkdown(r, report.Listed)))); err != nil {
			warn(cmd, fmt.Errorf("--summary: %w", err))
		}
	}
	if f.writeList != "" {
		list, doubts := report.List(r, prefetch.OwnCopies(cmp.Or(f.hubCache, hubCache())))
		err = errors.Join(err, writeList(cmd, f.writeList, list))
		for _, doubt := range doubts {
			warn(cmd, fmt.Errorf("%s is incomplete, or may be. %s", f.writeList, doubt))
		}
	}
	if f.failOnMiss && r.Misses > 0 {
		err = errors.Join(err, fmt.Errorf("%s not cached (--fail-on-miss): prefetch what the report names", report.Count(r.Misses, "download was", "downloads were")))
	}
	if f.failOnMiss && r.Failures > 0 {
		err = errors.Join(err, fmt.Errorf("%s failed (--fail-on-miss): the report gives the causes", report.Count(r.Failures, "request", "requests")))
	}
	if f.failOnMiss && f.listed != nil {
		if unlisted := f.listed.CheckUse(r, f.hubCache); unlisted != nil {
			err = errors.Join(err, fmt.Errorf("%w (--strict --fail-on-miss)", unlisted))
		}
	}
	return err
}

// hubCache is the folder in which huggingface_hub keeps its downloads.
func hubCache() string {
	return cmp.Or(expand(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"))), filepath.Join(hfHome(), "hub"))
}

// absent is the error of flags that cannot do without a report.
func (f *reportFlags) absent() error {
	if f.failOnMiss || f.writeList != "" {
		return errors.New("--fail-on-miss and --write-list need the job's report, and there is none")
	}
	return nil
}
