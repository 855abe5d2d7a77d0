package prefetch

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"hfcache/internal/report"
	"hfcache/internal/retry"
)

const (
	// logInterval is the time between two lines of progress in a log.
	logInterval = 10 * time.Second
	nameWidth   = 24
)

// progress shows one phase of a run: as bars on a terminal, else as log lines.
type progress struct {
	verb    string
	overall *meter
	bars    *mpb.Progress // nil without a terminal
	log     *slog.Logger

	stopLogging func()
}

// meter counts the bytes of one repo, or of all.
type meter struct {
	progress *progress
	name     string
	total    int64
	started  time.Time
	bytes    atomic.Int64
	bar      *mpb.Bar
}

func (r *run) startProgress(verb string, total int64) *progress {
	p := &progress{verb: verb, log: r.Log, stopLogging: func() {}}
	if r.Terminal != nil && total > 0 {
		p.bars = mpb.New(mpb.WithOutput(r.Terminal))
	}
	p.overall = p.meter("total "+verb, total)
	if p.bars != nil {
		p.overall.bar.SetPriority(1 << 30) // below the repos
	} else if total > 0 {
		p.stopLogging = retry.Every(logInterval, p.logLine)
	}
	return p
}

func (p *progress) logLine() {
	m := p.overall
	p.log.Info(fmt.Sprintf("%s %s (%d%%), %s, %s", p.verb, m.amount(), 100*m.bytes.Load()/m.total, m.speed(), m.remaining()))
}

// stop removes the bars. All meters but the overall one must be closed.
func (p *progress) stop() {
	p.stopLogging()
	if p.bars != nil {
		p.overall.bar.Abort(true)
		p.bars.Wait()
	}
}

// print writes a line above the bars, and reports whether there were any.
func (p *progress) print(line string) bool {
	if p.bars == nil {
		return false
	}
	_, err := fmt.Fprintln(p.bars, line)
	return err == nil
}

func (p *progress) meter(name string, total int64) *meter {
	m := &meter{progress: p, name: report.PlainText(name), total: total, started: time.Now()}
	if p.bars == nil || total == 0 {
		return m
	}
	label := m.name
	if runes := []rune(label); len(runes) > nameWidth {
		label = "…" + string(runes[len(runes)-nameWidth+1:])
	}
	column := func(text func() string, width int) decor.Decorator {
		return decor.Any(func(decor.Statistics) string { return text() }, decor.WC{W: width})
	}
	m.bar = p.bars.AddBar(0, mpb.PrependDecorators(decor.Name(label, decor.WCSyncWidthR)),
		mpb.AppendDecorators(column(m.amount, 19), column(m.speed, 11), column(m.remaining, 12)))
	m.bar.SetTotal(total, false) // so that only close ends it: a failed file takes its bytes back
	return m
}

func (m *meter) add(n int64) {
	if bytes := m.bytes.Add(n); m.bar != nil {
		m.bar.SetCurrent(bytes)
	}
	if overall := m.progress.overall; overall != m {
		overall.add(n)
	}
}

func (m *meter) close() {
	if m.bar != nil {
		m.bar.Abort(true)
	} else if bytes := m.bytes.Load(); bytes > 0 {
		m.progress.log.Info(fmt.Sprintf("%s: %s %s in %s", m.name, m.progress.verb, report.Size(bytes), report.Seconds(time.Since(m.started).Seconds())))
	}
}

func (m *meter) amount() string { return report.Size(m.bytes.Load()) + " of " + report.Size(m.total) }

func (m *meter) rate() float64 {
	return float64(m.bytes.Load()) / max(time.Since(m.started).Seconds(), 0.001)
}

func (m *meter) speed() string { return report.Size(int64(m.rate())) + "/s" }

func (m *meter) remaining() string {
	left := float64(m.total-m.bytes.Load()) / m.rate()
	if left > 100*3600 { // also while the rate is zero
		return "ETA unknown"
	}
	return "ETA " + (time.Duration(left+0.5) * time.Second).String()
}

// countingWriter shows one file's bytes on a meter, once however often it is sent.
type countingWriter struct {
	meter        *meter
	shown, limit int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n := min(int64(len(p)), w.limit-w.shown)
	w.shown += n
	w.meter.add(n)
	return len(p), nil
}

func (w *countingWriter) fill() { w.meter.add(w.limit - w.shown) }
