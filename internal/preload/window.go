package preload

import (
	"context"
	"slices"
	"time"

	"hfcache/internal/retry"
)

const (
	// roundTime is how long the Preloader reads before it looks at the job and the memory again.
	roundTime = 100 * time.Millisecond
	// yieldTime is the pause after a round in which the job has waited for the disk.
	yieldTime = 3 * roundTime
	// A quarter of the available memory is left alone, up to maxReserve.
	maxReserve = 32 << 30
)

// round is one stretch of reading, and the room that is made for it first.
type round struct {
	file     *file // nil if there is nothing to read
	from, to int64
	// oldest is the first file that has been read and that the job has yet to open.
	oldest *file
	drops  []drop
	isFull bool // more is wanted than fits
	yields bool // the job's reads are not of this model
}

// drop is the end of a file, which is to leave memory.
type drop struct {
	file *file
	from int64
}

// step does one round, and reports whether there may be more to do at once.
// Only its goroutine sets a file's path and size, so it reads those without the lock.
func (p *Preloader) step(ctx context.Context) bool {
	r := p.plan()
	for _, d := range r.drops {
		p.asOwn(d.file, func() { release(d.file.path, d.from) })
	}
	wasReading := p.reading
	p.reading = r.file != nil
	if r.isFull && wasReading {
		p.Log.Debug("no more weights fit into memory for now")
	}
	if r.file == nil {
		return false
	}
	if r.oldest != nil && p.hasLeft(r.oldest) {
		p.noteLoss(r.oldest, wasReading)
		p.reading = false
		return true
	}

	waited := make(chan bool, 1)
	look := time.AfterFunc(roundTime/2, func() { waited <- r.yields && p.jobWaits() })
	var reached int64
	var fromDisk bool
	var err error
	p.asOwn(r.file, func() {
		fromDisk = residence(r.file.path, min(r.from+probeAt, r.to-1)) != inMemory
		// The kernel reads a little ahead by itself, so the start alone says too little.
		streams := diskStreams
		if !fromDisk && !r.file.brought && residence(r.file.path, r.to-1) == inMemory {
			streams = 1 // more would only take cores from the job
		}
		round, cancel := context.WithTimeout(ctx, roundTime)
		defer cancel()
		reached, err = p.read(round, r.file.path, r.from, r.to, streams)
	})

	p.mu.Lock()
	r.file.held, r.file.brought, r.file.failed = reached, r.file.brought || fromDisk, err != nil
	p.mu.Unlock()
	if err != nil {
		p.Log.Debug("cannot preload a file", "file", r.file.Path, "err", err)
	} else if reached == r.file.Size {
		p.Log.Debug("preloaded", "file", r.file.Path, "bytes", reached)
	}
	if !look.Stop() && <-waited {
		_ = retry.Sleep(ctx, yieldTime)
	}
	return true
}

// plan finds the most urgent bytes that fit into memory beside all that is more urgent.
func (p *Preloader) plan() (r round) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readJournal()
	wanted := p.wanted()
	if len(wanted) == 0 {
		return r
	}
	available := p.available()
	reserve := min(available/4, maxReserve)
	room := min(available-reserve, p.ceiling)

	var before int64
	for i, f := range wanted {
		if f.doubted {
			f.held, f.doubted = 0, false
		}
		if !f.loaded && p.locate(f) && f.held < f.Size {
			// Small gains are passed over, or each change in the free memory would be followed.
			if to := min(f.Size, room-before); to == f.Size || to-f.held >= max(reserve/8, blockSize) {
				r.file, r.from, r.to = f, f.held, to
				r.yields = !f.model.isLoading()
				r.drops = p.trim(wanted, i+1, room-(to-f.held))
				r.oldest = oldest(wanted[:i+1])
				return r
			}
			r.isFull = true
			break
		}
		before += f.held
	}
	// If the job's own memory has grown, the kernel would take the oldest pages,
	// which are the ones that the job needs first.
	if p.held() > available-reserve/2 {
		r.drops = p.trim(wanted, 0, room)
	}
	return r
}

func oldest(files []*file) *file {
	for _, f := range files {
		if f.held > probeAt && !f.isOpen && !f.loaded {
			return f
		}
	}
	return nil
}

func (p *Preloader) held() (sum int64) {
	for _, f := range p.files {
		sum += f.held
	}
	return sum
}

// trim lets go of bytes until at most limit are held: first of files that are no longer
// wanted, and then of the least urgent. It spares the first keep of wanted, and open files.
func (p *Preloader) trim(wanted []*file, keep int, limit int64) (drops []drop) {
	excess := p.held() - limit
	if excess <= 0 {
		return nil
	}
	victims := slices.Clone(wanted[keep:])
	for _, f := range p.files {
		if f.held > 0 && !slices.Contains(wanted, f) {
			victims = append(victims, f)
		}
	}
	for _, f := range slices.Backward(victims) {
		if excess <= 0 || f.held == 0 || f.isOpen {
			continue
		}
		left := max(0, f.held-excess) / blockSize * blockSize
		excess, f.held = excess-(f.held-left), left
		// What was in memory already may be there for another job, and at its cost.
		if f.brought {
			drops = append(drops, drop{f, left})
		}
	}
	return drops
}

// hasLeft reports whether the kernel has taken back the start of a file.
func (p *Preloader) hasLeft(f *file) (gone bool) {
	p.asOwn(f, func() { gone = residence(f.path, probeAt) == onDisk })
	return gone
}

// noteLoss has a file read again. If it was lost during the reading of others, less memory is
// to be had than the kernel's figures say. Then half as much is held, until the job's next model.
func (p *Preloader) noteLoss(f *file, whileReading bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if whileReading {
		p.ceiling = p.held() / 2
		p.Log.Debug("preloaded weights were pushed out of memory", "file", f.Path, "limit", p.ceiling)
	}
	f.held = 0
}

// asOwn runs what opens a file, and keeps that from counting as the job's use.
func (p *Preloader) asOwn(f *file, open func()) {
	mark := func(own *file) {
		p.opens.CatchUp()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ownOpen = own
	}
	if f.jobsOwn {
		mark(f)
		defer mark(nil)
	}
	open()
}
