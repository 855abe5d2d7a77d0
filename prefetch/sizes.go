package prefetch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"hfcache/internal/report"
	"hfcache/prefetch/matrix"
	"hfcache/storage/space"
)

// Sizes is what a dry run says of a fleet.
type Sizes struct {
	MaxSize int64   `json:"max_size,omitempty"`
	Jobs    []Total `json:"jobs,omitempty"`
	Runners []Total `json:"runners,omitempty"`
}

// Total is what one job needs, or all jobs of a kind of runner. Shared content counts once.
type Total struct {
	Runner string `json:"runner"`           // "" if the configs name none
	Models string `json:"models,omitempty"` // of a job
	Jobs   int    `json:"jobs,omitempty"`   // of a runner
	Files  int    `json:"files"`
	Bytes  int64  `json:"bytes"`
	// Incomplete is set if a repo has failed, so that the real total is larger.
	Incomplete bool  `json:"incomplete,omitempty"`
	Fits       *bool `json:"fits,omitempty"` // in MaxSize, if that is set

	room int64 // on a disk
}

// demand is the content that some tests need.
type demand struct {
	contents   map[content]bool
	incomplete bool
}

func (d *demand) add(other demand) {
	if d.contents == nil {
		d.contents = map[content]bool{}
	}
	maps.Copy(d.contents, other.contents)
	d.incomplete = d.incomplete || other.incomplete
}

// demands has what each test needs. What the user has named is under "".
func (r *run) demands() map[string]demand {
	demands := map[string]demand{}
	for _, t := range r.targets {
		for _, need := range t.needs {
			d, c := demands[need.Test], t.choices[choiceKey(need)]
			d.add(demand{incomplete: need.Optional == "" && (t.refusal != nil || c.err != nil)})
			for _, path := range c.Files {
				if f := t.files[path]; f != nil {
					d.contents[t.contentOf(f)] = true
				}
			}
			demands[need.Test] = d
		}
	}
	return demands
}

func (r *run) total(d demand) Total {
	total := Total{Files: len(d.contents), Incomplete: d.incomplete}
	for c := range d.contents {
		total.Bytes += c.size
		total.room += space.RoomFor(c.size)
	}
	if r.MaxSize > 0 {
		total.Fits = new(total.room <= space.RoomWithin(r.MaxSize))
	}
	return total
}

// measure sums up a dry run. A kind of runner that does not fit in MaxSize is a problem. All
// kinds together need not fit, since each has its own cache.
func (r *run) measure(jobs []matrix.JobTests) {
	r.sizes.MaxSize = r.MaxSize
	demands := r.demands()
	ofRunner, counts := map[string]demand{}, map[string]int{}
	for _, job := range jobs {
		var d demand
		for _, test := range append([]string{""}, job.Tests...) {
			d.add(demands[test])
		}
		total := r.total(d)
		total.Runner, total.Models = job.Runner, job.Models
		r.sizes.Jobs = append(r.sizes.Jobs, total)
		d.add(ofRunner[job.Runner])
		ofRunner[job.Runner] = d
		counts[job.Runner]++
	}
	slices.SortStableFunc(r.sizes.Jobs, func(a, b Total) int { return cmp.Compare(a.Runner, b.Runner) })
	for _, runner := range slices.Sorted(maps.Keys(ofRunner)) {
		d, count := ofRunner[runner], counts[runner]
		if runner != "" { // it also gets the jobs that name no runner
			d.add(ofRunner[""])
			count += counts[""]
		}
		total := r.total(d)
		total.Runner, total.Jobs = runner, count
		r.sizes.Runners = append(r.sizes.Runners, total)
		if total.tooLarge() {
			r.fail(fmt.Errorf("the plan for %s runner does not fit: %s", cmp.Or(runner, "any"), r.shortfall(total)))
		}
	}

	var all demand
	for _, d := range demands {
		all.add(d)
	}
	switch total := r.total(all); {
	case !total.tooLarge():
	case len(jobs) == 0:
		r.fail(fmt.Errorf("the plan does not fit: %s", r.shortfall(total)))
	case len(ofRunner) > 1:
		r.warnf("one cache for all kinds of runner would be too small: %s", r.shortfall(total))
	}
}

func (t Total) tooLarge() bool { return t.Fits != nil && !*t.Fits }

func (r *run) shortfall(t Total) string {
	return fmt.Sprintf("it needs %s, and --max-size %s has room for %s of files",
		report.Size(t.room), report.Size(r.MaxSize), report.Size(space.RoomWithin(r.MaxSize)))
}

// tables has one for the jobs and one for the kinds of runner, or none.
func (s Sizes) tables(rows int) []report.Table {
	if len(s.Jobs) == 0 {
		return nil
	}
	return []report.Table{
		s.table("Job", report.First(s.Jobs, rows), func(t Total) string { return t.Models }),
		s.table("Jobs", report.First(s.Runners, rows), func(t Total) string { return strconv.Itoa(t.Jobs) }),
	}
}

func (s Sizes) table(heading string, totals []Total, cell func(Total) string) report.Table {
	table := report.Table{Columns: []string{"Runner", heading, "Files", "Size"}}
	if s.MaxSize > 0 {
		table.Columns = append(table.Columns, "Fits in "+report.Size(s.MaxSize))
	}
	for _, t := range totals {
		size, fits := report.Size(t.Bytes), "yes"
		if t.Incomplete {
			size, fits = "at least "+size, "unknown"
		}
		if t.tooLarge() {
			fits = "no"
		}
		table.Add([]string{cmp.Or(t.Runner, "any"), cell(t), strconv.Itoa(t.Files), size, fits}[:len(table.Columns)]...)
	}
	return table
}
