package prefetch

import (
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/prefetch/pick"
	"hfcache/storage/hfhome"
)

// maxQuietFile is the largest file that a client is taken to have read from its
// own cache after it only listed the repo, as vLLM does with configs.
const maxQuietFile = 32 << 20

// OwnCopies finds what a job may have read from the clients' cache in hubDir
// without asking for it. Weights and large files count only where the job asked
// for a snapshot, since other jobs may have left them there.
func OwnCopies(hubDir string) report.OwnCopies {
	return func(used api.UsedRepo) (paths []string) {
		if !hub.IsCommit(used.Commit) {
			return nil
		}
		// What cannot be read is not known to be there, and the list then says so.
		for path, size := range hfhome.Sizes(hubDir, hfhome.Snapshot{Kind: string(used.Repo.Kind), ID: used.Repo.ID, Commit: used.Commit}) {
			if hub.ValidPath(path) && (used.Snapshot || size <= maxQuietFile && !pick.IsWeights(path)) {
				paths = append(paths, path)
			}
		}
		slices.Sort(paths)
		return paths
	}
}
