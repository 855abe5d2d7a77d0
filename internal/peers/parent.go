package peers

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"hfcache/internal/retry"
	"hfcache/internal/stall"
	"hfcache/storage/digest"
)

const (
	// A parent is judged by the last window. A root gets startup on top, in which
	// it may still be waiting for upstream's first byte.
	window  = 2 * time.Second
	startup = time.Second
	// overloadedWindow applies while either host is short of CPU, which makes both run in bursts.
	overloadedWindow = 3 * window
	tick             = 250 * time.Millisecond
	// askEvery is how often a parent is asked how far it is.
	askEvery = 500 * time.Millisecond

	// Rates are in bytes a second. A parent is too slow below silentRate. It also is
	// if all that this cache receives is below slowRate, or below a share of the most
	// that upstream has given. The sum counts, since a parent that shares this cache's
	// link with many others is not to blame. Upstream's own speed varies a lot, so a
	// root that passes on all that it gets is held to a smaller share.
	silentRate              = 2 << 10
	slowRate                = 1 << 20
	slowShare, starvedShare = 3, 8
)

// Progress is how far a member is with a blob.
type Progress struct {
	Holds bool `json:"holds,omitempty"`
	Root  bool `json:"root,omitempty"` // it fills from the bucket or upstream
	// Bytes is what it has, and Above what its own parent had when last asked. A member
	// whose link is busy with other blobs has good reason to lag, and leaves Above out.
	Bytes int64 `json:"bytes,omitempty"`
	Above int64 `json:"above,omitempty"`
	// UpstreamRate is for a child that has never been upstream itself.
	UpstreamRate int64 `json:"upstream_rate,omitempty"`
	Overloaded   bool  `json:"overloaded,omitempty"` // its host is short of CPU
}

// hostIsOverloaded reports whether more threads have lately wanted to run than there are
// cores. Only Linux says.
func hostIsOverloaded() bool {
	text, _ := os.ReadFile("/proc/loadavg")
	var lastMinute float64
	_, _ = fmt.Sscan(string(text), &lastMinute)
	return lastMinute > float64(runtime.NumCPU())
}

// Progress answers ProgressPath.
func (f *Fleet) Progress(blob digest.Blob) Progress {
	p := Progress{UpstreamRate: f.knownRate(), Overloaded: f.cfg.overloaded()}
	bytes, filling := f.cfg.Filling(blob)
	if !filling {
		if blob.Key.Valid() && f.cfg.Has(blob) {
			p.Holds, p.Bytes = true, blob.Size
		}
		return p
	}
	own, decided := f.parentOf(blob)
	p.Bytes, p.Root = bytes, decided && own == nil
	if own != nil && !own.busy.Load() {
		p.Above = own.progress().Bytes
	}
	return p
}

func (f *Fleet) knownRate() int64 { return cmp.Or(f.upstreamRate.Load(), f.toldRate.Load()) }

// A parent is a member that this cache is filling from.
type parent struct {
	addr  string
	ctx   context.Context // ends when it is given up
	leave context.CancelCauseFunc

	bytes atomic.Int64
	// waiting counts the ranges that wait for it. With none, this cache is the slow one.
	waiting atomic.Int64
	latest  atomic.Pointer[Progress] // its last answer
	// pulse beats at each answer, so that the fill's stall timer does not drop a parent that is
	// alive. watch decides when to drop it.
	pulse stall.Pulse
	busy  atomic.Bool // this cache receives enough, from whichever sources
}

func (p *parent) progress() Progress { return *cmp.Or(p.latest.Load(), &Progress{}) }

// follow keeps asking p how far it is, until it is given up. It gives up one that is down.
func (f *Fleet) follow(p *parent, blob digest.Blob) {
	// A small blob is there before the first question.
	for pause := tick; retry.Sleep(p.ctx, pause) == nil; pause = askEvery {
		progress, err := post[Progress](p.ctx, f, p.addr, ProgressPath, blob)
		if err == nil {
			p.latest.Store(&progress)
			p.pulse.Beat()
			f.toldRate.Store(cmp.Or(progress.UpstreamRate, f.toldRate.Load()))
		} else if f.isDown(p.addr) {
			p.leave(err)
		}
	}
}

// A sample is what a child sees at one time.
type sample struct {
	at time.Time
	// have is the bytes of the blob that are here, sent those that the parent has
	// sent, and received those of all blobs and sources.
	have, sent, received int64
	parent               Progress
	silence              time.Duration // since the parent last said how far it is
}

// receivesLittle reports whether all sources together gave less than a share of upstream's rate since before.
func (now sample) receivesLittle(before sample, upstreamRate, share int64) bool {
	return float64(now.received-before.received) < float64(max(slowRate, upstreamRate/share))*now.at.Sub(before.at).Seconds()
}

// judge returns the complaint that the time between two samples gives cause for, if any.
//
// All who are below a stuck member get too little, but only the nearest should move.
// So a parent is blamed only for bytes that it had, or could have had from its own parent.
func judge(before, now sample, upstreamRate int64, isNew bool) Complaint {
	below := func(share int64) bool {
		return float64(now.sent-before.sent) < silentRate*now.at.Sub(before.at).Seconds() || now.receivesLittle(before, upstreamRate, share)
	}
	// With less than a window's worth left to catch up on, moving would gain nothing.
	behind := max(before.parent.Bytes, before.parent.Above)-now.have > now.sent-before.sent
	mute := now.silence > now.at.Sub(before.at)
	switch {
	case (behind || mute) && below(slowShare):
		return slow
	case now.parent.Root && !isNew && below(starvedShare):
		return starved
	}
	return ""
}

// standardFor returns over what time a parent is judged, and against what rate of upstream's.
// Without CPU no source is fast, so what upstream once gave says nothing then.
func (f *Fleet) standardFor(parent Progress) (span time.Duration, upstreamRate int64) {
	if parent.Overloaded || f.cfg.overloaded() {
		return overloadedWindow, 0
	}
	return window, f.knownRate()
}

// watch returns a complaint about p, unless the fill ends first.
func (d *download) watch(p *parent) (complaint Complaint, running bool) {
	f := d.fleet
	var samples []sample // since this cache was last too busy to wait for p
	began, idle := time.Now(), 0
	for {
		alive := retry.Sleep(p.ctx, tick) == nil
		have, filling := f.cfg.Filling(d.blob)
		if f.ctx.Err() != nil || !filling {
			return "", false
		}
		if !alive {
			return failed, true
		}
		// One tick may pass with no range waiting, as when one is reopened. After two, this cache
		// is the slow side, so the samples say nothing about the parent.
		idle++
		if p.waiting.Load() > 0 {
			idle = 0
		} else if idle > 1 {
			samples = nil
		}
		now := sample{time.Now(), have, p.bytes.Load(), f.Received.Load() + f.cfg.UpstreamBytes(), p.progress(), p.pulse.Silence()}
		p.busy.Store(len(samples) > 0 && !now.receivesLittle(samples[0], f.knownRate(), slowShare))
		span, upstreamRate := f.standardFor(now.parent)
		for samples = append(samples, now); now.at.Sub(samples[0].at) >= span; samples = samples[1:] {
			if complaint := judge(samples[0], now, upstreamRate, time.Since(began) < span+startup); complaint != "" {
				return complaint, true
			}
		}
	}
}

// measureUpstream waits for the end of a fill that has no parent, and notes how fast upstream is.
func (d *download) measureUpstream() {
	f := d.fleet
	since, before := time.Now(), f.cfg.UpstreamBytes()
	for filling := true; filling && retry.Sleep(f.ctx, tick) == nil; _, filling = f.cfg.Filling(d.blob) {
		if took := time.Since(since); took >= time.Second {
			now := f.cfg.UpstreamBytes()
			f.upstreamRate.Store(max(f.upstreamRate.Load(), int64(float64(now-before)/took.Seconds())))
			since, before = time.Now(), now
		}
	}
}
