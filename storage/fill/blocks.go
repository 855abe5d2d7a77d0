package fill

import (
	"context"
	"io"
	"iter"
	"sync"
)

// blockSize is the unit in which bytes are copied and audited.
const blockSize = 128 << 10

type buffer [blockSize]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func getBuffer() *buffer  { return buffers.Get().(*buffer) }
func putBuffer(b *buffer) { buffers.Put(b) }

// block is bytes of a blob in memory. Its last user puts buf back.
type block struct {
	buf  *buffer
	off  int64
	data []byte
}

func readBlock(r *rangeReader) (block, error) {
	b := block{buf: getBuffer(), off: r.off}
	b.data = b.buf[:min(blockSize, r.end-r.off)]
	_, err := io.ReadFull(r, b.data)
	return b, err
}

// blocks yields a range in order, without the disk. It reads through own, and while
// the source is healthy it fetches the next segments into memory on other connections.
func (s *Filler) blocks(own *rangeReader, from, to int64) iter.Seq2[block, error] {
	return func(yield func(block, error) bool) {
		ctx, cancel := context.WithCancel(own.ctx)
		segments, ahead, next := layout{to - from, minChunk}, map[int]<-chan block{}, 0
		release := func(i int) {
			if arriving, ok := ahead[i]; ok {
				for b := range arriving {
					putBuffer(b.buf)
				}
				delete(ahead, i)
				<-s.segments
			}
		}
		s.streams.Add(1)
		defer func() {
			cancel()
			own.close()
			for i := range ahead {
				release(i)
			}
			s.streams.Add(-1)
		}()
		for i, off := 0, from; off < to; i++ {
			for end := off + segments.length(i); off < end; off += min(blockSize, end-off) {
				var b block
				var err error
				if ahead[i] != nil {
					b = <-ahead[i]
				}
				if b.buf == nil { // no other connection has read this block ahead
					own.seek(off, end)
					b, err = readBlock(own)
				}
				share := min(s.width.n-1, max(1, cap(s.segments)/int(s.streams.Load())))
				for next = max(next, i+1); next < segments.chunks() && len(ahead) < share && own.list.healthy() != nil && tryTake(s.segments); next++ {
					ahead[next] = readAhead(extraReader(ctx, own.list), from+segments.start(next), segments.length(next))
				}
				if !yield(b, err) || err != nil {
					return
				}
			}
			release(i)
		}
	}
}

// readAhead fetches a segment into memory, as far as it gets.
func readAhead(r *rangeReader, off, n int64) <-chan block {
	arrived := make(chan block, n/blockSize+1)
	go func() {
		defer close(arrived)
		defer r.close()
		for r.seek(off, off+n); r.off < r.end; {
			b, err := readBlock(r)
			if err != nil {
				return
			}
			arrived <- b
		}
	}()
	return arrived
}
