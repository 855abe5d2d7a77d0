package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/prefetch"
)

const (
	reportTimeout = 30 * time.Second
	// listedMisses are named in text and Markdown; JSON has all.
	listedMisses = 50
)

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
func (f *reportFlags) present(out, warnings io.Writer, report api.Report) error {
	var err error
	switch {
	case bool(f.json):
		err = printJSON(out, report)
	case f.markdown:
		_, err = io.WriteString(out, reportMarkdown(report))
	default:
		_, err = io.WriteString(out, reportText(report))
	}
	if f.writeList != "" {
		var list bytes.Buffer
		if err = errors.Join(err, prefetch.WriteList(&list, report.Used)); err == nil {
			err = os.WriteFile(f.writeList, list.Bytes(), 0o644)
		}
		if gaps := reportGaps(report); gaps != "" {
			printWarning(warnings, fmt.Errorf("%s is incomplete. %s", f.writeList, gaps))
		}
	}
	if f.failOnMiss && report.Misses > 0 {
		err = errors.Join(err, fmt.Errorf("%s not cached (--fail-on-miss): prefetch what the report names", count(report.Misses, "download was", "downloads were")))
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

func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func reportFigures(r api.Report) [][2]string {
	return [][2]string{
		{"hits", fmt.Sprint(r.Hits)},
		{"misses", fmt.Sprint(r.Misses)},
		{"served", size(r.BytesServed)},
		{"fetched", size(r.BytesFetched)},
		{"upstream requests", fmt.Sprint(r.UpstreamRequests)},
		{"waited on upstream", fmt.Sprintf("%.1f s", r.UpstreamWaitSeconds)},
	}
}

// reportGaps says which files the report does not name, or "".
func reportGaps(r api.Report) string {
	var gaps []string
	if r.HiddenFiles > 0 {
		gaps = append(gaps, count(r.HiddenFiles, "file", "files")+" of private or gated repos not shown: set HF_TOKEN to the job's token.")
	}
	if r.Truncated {
		gaps = append(gaps, "The job used more files than a report lists.")
	}
	return strings.Join(gaps, " ")
}

// reportNotes follow the list of misses.
func reportNotes(r api.Report) string {
	var notes string
	if more := len(r.Missed) - listedMisses; more > 0 {
		notes = fmt.Sprintf("And %d more: see --json. ", more)
	}
	return strings.TrimSpace(notes + reportGaps(r))
}

func reportText(r api.Report) string {
	var out strings.Builder
	fmt.Fprintf(&out, "hfcache: job %s\n", prefetch.PlainText(r.Job))
	for _, figure := range reportFigures(r) {
		fmt.Fprintf(&out, "  %-19s %s\n", figure[0], figure[1])
	}
	for _, f := range r.Missed[:min(len(r.Missed), listedMisses)] {
		fmt.Fprintf(&out, "  missed %s (%s)\n", prefetch.PlainText(f.Repo.String()+"/"+f.Path), size(f.Size))
	}
	if notes := reportNotes(r); notes != "" {
		fmt.Fprintf(&out, "  %s\n", notes)
	}
	return out.String()
}

func reportMarkdown(r api.Report) string {
	var out strings.Builder
	var names, values string
	for _, figure := range reportFigures(r) {
		names, values = names+"| "+figure[0]+" ", values+"| "+figure[1]+" "
	}
	fmt.Fprintf(&out, "### hfcache: job %s\n\n%s|\n%s|\n%s|\n", prefetch.MarkdownText(r.Job), names, strings.Repeat("|--:", len(reportFigures(r))), values)
	if len(r.Missed) > 0 {
		out.WriteString("\n| missed in | file | size |\n|---|---|--:|\n")
	}
	for _, f := range r.Missed[:min(len(r.Missed), listedMisses)] {
		fmt.Fprintf(&out, "| %s | %s | %s |\n", prefetch.MarkdownText(f.Repo.String()), prefetch.MarkdownText(f.Path), size(f.Size))
	}
	if notes := reportNotes(r); notes != "" {
		fmt.Fprintf(&out, "\n%s\n", notes)
	}
	return out.String()
}
