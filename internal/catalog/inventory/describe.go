package inventory

import "hfcache/internal/api"

// Held reports whether the commit is more than a name: some of it is cached, or is to be.
func (h Holding) Held() bool { return len(h.Blobs) > 0 || h.Pinned }

// Describe is the holding as commands and routes give it.
func (h Holding) Describe() api.Commit {
	return api.Commit{
		Repo: h.Repo, Commit: h.Commit, Refs: append([]string{}, h.Refs...), Files: h.Files, TotalFiles: h.Total, Complete: h.Complete(),
		Bytes: h.Bytes, LastUsed: h.LastUsed.UTC(), Pinned: h.Pinned, KeptUntil: h.KeptUntil.UTC(), LinkedFiles: h.LinkedFiles,
	}
}
