package api

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"hfcache/internal/hub"
)

func setAll(v reflect.Value, n int) {
	if v.Kind() != reflect.Struct {
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
		return
	}
	for i := range v.NumField() {
		if v.Field(i).Type() != reflect.TypeFor[Limit]() { // it is no sum, but follows from the sums
			setAll(v.Field(i), n)
		}
	}
}

func TestUsageAddsEveryField(t *testing.T) {
	var one, two Usage
	setAll(reflect.ValueOf(&one).Elem(), 1)
	setAll(reflect.ValueOf(&two).Elem(), 2)
	if one.Plus(one) != two || two.Minus(one) != one {
		t.Errorf("1+1 is %+v, and 2-1 is %+v", one.Plus(one), two.Minus(one))
	}
}

func TestMergedReportsNameEachThingOnce(t *testing.T) {
	repo, commit := hub.Repo{Kind: hub.Model, ID: "o/m"}, strings.Repeat("c", 40)
	early, late := time.Unix(1, 0), time.Unix(2, 0)
	file := func(revision, path string, probed, unread bool) UsedFile {
		return UsedFile{Repo: repo, Revision: revision, Commit: commit, Path: path, Probed: probed, Unread: unread}
	}
	failure := func(revision, path string, requests int64, last time.Time) Failure {
		return Failure{Subject: Subject{Repo: repo, Revision: revision, Path: path}, Status: 502, Message: "down", Requests: requests, Last: last}
	}
	a := Report{
		Job: "j", Started: early, LastUsed: early, Usage: Usage{Hits: 1},
		Used:   []UsedFile{file("v1", "read", true, false), file("v1", "probed", false, true)},
		Repos:  []UsedRepo{{Ref: Ref{repo, "v1", commit}}, {Ref: Ref{Repo: repo}}},
		Failed: []Failure{failure("v1", "old", 1, early), failure("v1", "both", 1, early)},
	}
	b := Report{
		Job: "j", Started: late, LastUsed: late, Usage: Usage{Hits: 2},
		Used:   []UsedFile{file(commit, "read", false, false), file(commit, "probed", true, false)},
		Repos:  []UsedRepo{{Ref: Ref{repo, commit, commit}, Snapshot: true}},
		Failed: []Failure{failure(commit, "both", 2, late)},
	}
	want := Report{
		Job: "j", Started: early, LastUsed: late, Usage: Usage{Hits: 3}, Missed: []UsedFile{}, Stale: []Ref{}, Locked: []Lock{}, NotLinked: []string{}, Queries: []UsedQuery{},
		Waiting: []Wait{}, NotLinkedRepos: []UnlinkedRepo{},
		Used:   []UsedFile{file("v1", "probed", true, false), file("v1", "read", false, false)},
		Repos:  []UsedRepo{{Ref: Ref{repo, "v1", commit}, Files: 2, Snapshot: true}},
		Failed: []Failure{failure("v1", "both", 3, late), failure("v1", "old", 1, early)},
	}
	for _, got := range []Report{MergeReports(a, b), MergeReports(b, a), MergeReports(MergeReports(a), MergeReports(b))} {
		if !reflect.DeepEqual(got, want) {
			text, _ := json.Marshal(got)
			t.Errorf("got %s", text)
		}
	}
}
