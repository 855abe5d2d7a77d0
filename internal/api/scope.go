package api

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// An endpoint is a cache's URL, and then any of these in this order, each with a name.
const (
	// RunPrefix takes the key of a job that `run` has started. It tells the job from others who know its id.
	RunPrefix = "/-/runs/"
	// ViewPrefix takes a view's name. Files that are asked for under it are linked into that view.
	ViewPrefix = "/-/views/"
	// JobPrefix takes a job's id.
	JobPrefix = "/-/jobs/"
)

// Scope is the names that follow those prefixes. Any may be empty.
type Scope struct{ Run, View, Job string }

// CutScope takes a Scope off the start of a path. It does not check the names.
func CutScope(path string) (s Scope, rest string) {
	s.Run, rest = cutName(path, RunPrefix)
	s.View, rest = cutName(rest, ViewPrefix)
	s.Job, rest = cutName(rest, JobPrefix)
	return s, cmp.Or(rest, "/")
}

func cutName(path, prefix string) (name, rest string) {
	named, ok := strings.CutPrefix(path, prefix)
	if !ok || named == "" {
		return "", path
	}
	name, _, _ = strings.Cut(named, "/")
	return name, named[len(name):]
}

// Path is the form that CutScope reads.
func (s Scope) Path() (path string) {
	if s.Run != "" {
		path += RunPrefix + s.Run
	}
	if s.View != "" {
		path += ViewPrefix + s.View
	}
	if s.Job != "" {
		path += JobPrefix + s.Job
	}
	return path
}

var jobID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// CheckJobID returns an error unless id can name a job scope.
func CheckJobID(id string) error {
	if !jobID.MatchString(id) {
		return fmt.Errorf("%q is not a job id: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", id)
	}
	return nil
}

// Root is the client's endpoint outside any run, view or job.
func (c *Client) Root() string {
	root := c.endpoint
	for _, prefix := range []string{RunPrefix, ViewPrefix, JobPrefix} {
		root, _, _ = strings.Cut(root, prefix)
	}
	return root
}

func (c *Client) scope() Scope {
	s, _ := CutScope(strings.TrimPrefix(c.endpoint, c.Root()))
	return s
}

func (c *Client) in(s Scope) *Client {
	other := *c
	other.endpoint = c.Root() + s.Path()
	return &other
}

// Job is the id of the client's job, or "".
func (c *Client) Job() string { return c.scope().Job }

// RunKey returns the key in the client's endpoint, or "".
func (c *Client) RunKey() string { return c.scope().Run }

// InJob returns a client of the same cache inside a job's scope.
func (c *Client) InJob(id string) *Client { return c.in(Scope{c.RunKey(), c.scope().View, id}) }

// InView returns a client of the same cache and job whose endpoint links into a view.
func (c *Client) InView(name string) *Client { return c.in(Scope{c.RunKey(), name, c.Job()}) }

// InRun returns a client whose endpoint has a run's key. One that it has already stays.
func (c *Client) InRun(key string) *Client {
	return c.in(Scope{cmp.Or(c.RunKey(), key), c.scope().View, c.Job()})
}
