package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/prefetch"
	"hfcache/storage"
	"hfcache/storage/dir"
	"hfcache/storage/migrate"
)

// directory is a cache directory that a command works on, beside any servers.
type directory struct {
	flags     dirFlags
	absent    error // says that there is no cache, and then there is no store
	store     *storage.Store
	inventory *inventory.Inventory
	cmd       *cobra.Command
	output    jsonFlag
}

func (d *directory) print(result any, format string, args ...any) error {
	return d.output.print(d.cmd, result, fmt.Sprintf(format, args...))
}

// The annotation withoutCache says what a directory command does where there is
// no cache. Without the annotation it fails.
const (
	withoutCache = "without-cache"
	createsOne   = "create"
	goesOn       = "go-on" // with no store
)

// directoryCommand completes a command that needs no server.
func directoryCommand(cmd *cobra.Command, run func(d *directory, args []string) error) *cobra.Command {
	d := &directory{cmd: cmd}
	d.flags.register(cmd)
	d.output.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if onCommandLine(cmd, "endpoint") || onCommandLine(cmd, "endpoint-file") {
			return run(d, args)
		}
		if err := d.open(); err != nil {
			return err
		}
		if d.store != nil {
			defer d.store.Close()
			d.warnOfOtherCache()
		}
		return run(d, args)
	}
	return cmd
}

// open sets either store or absent. A mistyped --dir is not an empty cache.
func (d *directory) open() error {
	cfg, err := d.flags.storeConfig(newLogger(d.cmd))
	if err != nil {
		return err
	}
	if rule := d.cmd.Annotations[withoutCache]; rule != createsOne {
		switch err := dir.Recognize(cfg.Dir); {
		case errors.Is(err, fs.ErrNotExist) && d.flags.dir != "":
			return fmt.Errorf("there is no cache at --dir %s: it does not exist", cfg.Dir)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case dir.Unused(cfg.Dir):
			d.absent = fmt.Errorf("there is no cache at %s: name a cache's directory with --dir, on its own machine", cfg.Dir)
			if rule == goesOn {
				return nil
			}
			return d.absent
		}
	}
	if d.store, err = migrate.Open(cfg); err == nil {
		d.inventory = inventory.New(d.store, cfg.Log)
	}
	return err
}

// printNothing warns that there is no cache, and gives the JSON of an empty one.
func (d *directory) printNothing(result any) error {
	warn(d.cmd, d.absent)
	return d.output.print(d.cmd, result, "")
}

func nameOf(c api.Commit) string { return c.Repo.String() + "@" + c.Commit[:12] }

// find returns the commits that names stand for, and an error for each name that stands for none.
func (d *directory) find(names []string) ([]api.Commit, error) {
	return findEach(names, d.inventory.Find)
}

func findEach(names []string, find func(hub.Repo, string) ([]api.Commit, error)) (commits []api.Commit, err error) {
	for _, name := range names {
		repo, revision, parseErr := prefetch.ParseName(name)
		if parseErr != nil {
			return nil, usagef("%v", parseErr)
		}
		found, findErr := find(repo, revision)
		for _, c := range found {
			if !slices.ContainsFunc(commits, func(other api.Commit) bool { return other.Repo == c.Repo && other.Commit == c.Commit }) {
				commits = append(commits, c)
			}
		}
		err = errors.Join(err, findErr)
	}
	return commits, err
}

func newRmCommand() *cobra.Command {
	return directoryCommand(&cobra.Command{
		Use:   "rm REPO[@REV]...",
		Short: "Remove repos or commits from the cache",
		Long: `Remove repos or commits from the cache, from keeps, and from every --hf-home that prefetch
has placed them in. Files that another commit has too stay, and so do pinned commits.`,
		Example: "  hfcache rm openai-community/gpt2\n  hfcache rm google-t5/t5-small@main",
		Args:    cobra.MinimumNArgs(1),
	}, func(d *directory, args []string) error {
		commits, err := d.find(args)
		if isUsage(err) {
			return err
		}
		rows, text := []api.Commit{}, ""
		commits = slices.DeleteFunc(commits, func(c api.Commit) bool {
			if c.Pinned {
				err = errors.Join(err, fmt.Errorf("%s is pinned: run `hfcache unpin %[1]s` first", nameOf(c)))
			} else {
				rows, text = append(rows, c), text+"removed "+nameOf(c)+"\n"
			}
			return c.Pinned
		})
		freed, removeErr := d.inventory.Remove(commits)
		d.store.Disk.Measure() // what has gone may not have been counted yet
		if removeErr != nil {
			return errors.Join(err, removeErr)
		}
		return errors.Join(err, d.print(map[string]any{"removed": rows, "freed_bytes": freed}, "%sfreed %s\n", text, report.Size(freed)))
	})
}

func newPinCommand() *cobra.Command {
	return directoryCommand(&cobra.Command{
		Use:     "pin REPO[@REV]...",
		Short:   "Shield cached commits from eviction",
		Long:    "Shield cached commits from eviction until they are unpinned. Without a revision, all of the repo's cached commits are meant.",
		Example: "  hfcache pin openai-community/gpt2@main",
		Args:    cobra.MinimumNArgs(1),
	}, func(d *directory, args []string) error { return d.setPins(args, true) })
}

func newUnpinCommand() *cobra.Command {
	return directoryCommand(&cobra.Command{
		Use:     "unpin REPO[@REV]...",
		Short:   "Let pinned commits be evicted again",
		Example: "  hfcache unpin openai-community/gpt2",
		Args:    cobra.MinimumNArgs(1),
	}, func(d *directory, args []string) error { return d.setPins(args, false) })
}

func (d *directory) setPins(names []string, pinned bool) error {
	commits, err := d.find(names)
	if isUsage(err) {
		return err
	}
	change, verb := d.inventory.Pin, "pinned"
	if !pinned {
		change, verb = d.inventory.Unpin, "unpinned"
	}
	rows, text := []api.Commit{}, ""
	for _, c := range commits {
		if changeErr := change(c); changeErr != nil {
			err = errors.Join(err, changeErr)
			continue
		}
		c.Pinned = pinned
		rows, text = append(rows, c), text+verb+" "+nameOf(c)+"\n"
	}
	return errors.Join(err, d.print(map[string]any{verb: rows}, "%s", text))
}
