package fill

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"hfcache/internal/stall"
	"hfcache/storage/digest"
)

// Anyone may have edited the file behind an untrusted source, so its bytes count for
// nothing until the hash of the whole blob has matched. A leader writes them into its
// data file, but neither enters them in the journal nor shows them to readers. If they
// turn out bad, no client has seen one, and the same fill goes on with the other sources.

// untrusted returns the untrusted sources of all callers.
func (l *sourceList) untrusted() (all []Source) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.callers {
		all = append(all, c.given.Untrusted...)
	}
	return all
}

// havingBlob returns those of sources that have their blob. It asks them all at
// once, so that several frozen ones cost no more time than one.
func havingBlob(ctx context.Context, sources []Source) []Source {
	found := make([]Source, len(sources))
	var asking sync.WaitGroup
	for i, source := range sources {
		asking.Go(func() {
			if part, err := source.Open(ctx, 0, 0); err == nil {
				_ = part.Close()
				found[i] = source
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(found, func(s Source) bool { return s == nil })
}

// copyUntrusted tries to complete the data file from each untrusted source in turn, and reports
// whether one had the right bytes. It fails only for what would end any download.
func (l *leader) copyUntrusted() (done bool, err error) {
	defer l.setCopying(false)
	for _, source := range l.untrusted {
		l.setCopying(true)
		err := l.copyFrom(source)
		fault, isFault := errors.AsType[sourceFault](err)
		switch {
		case err == nil:
			return true, l.enterAll()
		case errors.Is(err, digest.ErrCorrupt):
			source.Reject()
		case !isFault || l.ctx.Err() != nil:
			return false, err
		case errors.Is(fault.error, stall.ErrStalled):
			return false, nil // the next one may be on the same mount, and readers have waited long enough
		}
	}
	return false, nil
}

// sourceFault is an error of an untrusted source, as opposed to one of the data file.
type sourceFault struct{ error }

func (l *leader) setCopying(copying bool) {
	l.copied.Store(0)
	l.copying.Store(copying)
	_ = l.journal.setCopying(copying) // else clients of other processes may time out, and ask again
}

// copyFrom writes all that has not been entered, in parallel, and hashes the whole file.
func (l *leader) copyFrom(source Source) error {
	ctx, cancel := context.WithCancelCause(l.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel(nil)
	written := make([]chan struct{}, l.chunks())
	for chunk := range written {
		written[chunk] = make(chan struct{})
	}
	var next atomic.Int64
	for range min(l.filler.width.n, l.chunks()) {
		workers.Go(func() {
			for ctx.Err() == nil {
				chunk := int(next.Add(1)) - 1
				if chunk >= l.chunks() {
					return
				}
				if err := l.copyChunk(ctx, source, chunk); err != nil {
					cancel(err)
					return
				}
				close(written[chunk])
			}
		})
	}
	return l.hashCopy(ctx, written)
}

func (l *leader) copyChunk(ctx context.Context, source Source, chunk int) error {
	off, end := l.start(chunk)+l.entered[chunk], l.start(chunk)+l.length(chunk)
	if off == end {
		return nil
	}
	ctx, timer := stall.Start(ctx, stallAfter)
	defer timer.Stop()
	timer.Pause()
	part, err := source.Open(ctx, off, end-off)
	if err != nil {
		return sourceFault{err}
	}
	timer.Among(part.Pulse)
	body := timer.Receiving(part.ReadCloser)
	defer body.Close()
	buf := getBuffer()
	defer putBuffer(buf)
	for off < end {
		piece := buf[:min(blockSize, end-off)]
		if _, err := io.ReadFull(body, piece); err != nil {
			return sourceFault{err}
		}
		if err := l.writeAt(piece, off); err != nil {
			return err
		}
		off += int64(len(piece))
		l.copied.Add(int64(len(piece)))
	}
	return nil
}

// hashCopy hashes each chunk once it is written. If the hash matches, it becomes the leader's.
func (l *leader) hashCopy(ctx context.Context, written []chan struct{}) error {
	hasher, buf := digest.NewHasher(l.blob), getBuffer()
	defer putBuffer(buf)
	disk := startWriteback(l.file, 0)
	defer disk.stop()
	for chunk := range written {
		select {
		case <-written[chunk]:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for off, end := l.start(chunk), l.start(chunk)+l.length(chunk); off < end; off += blockSize {
			if err := l.hashAt(hasher, buf[:min(blockSize, end-off)], off); err != nil {
				return err
			}
		}
		disk.reach(l.start(chunk) + l.length(chunk))
		if err := l.readJournal(); err != nil {
			return err
		}
	}
	if _, err := hasher.Verdict(); err != nil {
		return err
	}
	l.digester = hasher
	return nil
}

// enterAll enters the whole file, so that a successor writes over none of it.
func (l *leader) enterAll() error {
	for chunk, n := range l.full() {
		if err := l.journal.enter(chunk, n); err != nil {
			return err
		}
		l.entered[chunk] = n
	}
	return nil
}

// A blob that passes through has no data file to wait in. So it is read twice: once
// for the hash and the audit's checksums, and then for the client, block by block against those.

// verifyUntrusted tries to verify the audit's blob from one of the untrusted sources.
func (a *audit) verifyUntrusted(ctx context.Context, from Sources) error {
	if a.finishing.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer a.finishing.Release(1)
	if a.isVerified() {
		return nil
	}
	for _, source := range havingBlob(ctx, from.Untrusted) {
		list := a.filler.newSourceList(from.Name)
		list.add(Sources{List: []Source{source}})
		sums, err := a.sumAll(&rangeReader{ctx: ctx, list: list})
		if err == nil {
			return a.takeSums(sums)
		}
		if errors.Is(err, digest.ErrCorrupt) {
			source.Reject()
		}
	}
	return nil
}

// sumAll returns the checksum of each block of the blob, if its hash matches.
func (a *audit) sumAll(r *rangeReader) (sums []uint64, err error) {
	hasher := digest.NewHasher(a.blob)
	for block, err := range a.filler.blocks(r, 0, a.blob.Size) {
		if err != nil {
			return nil, err
		}
		_, _ = hasher.Write(block.data)
		sums = append(sums, a.sum(block.data))
		putBuffer(block.buf)
	}
	_, err = hasher.Verdict()
	return sums, err
}

// takeSums verifies the audit with the checksums of the right blocks. It fails if others have passed.
func (a *audit) takeSums(sums []uint64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err != nil {
		return a.err
	}
	for i, sum := range sums {
		known := a.sumAt(int64(i) * blockSize)
		if *known != 0 && *known != sum {
			return a.fail()
		}
		*known = sum
	}
	a.hashed = a.blob.Size
	a.setVerified()
	return nil
}

func (a *audit) isVerified() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.verified
}

// withUntrusted returns from with its untrusted sources first in the list. They
// give bytes only once the audit can check each block.
func (a *audit) withUntrusted(from Sources) Sources {
	var guarded []Source
	for _, source := range from.Untrusted {
		guarded = append(guarded, checkedSource{source, a})
	}
	from.List = append(guarded, from.List...)
	return from
}

type checkedSource struct {
	Source
	audit *audit
}

func (s checkedSource) Open(ctx context.Context, off, n int64) (Part, error) {
	if !s.audit.isVerified() {
		return Part{}, fs.ErrNotExist
	}
	return s.Source.Open(ctx, off, n)
}
