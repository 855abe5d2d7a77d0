package fill

import (
	"os"
	"slices"
	"time"

	"hfcache/storage"
)

// ProbeSize is the largest range that is fetched by itself, without the rest of its blob.
const ProbeSize = 1 << 20

const (
	// maxProbes of one blob are remembered; more than that start its fill.
	maxProbes = 64
	// tailDelay lets the other ranges of a parallel download arrive first.
	tailDelay = 25 * time.Millisecond
)

// isProbe reports whether a request should leave the rest of its blob alone.
func (s *Filler) isProbe(req storage.Request) bool {
	if req.Len > ProbeSize || req.Size <= ProbeSize || !req.Began.IsZero() || req.Verify {
		return false
	}
	// The tail, or what joins up with a probe of it, may be the last part of a download in
	// ranges, or of a broken one. That must wait for the hash, or the client would succeed unchecked.
	end, tail := req.Off+req.Len, s.mayComplete(req)
	if tail {
		time.Sleep(tailDelay)
	}
	if f := s.running(req.Blob); f != nil {
		defer f.leave()
		f.mu.Lock()
		partOfFill := f.frontier(req.Off, end) == end
		if tail && !f.verified {
			partOfFill = req.Resume || f.ranged
		}
		f.mu.Unlock()
		if partOfFill {
			return false
		}
	} else if _, err := os.Stat(s.fillFolder(req.Blob)); err == nil && tail {
		return false
	}
	return s.auditOf(req.Blob).admitProbe(req, tail)
}

// admitProbe records a small range, and reports whether it is a probe. It is none if there are very
// many, if consecutive ones add up to a large read, or if it ends a download that is passing through.
func (a *audit) admitProbe(req storage.Request, tail bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if tail && !a.passed.IsZero() && (req.Resume || time.Since(a.passed) < storage.TaintWindow) {
		return false
	}
	if slices.Contains(a.probes, span{req.Off, req.Len}) {
		return true
	}
	total, run, steps := req.Len, req.Len, 1
	for _, p := range a.probes {
		total += p.len
	}
	for off := req.Off; ; steps++ {
		i := slices.IndexFunc(a.probes, func(p span) bool { return p.len > 0 && p.off+p.len == off })
		if i < 0 {
			break
		}
		off, run = a.probes[i].off, run+a.probes[i].len
	}
	a.readsWhole = a.readsWhole || len(a.probes) == maxProbes || len(a.probes) > 0 && total > req.Size/2 || steps >= 3 && run > ProbeSize
	if !a.readsWhole {
		a.probes = append(a.probes, span{req.Off, req.Len})
	}
	return !a.readsWhole
}

// mayComplete reports whether a request may be the last that a client needs: it reaches
// the blob's end, probes have covered all that follows it, or the rest may come from
// another cache. The last byte of such a request waits for the hash.
func (s *Filler) mayComplete(req storage.Request) bool {
	if req.Verify {
		return true
	}
	end := req.Off + req.Len
	a, ok := s.audits.Get(req.Blob)
	if !ok {
		return end == req.Size
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for end < req.Size {
		i := slices.IndexFunc(a.probes, func(p span) bool { return p.off <= end && end < p.off+p.len })
		if i < 0 {
			return false
		}
		end = a.probes[i].off + a.probes[i].len
	}
	return true
}
