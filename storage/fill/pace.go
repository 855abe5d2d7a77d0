package fill

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"hfcache/internal/retry"
)

// How long to look at a connection follows from the source's latency, which is the
// shortest time that it has taken to answer.
const (
	warmUpTrips = 10 // that a new connection may need to reach its speed
	windowTrips = 4
	minWindow   = 30 * time.Millisecond
	// A connection whose bytes come in bursts is judged only after maxWindow.
	maxWindow = 2 * time.Second

	// A connection crawls if one in fastShare of its siblings is crawlRatio times as
	// fast, and it would need more than crawlTime for the rest.
	fastShare  = 10
	crawlRatio = 4
	crawlTime  = time.Second
	pastRates  = 64
	// A link is full if answers lately take queueRatio times the latency, and minQueue more.
	// Connections then take turns at being slow, and what one loses the others gain. So
	// one is looked at for maxWindow, and must be fullRatio times slower.
	queueRatio, minQueue = 4, 20 * time.Millisecond
	fullRatio            = 16
	fullFor              = 5 * time.Second
	// modestRate stands in for a sibling, so that a connection that has none can crawl too.
	modestRate = 128 << 10
)

// link records whether this host's network is saturated. All downloads share it, since one
// that starts then would mistake the queue's delay for its source's latency.
type link struct{ fullUntil atomic.Int64 } // Unix nanoseconds

func (l *link) full() bool { return time.Now().UnixNano() < l.fullUntil.Load() }

// pace knows the speeds of one source's connections.
type pace struct {
	link *link

	mu      sync.Mutex
	latency time.Duration
	recent  time.Duration // that the last few answers have taken
	live    map[*meter]bool
	past    []float64 // bytes a second, of the latest that have ended
}

// meter measures one connection. Only total is shared with other goroutines.
type meter struct {
	pace         *pace
	began        time.Time
	warm         time.Time
	window       time.Duration
	total        atomic.Int64
	bytes        int64 // in this window, as are the next two
	waited, most time.Duration
}

// start measures a connection that was asked at began, and has just answered.
func (p *pace) start(began time.Time) *meter {
	p.mu.Lock()
	defer p.mu.Unlock()
	took := time.Since(began)
	if p.live == nil {
		p.live, p.past, p.latency = map[*meter]bool{}, []float64{modestRate}, took
	}
	p.latency, p.recent = min(p.latency, took), (3*cmp.Or(p.recent, took)+took)/4
	if p.recent > queueRatio*p.latency+minQueue {
		p.link.fullUntil.Store(time.Now().Add(fullFor).UnixNano())
	}
	m := &meter{pace: p, began: began, warm: time.Now().Add(min(warmUpTrips*p.latency, maxWindow)), window: windowOf(p.latency)}
	p.live[m] = true
	return m
}

func windowOf(latency time.Duration) time.Duration {
	return min(max(minWindow, windowTrips*latency), maxWindow)
}

func (p *pace) leastLatency() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latency
}

func (m *meter) average() float64 { return float64(m.total.Load()) / time.Since(m.began).Seconds() }

func (m *meter) stop() {
	p := m.pace
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.live, m)
	if m.total.Load() > 0 {
		p.past = append(p.past[max(0, len(p.past)+1-pastRates):], m.average())
	}
}

// crawls notes a read of n bytes, and reports whether to replace the connection.
// Only the wait for the source counts against it, and not the longest such wait:
// a slow disk or client is not its fault, and silence has a timer of its own.
// One that is costly to replace is judged as on a full link.
func (m *meter) crawls(n int, waited time.Duration, left int64, costly bool) bool {
	m.total.Add(int64(n))
	if time.Now().Before(m.warm) {
		return false
	}
	m.bytes, m.waited, m.most = m.bytes+int64(n), m.waited+waited, max(m.most, waited)
	window, ratio := m.window, float64(crawlRatio)
	if costly || m.pace.link.full() {
		window, ratio = maxWindow, fullRatio
	}
	if even := m.most <= m.waited/4; m.waited-m.most < window || !even && m.waited < maxWindow {
		return false
	}
	rate := float64(m.bytes) / (m.waited - m.most).Seconds()
	m.bytes, m.waited, m.most = 0, 0, 0
	return float64(left) > rate*crawlTime.Seconds() && m.pace.outruns(m, ratio*rate)
}

// outruns reports whether enough of a connection's siblings are faster than rate.
func (p *pace) outruns(m *meter, rate float64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	all, faster := 0, 0
	count := func(average float64) {
		all++
		if average > rate {
			faster++
		}
	}
	for _, average := range p.past {
		count(average)
	}
	for other := range p.live {
		if other != m && time.Since(other.began) >= m.window {
			count(other.average())
		}
	}
	return faster > 0 && faster*fastShare >= all
}

const (
	// More connections help if twice as many are this much faster.
	helpfulGain = 1.3
	minSample   = 80 * time.Millisecond
	// After a trial that has not helped, the next waits for this long.
	firstPause, longestPause = time.Second, 10 * time.Minute
)

// width is how many connections a fill, or the pool, may use. It doubles while that helps, and
// tries again now and then, less often each time.
type width struct {
	n, most int
	before  float64         // bytes a second at half of n, while n is on trial
	pauses  backoff.BackOff // nil until a trial has failed, so that a copy of a new width shares nothing

	from, began time.Time // a sample may begin, and has begun
	bytes       int64     // when it did
}

// observe takes the bytes that have arrived so far, and whether all n connections are in use.
func (w *width) observe(now time.Time, bytes int64, full bool, latency time.Duration) {
	took := now.Sub(w.began)
	sampling := full && !w.began.IsZero() && !w.began.Before(w.from)
	if sampling && took < max(minSample, windowOf(latency)) {
		return
	}
	switch rate := float64(bytes-w.bytes) / took.Seconds(); {
	case !sampling:
	case rate < helpfulGain*w.before:
		if w.pauses == nil {
			w.pauses = retry.Delays(firstPause, longestPause)
		}
		w.n, w.before, w.from = w.n/2, 0, now.Add(w.pauses.NextBackOff())
	case rate > 0 && 2*w.n <= w.most:
		w.n, w.before, w.from = 2*w.n, rate, now.Add(min(warmUpTrips*latency, maxWindow))
	default:
		w.before = 0
	}
	w.began, w.bytes = now, bytes
}
