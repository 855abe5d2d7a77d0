package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"hfcache/internal/api"
)

// Ago is as in "3 minutes ago".
func Ago(then, now time.Time) string {
	if now.Sub(then) < time.Second {
		return "just now"
	}
	return humanize.RelTime(then, now, "ago", "")
}

// StatusText is the status page for a terminal, with up to rows in each table.
func StatusText(s api.Status, rows int) string {
	var head strings.Builder
	if s.Dir != "" {
		fmt.Fprintf(&head, "hfcache's directory %s, over the last 24 hours\n", PlainText(s.Dir))
		head.WriteString("Only a running cache knows upstream's state, recent failures and running downloads.\n")
	} else {
		fmt.Fprintf(&head, "hfcache %s at %s, started %s\n", PlainText(s.Version), PlainText(s.Endpoint), Ago(s.Started, s.Now))
	}
	for _, alert := range s.Alerts {
		fmt.Fprintf(&head, "! %s\n", PlainText(alert.Title+". "+alert.Text))
	}
	writeFigures(&head, s.Totals)
	fmt.Fprintf(&head, "  %-19s %s\n  %-19s %s of %s\n", "saved by hits", Size(s.Totals.BytesSaved), "disk", Size(s.Disk.Used), Size(s.Disk.Capacity))

	upstreams := Table{Columns: []string{"upstream", "state"}}
	for _, up := range s.Upstreams {
		if s.Offline {
			up.State = "offline"
		} else if !up.At.IsZero() {
			up.State += ", " + Ago(up.At, s.Now)
		} else {
			up.State += ": no recent answer"
		}
		upstreams.Add(up.URL, up.State)
	}
	failed := Table{Columns: []string{"failed", "job", "requests", "last", "cause"}}
	for _, f := range s.Failed {
		failed.Add(f.Name(), cmp.Or(f.Job, "-"), fmt.Sprint(f.Requests), Ago(f.Last, s.Now), f.Cause())
	}
	downloads := Table{Columns: []string{"downloading", "done", "speed", "left"}}
	for _, d := range s.Downloads {
		downloads.Add(downloadCells(d)...)
	}
	repos := Table{Columns: []string{"repo", "commit", "state", "files", "size", "all commits", "last used"}}
	for _, r := range s.Repos {
		repos.Add(repoName(r.Commit), shortCommit(r.Commit.Commit), state(r.Commit, s.Now), files(r.Commit), Size(r.Bytes), Size(r.AllBytes), Ago(r.LastUsed, s.Now))
	}
	jobs := Table{Columns: []string{"job", "hits", "misses", "failed", "waiting", "served", "linked", "waited, sum", "last used"}}
	for _, j := range s.Jobs {
		jobs.Add(j.Job, fmt.Sprint(j.Hits), fmt.Sprint(j.Misses), fmt.Sprint(j.Failures), fmt.Sprint(j.Waiting), Size(j.BytesServed), Size(j.BytesLinked),
			Seconds(j.UpstreamWaitSeconds), Ago(j.LastUsed, s.Now))
	}
	return blocks(head.String(), upstreams.Text(), firstRows(failed, rows, 0), firstRows(downloads, rows, 0),
		firstRows(repos, rows, s.ReposFound)+hiddenRepos(s.HiddenRepos, s.UnconfirmedRepos), firstRows(jobs, rows, s.JobsFound))
}

// TooSmall returns the alert for a cache that is too small for what its jobs use, or none.
func TooSmall(disk api.Disk) []api.Alert {
	if disk.Needed == 0 {
		return nil
	}
	return []api.Alert{{Title: "The cache is too small", Text: fmt.Sprintf(
		"In the last day it has evicted %s that jobs then needed again. About %s would do, where it may use %s: raise --max-size, or free the volume.",
		Size(disk.Refetched), Size(disk.Needed), Size(disk.Capacity))}}
}

func downloadCells(d api.Download) []string {
	cells := []string{cmp.Or(d.Name, "a private or gated file"), Size(d.Bytes) + " of " + Size(d.Size), "-", "-"}
	if d.Uncached {
		cells[0] += " (uncached)"
	}
	if d.BytesPerSecond != nil {
		cells[2] = Size(*d.BytesPerSecond) + "/s"
	}
	if d.SecondsLeft != nil {
		cells[3] = (time.Duration(*d.SecondsLeft) * time.Second).String()
	}
	return cells
}

// firstRows says how many rows it leaves out of a table that has, in all, found.
func firstRows(t Table, rows, found int) string {
	more := max(found, len(t.Rows)) - min(rows, len(t.Rows))
	t.Rows = First(t.Rows, rows)
	if more > 0 {
		return fmt.Sprintf("%sAnd %d more.\n", t.Text(), more)
	}
	return t.Text()
}

func hiddenRepos(hidden, unconfirmed int) (text string) {
	if hidden > unconfirmed {
		text = "Not named: " + Count(hidden-unconfirmed, "private or gated repo", "private or gated repos") + ", which HF_TOKEN has not been seen to read.\n"
	}
	if unconfirmed > 0 {
		text += "Not named: " + Count(unconfirmed, "repo", "repos") + " that upstream has not yet said to be public.\n"
	}
	return text
}
