package catalog

import (
	"errors"
	"net/http"
	"slices"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// ConfirmBranch makes an imported commit the answer for a branch or tag in an outage,
// if upstream shows that it has been on it. A commit that this cache has seen there stays.
func (c *Catalog) ConfirmBranch(req *Request, repo hub.Repo, revision, commit string) error {
	start := c.patientAttempt(req, repo, revision)
	if ref, ok := c.records.Refs.Read(start.refKey()); ok && ref.Commit != commit && c.knowsFiles(start.key, ref.Commit) {
		return nil
	}
	_, err := answer(start, func(a *attempt) (none struct{}, err error) {
		if err := a.pass.Refusal(); err != nil {
			return none, err
		}
		if err := a.resolve(); err != nil || a.commit == commit {
			return none, err
		}
		a.commit, a.fixed = commit, true
		if err := a.confirmOn(revision, true); err != nil {
			return none, err
		}
		// The branch has moved on. Without a time, this serves only while upstream cannot be asked.
		a.records.Refs.Put(a.refKey(), records.Ref{Revision: revision, Commit: commit})
		return none, nil
	})
	return err
}

func (c *Catalog) knowsFiles(key hub.Repo, commit string) bool {
	_, listed := c.records.Listings.Read(records.RevisionKey{Repo: key, Revision: commit})
	return listed || len(c.records.FilesOf(key, commit)) > 0
}

// orImported runs op. Where upstream refuses, lacks the revision or cannot be asked,
// it answers from an import that the operator trusts, if there is one.
func (a *attempt) orImported(op func(*attempt) error) (err error) {
	// An upstream that has refused need not be asked again, and a silent one would be waited for.
	early := a.pass.Refusal() != nil || a.pass.Silent
	if !early {
		err = op(a)
		if !hub.IsOutage(err) && !hub.IsRefusal(err) && hub.CodeOf(err) != hub.CodeRevisionNotFound {
			return err
		}
	}
	if trusted := a.trustedImport(); trusted != nil {
		if trustedErr := op(trusted); !errors.Is(trustedErr, errNotImported) {
			a.req.Stale = true
			if a.revision != "" {
				a.commit = trusted.commit
			}
			return trustedErr
		}
	}
	if early {
		return op(a)
	}
	return err
}

// errNotImported is the answer to a question that an import cannot settle.
var errNotImported = hub.Errorf(http.StatusNotFound, "an imported repo has only its files")

// trustedImport returns an attempt that sees one imported commit, and nothing that upstream has given anyone.
func (a *attempt) trustedImport() *attempt {
	// A peer would take the repo for a public one.
	if a.req.Caller.Member || a.req.UpstreamOnly || a.mustAsk {
		return nil
	}
	record, ok := a.records.Imports.Read(a.key)
	if !ok || !record.Trusted {
		return nil
	}
	commit := record.Refs[a.revision]
	if a.fixed {
		commit = a.commit
	}
	candidates := []string{commit}
	if a.revision == "" { // the question is about the repo as a whole
		candidates = record.Commits
	}
	for _, commit := range candidates {
		listing, ok := a.records.Listings.Read(records.ImportedListing(a.key, commit))
		if ok && slices.Contains(record.Commits, commit) {
			trusted := *a
			trusted.key.ID += "+imported" // no repo has such a name, so no record answers for it
			trusted.pass, trusted.imported = a.pass.Trusted(), listing
			trusted.commit, trusted.fixed = commit, true
			return &trusted
		}
	}
	return nil
}
