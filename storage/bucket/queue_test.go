package bucket

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func flush(t *testing.T, q *queue) error { return q.wait(t.Context(), q.unfinished(), time.Time{}) }

func TestQueueKeepsTheLatestWriteAndItsOrder(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent()) // an idle queue has no goroutine
	q := newQueue(4, 10)
	release := make(chan struct{})
	var written []string
	for _, value := range []string{"first", "second", "third"} {
		q.add("a", []byte(value), func(context.Context) error {
			<-release
			written = append(written, value)
			return nil
		})
	}
	if data, _ := q.unwritten("a"); string(data) != "third" {
		t.Errorf("unwritten: %q", data)
	}
	close(release)
	must(t, flush(t, q))
	if !slices.Equal(written, []string{"first", "third"}) {
		t.Errorf("written: %v", written)
	}
}

func TestQueueReportsAFailureToAllWhoBeganBeforeIt(t *testing.T) {
	q := newQueue(1, 10)
	fail := func(context.Context) error { return errors.New("broken") }
	q.add("a", nil, fail)
	wantError(t, flush(t, q), "a: broken")
	wantError(t, flush(t, q), "a: broken")
	must(t, q.wait(t.Context(), nil, time.Now().Add(time.Microsecond)))

	q.add("a", nil, fail)
	q.add("a", nil, func(context.Context) error { return nil })
	must(t, flush(t, q))
}

func TestQueueDropsWhenFullOrClosed(t *testing.T) {
	q := newQueue(1, 3)
	for _, name := range []string{"running", "waits1", "waits2", "waits3", "extra"} {
		q.add(name, nil, func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
	}
	if err := q.wait(t.Context(), nil, time.Time{}); !errors.Is(err, errQueueFull) {
		t.Errorf("full: %v", err)
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, q.wait(impatient, q.unfinished(), time.Time{}), "stopped waiting")

	q.close()
	wantError(t, flush(t, q), "3 failed")
	q.add("late", nil, nil)
	if err := q.failed["late"].err; !errors.Is(err, errClosed) {
		t.Errorf("closed: %v", err)
	}
}
