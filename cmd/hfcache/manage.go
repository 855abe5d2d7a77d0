package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/prefetch"
	"hfcache/storage"
	"hfcache/storage/dir"
)

// directory is a cache directory that a command works on, beside any servers.
type directory struct {
	store     *storage.Store
	inventory *inventory.Inventory
	cmd       *cobra.Command
	output    jsonFlag
}

func (d *directory) print(result any, format string, args ...any) error {
	return d.output.print(d.cmd, result, fmt.Sprintf(format, args...))
}

// directoryCommand completes a command that needs no server. Unless it may
// create one, the directory must exist: a mistyped --dir is not an empty cache.
func directoryCommand(cmd *cobra.Command, run func(d *directory, args []string) error) *cobra.Command {
	var flags dirFlags
	d := &directory{cmd: cmd}
	flags.register(cmd)
	d.output.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := flags.storeConfig(newLogger(cmd))
		if err != nil {
			return err
		}
		if err := dir.Recognize(cfg.Dir); err != nil && cmd.Annotations[createsDirectory] == "" {
			if !errors.Is(err, fs.ErrNotExist) {
				return err
			} else if flags.dir != "" {
				return fmt.Errorf("there is no cache at --dir: %w", err)
			}
		}
		if d.store, err = storage.Open(cfg); err != nil {
			return err
		}
		defer d.store.Close()
		d.inventory = inventory.New(d.store, cfg.Log)
		return run(d, args)
	}
	return cmd
}

const createsDirectory = "creates-directory"

// commitRow is a cached commit in JSON output.
type commitRow struct {
	Repo       hub.Repo  `json:"repo"`
	Commit     string    `json:"commit"`
	Refs       []string  `json:"refs"`
	Files      int       `json:"files"`
	TotalFiles int       `json:"total_files"` // 0 if unknown
	Complete   bool      `json:"complete"`
	Bytes      int64     `json:"bytes"`
	LastUsed   time.Time `json:"last_used,omitzero"`
	Pinned     bool      `json:"pinned"`
	KeptUntil  time.Time `json:"kept_until,omitzero"`
}

func rowOf(h inventory.Holding) commitRow {
	return commitRow{h.Repo, h.Commit, append([]string{}, h.Refs...), h.Files, h.Total, h.Complete(), h.Bytes, h.LastUsed.UTC(), h.Pinned, h.KeptUntil.UTC()}
}

func (r commitRow) name() string { return r.Repo.String() + "@" + r.Commit[:12] }

// find returns the commits that names stand for, and an error for each name that stands for none.
func (d *directory) find(names []string) (holdings []inventory.Holding, err error) {
	for _, name := range names {
		repo, revision, parseErr := prefetch.ParseName(name)
		if parseErr != nil {
			return nil, usagef("%v", parseErr)
		}
		found, findErr := d.inventory.Find(repo, revision)
		for _, h := range found {
			if !slices.ContainsFunc(holdings, func(other inventory.Holding) bool { return other.Repo == h.Repo && other.Commit == h.Commit }) {
				holdings = append(holdings, h)
			}
		}
		err = errors.Join(err, findErr)
	}
	return holdings, err
}

func newLsCommand() *cobra.Command {
	return directoryCommand(&cobra.Command{
		Use:     "ls [REPO[@REV]...]",
		Short:   "List the cached repos and commits, and the keeps, homes and jobs that hold them",
		Example: "  hfcache ls\n  hfcache ls --json openai-community/gpt2",
	}, func(d *directory, args []string) error {
		rows := []commitRow{}
		add := func(h inventory.Holding) {
			if len(h.Blobs) > 0 || h.Pinned {
				rows = append(rows, rowOf(h))
			}
		}
		holdings, err := d.find(args)
		if len(args) == 0 {
			err = d.inventory.Holdings(add)
		} else if isUsage(err) {
			return err
		}
		for _, h := range holdings {
			add(h)
		}
		space := d.store.Measure()
		result := map[string]any{"commits": rows, "used_bytes": space.Used, "capacity_bytes": space.Capacity}
		text := commitTable(rows)
		if len(args) == 0 {
			holders, holdersErr := d.holders()
			result["keeps"], result["homes"], result["views"] = holders.keeps, holders.homes, holders.views
			text, err = text+holders.text(), errors.Join(err, holdersErr)
		}
		return errors.Join(err, d.print(result, "%s%s used of %s\n", text, report.Size(space.Used), report.Size(space.Capacity)))
	})
}

func commitTable(rows []commitRow) string {
	table := report.Table{Columns: []string{"repo", "commit", "refs", "files", "size", "last used", "state"}}
	for _, r := range rows {
		total, used, state := "?", "never", "partial"
		if r.TotalFiles > 0 {
			total = fmt.Sprint(r.TotalFiles)
		}
		if !r.LastUsed.IsZero() {
			used = humanize.Time(r.LastUsed)
		}
		if r.Complete {
			state = "complete"
		}
		if r.Pinned {
			state += ", pinned"
		}
		if !r.KeptUntil.IsZero() {
			state += ", kept"
		}
		table.Add(r.Repo.String(), r.Commit[:12], strings.Join(r.Refs, ","), fmt.Sprint(r.Files, "/", total), report.Size(r.Bytes), used, state)
	}
	return table.Text()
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
		holdings, err := d.find(args)
		if isUsage(err) {
			return err
		}
		rows, text := []commitRow{}, ""
		holdings = slices.DeleteFunc(holdings, func(h inventory.Holding) bool {
			if row := rowOf(h); h.Pinned {
				err = errors.Join(err, fmt.Errorf("%s is pinned: run `hfcache unpin %[1]s` first", row.name()))
			} else {
				rows, text = append(rows, row), text+"removed "+row.name()+"\n"
			}
			return h.Pinned
		})
		freed, removeErr := d.inventory.Remove(holdings)
		d.store.Measure() // what has gone may not have been counted yet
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
	holdings, err := d.find(names)
	if isUsage(err) {
		return err
	}
	change, verb := d.inventory.Pin, "pinned"
	if !pinned {
		change, verb = d.inventory.Unpin, "unpinned"
	}
	rows, text := []commitRow{}, ""
	for _, h := range holdings {
		if changeErr := change(h); changeErr != nil {
			err = errors.Join(err, changeErr)
			continue
		}
		h.Pinned = pinned
		rows, text = append(rows, rowOf(h)), text+verb+" "+rowOf(h).name()+"\n"
	}
	return errors.Join(err, d.print(map[string]any{verb: rows}, "%s", text))
}
