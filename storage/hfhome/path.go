package hfhome

import "path/filepath"

// SnapshotDir is where the clients' cache in hubDir keeps the files of a commit.
func SnapshotDir(hubDir, kind, id, commit string) string {
	return filepath.Join(hubDir, FolderName(kind, id), snapshotsDir, commit)
}
