package bucket

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

var (
	errQueueFull = errors.New("dropped: the upload queue is full")
	errClosed    = errors.New("dropped: shutting down")
)

// A job is one write. Its run and data may be replaced until it starts.
type job struct {
	name string
	run  func(context.Context) error
	data []byte // what a record's job writes; nil deletes
	done chan struct{}
}

// failure is the outcome of a name's last job.
type failure struct {
	err error
	at  time.Time
}

// A queue runs jobs in order of arrival, a few at a time and never two of one
// name at once. It has goroutines only while it has jobs.
type queue struct {
	ctx            context.Context
	cancel         context.CancelFunc
	workers, limit int
	wg             sync.WaitGroup

	mu      sync.Mutex
	order   []*job          // the waiting jobs
	waiting map[string]*job // the same, by name
	running map[string]*job
	failed  map[string]failure // at most limit entries
	lost    map[string]bool    // names whose last job had no data and failed; at most limit entries
}

func newQueue(workers, limit int) *queue {
	ctx, cancel := context.WithCancel(context.Background())
	return &queue{
		ctx: ctx, cancel: cancel, workers: workers, limit: limit,
		waiting: map[string]*job{}, running: map[string]*job{}, failed: map[string]failure{}, lost: map[string]bool{},
	}
}

// add never blocks. A waiting job of the same name is replaced.
func (q *queue) add(name string, data []byte, run func(context.Context) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j := q.waiting[name]; j != nil {
		j.run, j.data = run, data
		return
	}
	j := &job{name: name, run: run, data: data, done: make(chan struct{})}
	switch {
	case q.ctx.Err() != nil:
		q.finish(j, errClosed)
	case len(q.order) >= q.limit:
		q.finish(j, errQueueFull)
	default:
		q.order = append(q.order, j)
		q.waiting[name] = j
		q.dispatch()
	}
}

// dispatch starts what can start. The caller holds mu.
func (q *queue) dispatch() {
	for len(q.running) < q.workers {
		i := slices.IndexFunc(q.order, func(j *job) bool { return q.running[j.name] == nil })
		if i < 0 {
			return
		}
		j := q.order[i]
		q.order = slices.Delete(q.order, i, i+1)
		delete(q.waiting, j.name)
		q.running[j.name] = j
		q.wg.Go(func() {
			err := j.run(q.ctx)
			q.mu.Lock()
			defer q.mu.Unlock()
			delete(q.running, j.name)
			q.finish(j, err)
			q.dispatch()
		})
	}
}

// finish records a job's outcome. The caller holds mu.
func (q *queue) finish(j *job, err error) {
	delete(q.failed, j.name)
	delete(q.lost, j.name)
	if err != nil {
		for name := range q.failed {
			if len(q.failed) < q.limit {
				break
			}
			delete(q.failed, name) // wait will still report the newer failure
		}
		q.failed[j.name] = failure{err, time.Now()}
	}
	if err != nil && j.data == nil && len(q.lost) < q.limit {
		q.lost[j.name] = true
	}
	close(j.done)
}

// unwritten returns the data of a write that the bucket may not show yet.
// A deletion that failed stays one, so that a revoked grant is not read back.
func (q *queue) unwritten(name string) (data []byte, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j := q.waiting[name]; j != nil {
		return j.data, true
	}
	if j := q.running[name]; j != nil {
		return j.data, true
	}
	return nil, q.lost[name]
}

// unfinished lists the jobs, those of one name in the order they run.
func (q *queue) unfinished() []*job {
	q.mu.Lock()
	defer q.mu.Unlock()
	return append(slices.Collect(maps.Values(q.running)), q.order...)
}

// wait waits for jobs, and reports what has failed after since. It forgets
// nothing, since other callers must be told of the same failures.
func (q *queue) wait(ctx context.Context, jobs []*job, since time.Time) error {
	for _, j := range jobs {
		select {
		case <-j.done:
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting: %w", context.Cause(ctx))
		}
	}
	outcomes := map[string]error{}
	q.mu.Lock()
	for name, f := range q.failed {
		if !f.at.Before(since) {
			outcomes[name] = f.err
		}
	}
	q.mu.Unlock()
	if len(outcomes) == 0 {
		return nil
	}
	name := slices.Min(slices.Collect(maps.Keys(outcomes)))
	return fmt.Errorf("%d failed, such as %s: %w", len(outcomes), name, outcomes[name])
}

func (q *queue) close() {
	q.mu.Lock()
	q.cancel()
	for _, j := range q.order {
		q.finish(j, errClosed)
	}
	q.order = nil
	clear(q.waiting)
	q.mu.Unlock()
	q.wg.Wait()
}
