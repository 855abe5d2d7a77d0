package main

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/storage"
	"hfcache/storage/hfhome"
)

// importResult is the JSON output of import.
type importResult struct {
	Repos         int      `json:"repos"`
	Linked        int      `json:"linked"`
	Copied        int      `json:"copied"`
	AlreadyCached int      `json:"already_cached"`
	Bytes         int64    `json:"bytes"` // linked and copied
	Failed        []string `json:"failed"`
}

func newImportCommand() *cobra.Command {
	return directoryCommand(&cobra.Command{
		Use:   "import [HF_HUB_CACHE]",
		Short: "Adopt the files of an existing Hugging Face cache",
		Long: `Adopt the files of a huggingface_hub cache (by default this user's), verified, and by link where
both are on one file system. The source is not changed. Upstream still decides who may read each repo.`,
		Example:     "  hfcache import ~/.cache/huggingface/hub",
		Args:        cobra.MaximumNArgs(1),
		Annotations: map[string]string{withoutCache: createsOne},
	}, func(d *directory, args []string) error {
		source := hubCache()
		if len(args) > 0 {
			source = args[0]
		}
		repos, err := hfhome.Scan(source)
		if err == nil && len(repos) == 0 {
			err = fmt.Errorf("%s holds no folder like models--owner--name: name the hub folder, usually $HF_HOME/hub", source)
		}
		if err != nil {
			return err
		}
		result := importResult{Repos: len(repos), Failed: []string{}}
		for _, repo := range repos {
			d.importRepo(repo, &result)
		}
		if err = d.print(result, "imported %s from %s: %d files linked, %d copied, %d cached already\n",
			report.Size(result.Bytes), report.Count(result.Repos, "repo", "repos"), result.Linked, result.Copied, result.AlreadyCached); len(result.Failed) > 0 {
			err = fmt.Errorf("%s left out; a job that needs one fetches it", report.Count(len(result.Failed), "file was", "files were"))
		}
		return err
	})
}

func (d *directory) importRepo(source hfhome.Repo, result *importResult) {
	log := newLogger(d.cmd)
	var mu sync.Mutex
	fail := func(what string, err error) {
		log.Warn("not imported", "what", what, "err", err)
		result.Failed = append(result.Failed, fmt.Sprintf("%s: %v", what, err))
	}
	repo, err := hub.ParseRepo(source.Kind + "/" + source.ID)
	if err != nil {
		fail(source.ID, err)
		return
	}
	log.Info("importing", "repo", repo, "files", len(source.Files))
	for _, problem := range source.Problems {
		fail(repo.String(), problem)
	}
	// Commits share most of their files, and each is to be hashed once.
	bySource := map[string][]hfhome.File{}
	for _, f := range source.Files {
		bySource[f.Source] = append(bySource[f.Source], f)
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, files := range bySource {
		group.Go(func() error {
			for _, f := range files {
				how, err := d.inventory.Import(repo, f)
				mu.Lock()
				if err != nil {
					fail(repo.String()+"/"+f.Path, err)
				} else {
					result.add(how, f.Size)
				}
				mu.Unlock()
			}
			return nil
		})
	}
	_ = group.Wait() // failures are in result
	for revision, commit := range source.Refs {
		d.inventory.ImportRef(repo, revision, commit)
	}
}

func (r *importResult) add(how storage.Adoption, bytes int64) {
	switch how {
	case storage.AlreadyCached:
		r.AlreadyCached++
		return
	case storage.Linked:
		r.Linked++
	case storage.Copied:
		r.Copied++
	}
	r.Bytes += bytes
}
