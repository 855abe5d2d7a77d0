package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/report"
	"hfcache/prefetch"
)

const reportTimeout = 30 * time.Second

// reportFlags say what to do with a job's report.
type reportFlags struct {
	json                 jsonFlag
	markdown, failOnMiss bool
	writeList            string
}

func (f *reportFlags) register(cmd *cobra.Command) {
	f.json.register(cmd)
	cmd.Flags().BoolVar(&f.markdown, "markdown", false, "print the report as Markdown")
	cmd.Flags().StringVar(&f.writeList, "write-list", "", "write what the job used to this `file`, as a list for prefetch --from")
	cmd.Flags().BoolVar(&f.failOnMiss, "fail-on-miss", false, "exit 1 if any file was not cached")
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
}

func newReportCommand() *cobra.Command {
	var where endpointFlags
	var f reportFlags
	var job string
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show what the cache did for a job",
		Long: `Show what the cache did for a job, whose HF_ENDPOINT ended in /-/jobs/ID.

Files of private and gated repos are named only if HF_TOKEN has access to them.`,
		Example: `  hfcache report --job nightly-1234 --markdown >> "$GITHUB_STEP_SUMMARY"
  hfcache report --job nightly-1234 --write-list models.yaml --fail-on-miss`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			endpoint, err := where.running(cmd)
			if err != nil {
				return err
			}
			token, err := callerToken()
			if err != nil {
				return err
			}
			client, err := inJob(api.NewClient(endpoint, token), job)
			if err != nil {
				return err
			}
			if client.Job() == "" {
				return usagef("name the job with --job ID, or with an endpoint that ends in %sID", api.JobPrefix)
			}
			report, err := fetchReport(client)
			if err != nil {
				return err
			}
			return f.present(cmd.OutOrStdout(), cmd.ErrOrStderr(), report)
		},
	}
	where.register(cmd, "HF_ENDPOINT, else http://"+defaultListen)
	cmd.Flags().StringVar(&job, "job", "", "`id` of the job scope")
	f.register(cmd)
	return cmd
}

func fetchReport(client *api.Client) (api.Report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	report, err := client.Report(ctx)
	if err != nil {
		return report, fmt.Errorf("no report from %s: %w", client.Endpoint(), err)
	}
	return report, nil
}

// present prints the report to out, and does what else the flags ask.
func (f *reportFlags) present(out, warnings io.Writer, r api.Report) error {
	var err error
	switch {
	case bool(f.json):
		err = printJSON(out, r)
	case f.markdown:
		_, err = io.WriteString(out, report.JobMarkdown(r))
	default:
		_, err = io.WriteString(out, report.JobText(r))
	}
	if f.writeList != "" {
		var list bytes.Buffer
		if err = errors.Join(err, prefetch.WriteList(&list, r.Used)); err == nil {
			err = os.WriteFile(f.writeList, list.Bytes(), 0o644)
		}
		if gaps := report.Gaps(r); gaps != "" {
			printWarning(warnings, fmt.Errorf("%s is incomplete. %s", f.writeList, gaps))
		}
	}
	if f.failOnMiss && r.Misses > 0 {
		err = errors.Join(err, fmt.Errorf("%s not cached (--fail-on-miss): prefetch what the report names", report.Count(r.Misses, "download was", "downloads were")))
	}
	return err
}

// absent is the error of flags that cannot do without a report.
func (f *reportFlags) absent() error {
	if f.failOnMiss || f.writeList != "" {
		return errors.New("--fail-on-miss and --write-list need the job's report, and there is none")
	}
	return nil
}

func printWarning(stderr io.Writer, err error) {
	_, _ = fmt.Fprintf(stderr, "warning: %s\n", plainLines(err.Error()))
}
