package prefetch

import (
	"io/fs"
	"os"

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
		snapshot := os.DirFS(hfhome.SnapshotDir(hubDir, string(used.Repo.Kind), used.Repo.ID, used.Commit))
		// What cannot be read is not known to be there, and the list then says so.
		_ = fs.WalkDir(snapshot, ".", func(path string, _ fs.DirEntry, _ error) error {
			info, err := fs.Stat(snapshot, path)
			if err == nil && !info.IsDir() && hub.ValidPath(path) && (used.Snapshot || info.Size() <= maxQuietFile && !pick.IsWeights(path)) {
				paths = append(paths, path)
			}
			return nil
		})
		return paths
	}
}
