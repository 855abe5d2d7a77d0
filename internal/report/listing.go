package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
)

// SpaceText is a line on the disk.
func SpaceText(l api.Listing) string {
	return fmt.Sprintf("%s used of %s\n", Size(l.UsedBytes), Size(l.CapacityBytes))
}

// CommitsText is a table of the commits, and says what it leaves out.
func CommitsText(l api.Listing, now time.Time) string {
	table := Table{Columns: []string{"repo", "commit", "refs", "files", "size", "last used", "state"}}
	withPeers := slices.ContainsFunc(l.Commits, func(c api.Commit) bool { return len(c.Peers) > 0 })
	if withPeers {
		table.Columns = append(table.Columns, "also on")
	}
	for _, c := range l.Commits {
		used := "never"
		if !c.LastUsed.IsZero() {
			used = Ago(c.LastUsed, now)
		}
		cells := []string{repoName(c), shortCommit(c.Commit), strings.Join(c.Refs, ","), files(c), Size(c.Bytes), used, state(c, now)}
		if withPeers {
			cells = append(cells, peerCopies(c.Peers))
		}
		table.Add(cells...)
	}
	text := table.Text()
	if l.HiddenRepos > 0 {
		text += "Not named: " + Count(l.HiddenRepos, "repo", "repos") + " that upstream has not said to be public, or open to HF_TOKEN.\n"
	}
	if len(l.SilentPeers) > 0 {
		text += PlainText("No answer from "+strings.Join(l.SilentPeers, ", ")) + ".\n"
	}
	return text
}

// repoName is as in "openai-community/gpt2 (gpt2)".
func repoName(c api.Commit) string {
	var former []string
	for _, name := range c.FormerNames {
		former = append(former, name.String())
	}
	if len(former) == 0 {
		return c.Repo.String()
	}
	return c.Repo.String() + " (" + strings.Join(former, ", ") + ")"
}

func files(c api.Commit) string {
	if c.TotalFiles == 0 {
		return fmt.Sprint(c.Files, "/?")
	}
	return fmt.Sprint(c.Files, "/", c.TotalFiles)
}

func state(c api.Commit, now time.Time) string {
	state := c.State
	if c.Trusted {
		state += ", trusted"
	} else if c.Unconfirmed {
		state += ", unconfirmed"
	}
	if c.Pinned {
		state += ", pinned"
	}
	if c.KeptUntil.After(now) {
		state += ", kept"
	}
	if c.LinkedFiles > 0 {
		state += fmt.Sprintf(", %d linked", c.LinkedFiles)
	}
	return state
}

func peerCopies(peers []api.PeerCopy) string {
	var names []string
	for _, peer := range peers {
		state := api.Partial
		if peer.Complete {
			state = api.Complete
		}
		names = append(names, peer.Address+" ("+state+")")
	}
	return strings.Join(names, ", ")
}
