package matrix

import (
	"strings"

	"hfcache/prefetch/textfile"
)

// OutputName is the name of the matrix among a GitHub Actions step's outputs.
const OutputName = "benchmark_matrix"

// Matrix is the jobs in the form of a GitHub Actions strategy.
type Matrix struct {
	Include []Job `json:"include"`
}

// ParseJobs reads a matrix as JSON or as the Python script prints it: alone,
// or as the step's output among other lines. A list of jobs or one job will do.
func ParseJobs(file textfile.File) ([]Job, error) {
	root, err := outputLine(file).YAML()
	if err != nil {
		return nil, err
	}
	if root.Kind == textfile.Null {
		return nil, root.Errorf("the matrix is empty: did the step that writes it fail?")
	}
	entries := root.Each()
	if include := root.Get("include"); include.Kind != textfile.Null {
		entries = include.Each()
	}
	jobs := []Job{}
	for _, entry := range entries {
		models, err := entry.Get("models").Strings()
		if err != nil || len(models) == 0 {
			return nil, entry.Errorf(`expected a matrix such as {"include": [{"runner": "LABEL", "models": "owner/name"}]}`)
		}
		jobs = append(jobs, Job{Runner: entry.Get("runner").Text, Models: strings.Join(splitList(models...), ",")})
	}
	return jobs, nil
}

// outputLine reduces a log or a GITHUB_OUTPUT file to the matrix in it, which
// stays on its line.
func outputLine(file textfile.File) textfile.File {
	for i, line := range strings.Split(file.Text, "\n") {
		for _, prefix := range []string{OutputName + "=", "::set-output name=" + OutputName + "::"} {
			if value, ok := strings.CutPrefix(strings.TrimSpace(line), prefix); ok {
				file.Text = strings.Repeat("\n", i) + value
			}
		}
	}
	return file
}
