package api

import (
	"slices"
	"strings"
)

// StatusRows is the most that a Status has in one list.
const StatusRows = 50

// Search sets the first repos and jobs whose names hold wanted, in any case, and how many do.
func (s *Status) Search(wanted string, repos []Repo, jobs []JobSummary) {
	wanted = strings.ToLower(strings.TrimSpace(wanted))
	s.Repos, s.ReposFound = search(repos, wanted, func(r Repo) (names []string) {
		for _, name := range r.Names() {
			names = append(names, strings.ToLower(name.String()))
		}
		return names
	})
	s.Jobs, s.JobsFound = search(jobs, wanted, func(j JobSummary) []string { return []string{strings.ToLower(j.Job)} })
}

// search puts an item of that very name first, so that each can be found.
func search[T any](items []T, wanted string, namesOf func(T) []string) (first []T, found int) {
	first = []T{}
	for _, item := range items {
		names := namesOf(item)
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, wanted) }) {
			continue
		}
		found++
		if slices.Contains(names, wanted) {
			first = slices.Insert(first, 0, item)
		} else if len(first) < StatusRows {
			first = append(first, item)
		}
	}
	return first[:min(len(first), StatusRows)], found
}
