package chaos

import (
	"context"
	"math/rand/v2"
	"net/http"
	"syscall"
	"time"

	"hfcache/internal/testkit/hubtest"
)

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(limit)))
}

// troubleTheHub injects faults until ctx ends, and then removes them all.
func (w *world) troubleTheHub(ctx context.Context, r *rand.Rand) {
	defer w.Hub.ClearFaults()
	// Fills must last long enough to be met by the other faults.
	w.Hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Throttle(12*mib))
	type injected struct {
		*hubtest.Fault
		name string
	}
	var recent []injected
	for sleep(ctx, upTo(r, 200*time.Millisecond)) {
		match, at := hubtest.Match{Class: hubtest.CDN, Method: http.MethodGet, Count: 1}, r.Int64N(9*mib)
		var effect hubtest.Effect
		var name string
		switch n := r.IntN(100); {
		case n < 10:
			name, effect = "corruptions", hubtest.CorruptAt(at)
		case n < 18:
			name, effect = "crawling ranges", hubtest.Throttle(1<<10)
		case n < 59:
			name, effect = "cuts", hubtest.CutAt(at)
		case n < 60:
			name, effect = "stalls", hubtest.StallAt(at)
		case n < 68:
			name, effect = "ignored ranges", hubtest.IgnoreRange()
		case n < 72:
			name, effect, match = "429s", hubtest.RateLimited(time.Second), hubtest.Match{Count: 1}
		case n < 85:
			name, effect, match = "503s", hubtest.Status(http.StatusServiceUnavailable), hubtest.Match{Count: 2}
		case n < 95:
			name, effect, match = "drops", hubtest.Drop(), hubtest.Match{Count: 2}
		default:
			w.Hub.ExpireURLs()
			w.Hub.Reset() // or its log would grow without end
			continue
		}
		// Faults that piled up would meet every retry, which is just an outage.
		if recent = append(recent, injected{w.Hub.Inject(match, effect), name}); len(recent) > 4 {
			if recent[0].Remove(); recent[0].Hits() > 0 {
				w.count(recent[0].name)
			}
			recent = recent[1:]
		}
	}
}

// troubleTheProcesses kills, stops and freezes servers, and runs commands beside
// them. The first is never ended, so that any leak has the whole run to show.
func (w *world) troubleTheProcesses(ctx context.Context, r *rand.Rand) {
	for sleep(ctx, upTo(r, 700*time.Millisecond)) {
		i := 1 + r.IntN(processes-1)
		switch n := r.IntN(100); {
		case n < 50:
			w.count("kills")
			w.server(i).Kill()
			w.start(i)
		case n < 70:
			w.count("stops")
			w.server(i).Stop().OK(w.t)
			w.start(i)
		case n < 77:
			w.count("freezes")
			frozen := w.server(r.IntN(processes))
			frozen.Signal(syscall.SIGSTOP)
			sleep(ctx, upTo(r, 5*time.Second))
			frozen.Signal(syscall.SIGCONT)
		default:
			w.count("commands")
			w.Run([]string{"gc", "ls", "verify"}[r.IntN(3)]).OK(w.t)
		}
	}
}
