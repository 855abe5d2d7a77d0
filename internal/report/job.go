package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// Listed is how many of each list text and Markdown name unless all are asked for. JSON has all.
const Listed = 50

// figures leaves out those that most jobs have at zero.
func figures(u api.Usage) Table {
	t := Table{Rows: [][]string{nil}}
	add := func(shown bool, name, value string) {
		if shown {
			t.Columns, t.Rows[0], t.Figures = append(t.Columns, name), append(t.Rows[0], value), t.Figures+1
		}
	}
	add(true, "hits", fmt.Sprint(u.Hits))
	add(true, "misses", fmt.Sprint(u.Misses))
	add(u.Failures > 0, "failed requests", fmt.Sprint(u.Failures))
	add(u.StaleAnswers > 0, "stale answers", fmt.Sprint(u.StaleAnswers))
	add(u.LinkedFiles > 0, "linked", Size(u.BytesLinked)+" in "+Count(u.LinkedFiles, "file", "files"))
	add(true, "served", Size(u.BytesServed))
	nearby := u.Sources.Bytes() - u.Sources.Upstream.Bytes
	add(true, "fetched", Size(nearby+u.BytesFetched))
	for _, source := range u.Sources.List() {
		add(nearby > 0 && (source.Bytes > 0 || source.Name == "upstream"), "from "+source.Name, Size(source.Bytes))
	}
	add(Limit(u.Sources) != "", "limited by", Limit(u.Sources))
	add(true, "upstream requests", fmt.Sprint(u.UpstreamRequests))
	add(true, "waited on upstream", fmt.Sprintf("%.1f s, summed over requests", u.UpstreamWaitSeconds))
	return t
}

// jobFigures puts the job's time on the clock beside the sum of its waits.
func jobFigures(r api.Report) Table {
	t := figures(r.Usage)
	clock := fmt.Sprintf("%.1f s, from the first request to the last", r.LastUsed.Sub(r.Started).Seconds())
	t.Columns, t.Rows[0], t.Figures = append(t.Columns, "time on the clock"), append(t.Rows[0], clock), t.Figures+1
	return t
}

func writeFigures(out *strings.Builder, u api.Usage) { writeColumns(out, figures(u)) }

func writeColumns(out *strings.Builder, figures Table) {
	for i, name := range figures.Columns {
		fmt.Fprintf(out, "  %-19s %s\n", name, figures.Rows[0][i])
	}
}

// leftOut says what a report does not name, or "".
func leftOut(r api.Report) string {
	var hidden string
	switch {
	case r.HiddenFiles > 0:
		hidden = Count(r.HiddenFiles, "file", "files") + " of private or gated repos"
	case r.HiddenRepos > 0:
		hidden = Count(r.HiddenRepos, "private or gated repo", "private or gated repos")
	case slices.ContainsFunc(r.Failed, api.Failure.Hidden), slices.ContainsFunc(r.Waiting, api.Wait.Hidden):
		hidden = "Some names are"
	}
	var gaps []string
	if hidden != "" {
		gaps = append(gaps, hidden+" not shown: set HF_TOKEN to the job's token, or run `hfcache report --dir` on the cache's host.")
	}
	if r.Truncated {
		gaps = append(gaps, "The job used more files than a report lists.")
	}
	if len(r.SilentPeers) > 0 {
		gaps = append(gaps, PlainText("What these peers did is missing, since they gave no answer: "+strings.Join(First(r.SilentPeers, Listed), ", ")+"."))
	}
	return strings.Join(gaps, " ")
}

// refName is as in "org/model@v1 (0123456789ab)".
func refName(ref api.Ref) string {
	name := ref.Repo.String()
	if ref.Revision != hub.DefaultRevision && ref.Revision != ref.Commit {
		name += "@" + ref.Revision
	}
	if ref.Commit != "" {
		name += " (" + shortCommit(ref.Commit) + ")"
	}
	return name
}

func shortCommit(commit string) string { return commit[:min(len(commit), 12)] }

func lockText(lock api.Lock) string {
	text := fmt.Sprintf("locked: %s@%s to %s", lock.Repo, lock.Revision, shortCommit(lock.Commit))
	if lock.Ignored {
		text += ", but not for this job: prefetch with its token, or inside its run"
	}
	return text
}

func unlinkedText(r api.Report, reason string, listed int) string {
	var repos []string
	for _, unlinked := range r.NotLinkedRepos {
		if unlinked.Reason == reason {
			repos = append(repos, unlinked.Repo.String())
		}
	}
	if len(repos) > listed {
		repos = append(repos[:listed], fmt.Sprint(len(repos)-listed, " more"))
	}
	if len(repos) == 0 {
		return "not linked: " + reason
	}
	return "not linked: " + strings.Join(repos, ", ") + ": " + reason
}

// remarks are the lines that follow the failures and misses, and how many were left out.
func remarks(r api.Report, listed int) (lines []string, more int) {
	var unfetched, locked, stale, metadata, unlinked []string
	for _, text := range r.ListErrors {
		unfetched = append(unfetched, "not fetched: "+text)
	}
	for _, lock := range r.Locked {
		locked = append(locked, lockText(lock))
	}
	for _, ref := range r.Stale {
		stale = append(stale, "stale: "+refName(ref)+", which upstream could not confirm")
	}
	for _, used := range r.Repos {
		if used.Files == 0 {
			metadata = append(metadata, "metadata only: "+refName(used.Ref))
		}
	}
	for _, reason := range r.NotLinked {
		unlinked = append(unlinked, unlinkedText(r, reason, listed))
	}
	for _, list := range [][]string{unfetched, locked, stale, unlinked, metadata} {
		lines, more = append(lines, First(list, listed)...), more+max(0, len(list)-listed)
	}
	return lines, more
}

// closing says what has been left out.
func closing(r api.Report, listed, more int) string {
	for _, length := range []int{len(r.Waiting), len(r.Failed), len(r.Missed)} {
		more += max(0, length-listed)
	}
	if more > 0 {
		return strings.TrimSpace(fmt.Sprintf("And %d more: see `hfcache report --all`, or --json. %s", more, leftOut(r)))
	}
	return leftOut(r)
}

func failureText(f api.Failure) string {
	return PlainText(fmt.Sprintf("failed %s (%s): %s", f.Name(), Count(f.Requests, "request", "requests"), f.Cause()))
}

// waitText is as in "15.0s on upstream, 1.0 MiB of 8.0 MiB".
func waitText(w api.Wait) string {
	text := Seconds(w.Seconds) + " on " + sourceName(w.Source)
	if w.Size > 0 {
		text += ", " + Size(w.Bytes) + " of " + Size(w.Size)
	} else {
		text += ", no answer yet"
	}
	if w.Prefetch {
		text += ", by its prefetch"
	}
	return text
}

// missText is as in "never seen before, from a peer".
func missText(m api.Miss) string {
	at := m.At.UTC().Format("2006-01-02 15:04:05 UTC")
	text := map[string]string{
		api.MissNeverSeen: "never seen before",
		api.MissNewCommit: "a new commit, changed from " + shortCommit(m.Had),
		api.MissEvicted:   "evicted at " + at,
		api.MissRemoved:   "removed at " + at,
		api.MissNoRoom:    "it does not fit in the cache",
	}[m.Reason]
	text = cmp.Or(text, "reason not recorded")
	if m.From != "" {
		text += "; from " + sourceName(m.From)
	}
	return text
}

// JobText is a job's report for a terminal or a log, with up to listed entries of each list.
func JobText(r api.Report, listed int) string {
	var out strings.Builder
	fmt.Fprintf(&out, "hfcache: job %s\n", PlainText(r.Job))
	writeColumns(&out, jobFigures(r))
	for _, w := range First(r.Waiting, listed) {
		fmt.Fprintf(&out, "  %s\n", PlainText("waiting for "+w.Name()+": "+waitText(w)))
	}
	for _, f := range First(r.Failed, listed) {
		fmt.Fprintf(&out, "  %s\n", failureText(f))
	}
	for _, f := range First(r.Missed, listed) {
		fmt.Fprintf(&out, "  %s\n", PlainText(fmt.Sprintf("missed %s/%s (%s): %s", f.Repo, f.Path, Size(f.Size), missText(f.Miss))))
	}
	lines, more := remarks(r, listed)
	for _, line := range append(lines, closing(r, listed, more)) {
		if line != "" {
			fmt.Fprintf(&out, "  %s\n", PlainText(line))
		}
	}
	return out.String()
}

// JobMarkdown is JobText for a step summary or an annotation.
func JobMarkdown(r api.Report, listed int) string {
	waiting := Table{Columns: []string{"waiting for", "so far"}}
	for _, w := range First(r.Waiting, listed) {
		waiting.Add(w.Name(), waitText(w))
	}
	failed := Table{Columns: []string{"failed", "cause", "requests"}, Figures: 1}
	for _, f := range First(r.Failed, listed) {
		failed.Add(f.Name(), f.Cause(), fmt.Sprint(f.Requests))
	}
	missed := Table{Columns: []string{"missed in", "file", "why", "size"}, Figures: 1}
	for _, f := range First(r.Missed, listed) {
		missed.Add(f.Repo.String(), f.Path, missText(f.Miss), Size(f.Size))
	}
	var bullets strings.Builder
	lines, more := remarks(r, listed)
	for _, line := range lines {
		fmt.Fprintf(&bullets, "- %s\n", ClippedMarkdown(line))
	}
	return blocks("### hfcache: job "+markdownText(r.Job), jobFigures(r).Markdown(), waiting.Markdown(), failed.Markdown(), missed.Markdown(),
		bullets.String(), closing(r, listed, more))
}
