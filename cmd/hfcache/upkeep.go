package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"hfcache/internal/report"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/layout"
	"hfcache/storage/migrate"
	"hfcache/storage/space"
)

func newGCCommand() *cobra.Command {
	var dryRun bool
	var claim string
	var authGrace time.Duration
	cmd := directoryCommand(&cobra.Command{
		Use:   "gc",
		Short: "Evict down to the limits and remove leftovers",
		Long: `Evict the least recently used files until --max-size and --min-free hold, and remove
abandoned partial files and old records. Snapshots that prefetch has placed in an --hf-home
are evicted too, once no ref points to them. A running cache does this by itself.`,
		Example:     "  hfcache gc --max-size 500GB --dry-run",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{withoutCache: goesOn},
	}, func(d *directory, _ []string) error {
		if d.store == nil {
			return d.printNothing(collected(dryRun, space.Collected{}, 0))
		}
		if claim != "" {
			files, err := migrate.ClaimHome(d.store, expand(claim))
			if err != nil {
				return fmt.Errorf("--claim-home takes an HF_HOME with a hub folder: %w", err)
			}
			newLogger(d.cmd).Info("claimed a home", "home", claim, "files", files)
		}
		records, sweepErr := d.inventory.Sweep(d.cmd.Context(), authGrace, dryRun)
		done, err := d.store.Disk.Collect(dryRun)
		verb := "removed"
		if dryRun {
			verb = "would remove"
		}
		if done.Over > 0 {
			err = errors.Join(err, fmt.Errorf("the cache stays %s over its limits: the rest is pinned, kept for a prefetch, needed by a ref in a home, or in use", report.Size(done.Over)))
		}
		return errors.Join(sweepErr, err, d.print(collected(dryRun, done, records), "%s %s (%s), %s (%s) and %s\n", verb, report.Count(done.Blobs, "file", "files"), report.Size(done.BlobBytes),
			report.Count(done.Leftovers, "leftover", "leftovers"), report.Size(done.LeftoverSize), report.Count(records, "old record", "old records")))
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be removed")
	cmd.Flags().StringVar(&claim, "claim-home", "", "also manage the files that an older hfcache linked into the --hf-home `DIR`")
	durationVar(cmd, &authGrace, "auth-grace", 0, "keep the access of tokens for this long, if that is more than 30 days and than the server's --auth-grace")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "claim-home")
	return cmd
}

// collected is the JSON output of gc.
func collected(dryRun bool, done space.Collected, records int) map[string]any {
	return map[string]any{
		"dry_run": dryRun, "evicted_files": done.Blobs, "leftovers": done.Leftovers, "records": records,
		"freed_bytes": done.BlobBytes + done.LeftoverSize, "over_limit_bytes": done.Over,
	}
}

// verified is the JSON output of verify.
func verified(files, bytes int64, bad []digest.Key, badInHomes []string) map[string]any {
	return map[string]any{"files": files, "bytes": bytes, "bad": bad, "bad_in_homes": badInHomes}
}

func newVerifyCommand() *cobra.Command {
	return directoryCommand(&cobra.Command{
		Use:         "verify",
		Short:       "Hash every cached file again and drop the bad ones",
		Long:        "Hash every cached file again and drop the bad ones, which are then fetched anew.\nFiles that prefetch has placed in an --hf-home are checked too. Exit 1 if any was bad.",
		Example:     "  hfcache verify --dir /var/cache/hfcache",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{withoutCache: goesOn},
	}, func(d *directory, _ []string) error {
		if d.store == nil {
			if d.flags.dir == "" && os.Getenv("HF_ENDPOINT") != "" {
				return fmt.Errorf("verify cannot check the cache at HF_ENDPOINT, and %w", d.absent)
			}
			return d.printNothing(verified(0, 0, []digest.Key{}, []string{}))
		}
		var mu sync.Mutex
		var files, bytes int64
		var errs []error
		bad := []digest.Key{}
		var group errgroup.Group
		group.SetLimit(runtime.GOMAXPROCS(0))
		scanErr := d.store.Blobs.Each(func(blob layout.BlobInfo) error {
			group.Go(func() error {
				err := d.store.Verify(blob.Key)
				if errors.Is(err, storage.ErrBadHead) {
					blob.Key = blob.Key.Head()
				}
				mu.Lock()
				defer mu.Unlock()
				if errors.Is(err, digest.ErrCorrupt) {
					bad = append(bad, blob.Key)
					errs = append(errs, fmt.Errorf("%s was bad and has been dropped", blob.Key))
				} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
					errs = append(errs, err)
				}
				files, bytes = files+1, bytes+blob.Size
				return nil
			})
			return nil
		})
		_ = group.Wait() // errors are in errs
		damage, mendErr := d.store.Disk.MendHomes(nil)
		badInHomes := []string{}
		for _, file := range damage {
			outcome := "removed: prefetch into that home again"
			if file.Mended {
				outcome = "replaced"
			}
			badInHomes, errs = append(badInHomes, file.Path), append(errs, fmt.Errorf("%s was bad and has been %s", file.Path, outcome))
			for _, kept := range file.Kept {
				errs = append(errs, errors.New(report.Kept(file.Path, kept)))
			}
		}
		return errors.Join(append(errs, scanErr, mendErr, d.print(verified(files, bytes, bad, badInHomes),
			"checked %s (%s): %d bad\n", report.Count(files, "file", "files"), report.Size(bytes), len(bad)+len(badInHomes)))...)
	})
}
