package stall

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheSendersSilenceCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, timer := Start(t.Context(), time.Second)
		from, to := io.Pipe()
		context.AfterFunc(ctx, func() { _ = to.CloseWithError(ctx.Err()) })
		body := timer.Receiving(from)
		defer body.Close()
		for range 5 {
			time.Sleep(time.Minute) // the consumer is slow
			time.AfterFunc(900*time.Millisecond, func() { _, _ = to.Write([]byte("x")) })
			if _, err := body.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
		}
		start := time.Now()
		if _, err := body.Read(make([]byte, 1)); !errors.Is(err, ErrStalled) || time.Since(start) != time.Second {
			t.Errorf("after %s: %v", time.Since(start), err)
		}
	})
}

func TestAnUploadLastsWhileItMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, timer := Start(t.Context(), time.Second)
		defer timer.Stop()
		body := timer.Sending(strings.NewReader("12345"))
		for range 5 {
			time.Sleep(900 * time.Millisecond)
			if _, err := body.Read(make([]byte, 1)); err != nil || ctx.Err() != nil {
				t.Fatal(err, ctx.Err())
			}
		}
		<-ctx.Done()
		if err := timer.Explain(io.ErrClosedPipe); !errors.Is(err, ErrStalled) {
			t.Error(err)
		}
	})
}

func TestAQueuedTransferWaitsWhileOthersMove(t *testing.T) {
	for beats, want := range map[int]time.Duration{0: time.Second, 2: 2 * time.Second, 10: queueFactor * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var others Pulse
			for i := range beats {
				defer time.AfterFunc(time.Duration(i+1)*time.Second/2, others.Beat).Stop()
			}
			start := time.Now()
			ctx, timer := Start(t.Context(), time.Second)
			timer.Among(&others)
			if <-ctx.Done(); time.Since(start) != want {
				t.Errorf("with %d beats it ended after %s, want %s", beats, time.Since(start), want)
			}
		})
	}
}
