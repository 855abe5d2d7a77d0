package dir

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"
)

// One process marks a download as unverified just as another, which has verified it, clears the mark.
func TestTouchSucceedsBesideARemoval(t *testing.T) {
	d := open(t, t.TempDir())
	mark := d.Path("records", "mark")
	ctx, stop := context.WithCancel(t.Context())
	var removing sync.WaitGroup
	defer removing.Wait()
	defer stop()
	removing.Go(func() {
		for ctx.Err() == nil {
			_ = os.Remove(mark)
		}
	})
	for range 500 {
		must(t, d.Touch(mark, time.Now()))
	}
}
