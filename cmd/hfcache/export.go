package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/report"
	"hfcache/storage/digest"
)

func newExportCommand() *cobra.Command {
	var restricted bool
	cmd := directoryCommand(&cobra.Command{
		Use:   "export DEST [REPO[@REV]...]",
		Short: "Write the public part of the cache to a new directory, to be archived",
		Long: `Write the public part of the cache, or of the named repos, to the new directory DEST, for a
CI service's cache or a machine without a network. DEST is a cache directory, for --dir.

It has no private or gated repo, no secret, and nothing about tokens or jobs. Within --max-size,
pinned commits come first, then the most recently used. Files are linked where that is
possible, and the cache cannot evict them until DEST is deleted.

Standard output is a key that changes only when the content does.`,
		Example: `  hfcache export --max-size 5GB archive
  hfcache export --include-restricted archive meta-llama/Llama-3.1-8B && tar -cf archive.tar archive`,
		Args: cobra.MinimumNArgs(1),
	}, func(d *directory, args []string) error {
		if restricted && !onCommandLine(d.cmd, "include-restricted") {
			return usagef("%s would put private repos into every export: give --include-restricted on the command line", variableOf("include-restricted"))
		}
		commits, err := d.find(args[1:])
		if len(args) == 1 {
			err = d.inventory.Commits(func(c api.Commit, _ []digest.Blob) { commits = append(commits, c) })
		}
		if err != nil {
			return err
		}
		done, err := d.inventory.Export(d.cmd.Context(), expand(args[0]), commits, restricted)
		if err != nil {
			return fmt.Errorf("export to %s: %w", args[0], err)
		}
		d.sayLeftOut(done.NotPublic, "not known to be public")
		d.sayLeftOut(done.NoRoom, "beyond --max-size")
		newLogger(d.cmd).Info(fmt.Sprintf("exported %s (%s) of %s",
			report.Count(done.Files, "file", "files"), report.Size(done.Bytes), report.Count(done.Commits, "commit", "commits")))
		whole := len(done.NotPublic)+len(done.NoRoom) == 0
		switch err := d.print(done, "%s\n", done.Key); {
		case err != nil:
			return err
		case done.Commits == 0 && whole:
			return fmt.Errorf("%s is an empty export, since the cache holds nothing: check --dir", args[0])
		case done.Files == 0 && !whole && len(args) == 1:
			return fmt.Errorf("%s has no file, since all were left out: delete it, and add --include-restricted, raise --max-size, "+
				"or import again while upstream answers", args[0])
		case whole || len(args) == 1:
			return nil
		}
		return fmt.Errorf("%s lacks some of what was named: delete it, and add --include-restricted or raise --max-size", args[0])
	})
	cmd.Flags().BoolVar(&restricted, "include-restricted", false, "also export private and gated repos, and which tokens may read them; whoever gets DEST can read them")
	cmd.Flag("max-size").Usage = "most that DEST may take, like 5GB (default no limit)"
	_ = cmd.Flags().MarkHidden("min-free") // the flag exists, and has no effect here
	return cmd
}

func (d *directory) sayLeftOut(commits []inventory.LeftOut, why string) {
	log := newLogger(d.cmd)
	for _, c := range commits {
		log.Warn(fmt.Sprintf("left out %s (%s) of %s@%.12s: %s", report.Count(c.Files, "file", "files"), report.Size(c.Bytes), c.Repo, c.Commit, why))
	}
}
