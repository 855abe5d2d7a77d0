package proxy

import (
	"errors"
	"io"
	"net"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/usage"
	"hfcache/storage"
	"hfcache/storage/fill"
	"hfcache/storage/space"
)

// step is the most that is asked of the store at a time.
const step = 16 << 20

// transfer is the body of a response with a file's bytes. Fiber calls WriteTo
// after the handler has returned and the headers have been flushed, and then
// CloseWithError. An error closes the connection, so the client sees a short body.
type transfer struct {
	*exchange
	file     catalog.File
	delivery delivery
	body     storage.Body
	tally    usage.Transfer
	cold     *coldFile   // shows it on the status page, if it is not cached
	room     *space.Copy // if the client writes to the cache's volume

	sent    int64
	content int64 // of sent, without Xet's framing
}

func (t *transfer) begin() {
	t.transfers.Add(1)
	if t.tally.Cold {
		t.context.listAs(t.fileWait(t.file))
		t.cold = t.downloads.begin(t.file, t.store.Disk.Fits)
		t.explainMiss(&t.tally, t.file)
	}
	if t.counted {
		t.usage.Begin(t.tally)
	}
}

// end lets a drain and the job's report go on, so it comes after all that they should include.
func (t *transfer) end(err error) {
	defer t.transfers.Add(-1)
	if t.tally.Len < t.file.Size && t.tally.Off+t.content < t.file.Size && t.tally.Len > fill.ProbeSize {
		t.lastRange.Store(time.Now().UnixNano())
	}
	t.room.End()
	t.downloads.end(t.cold)
	if t.tally.Cold {
		t.noteSource(t.tally, t.file)
	}
	if t.counted {
		t.usage.End(t.tally, t.content)
	}
	if revision := t.delivery.revision; err != nil && revision != "" && !hub.IsCommit(revision) {
		t.catalog.Promise(&t.req, revision, t.file)
	}
}

// WriteTo writes to the connection itself, past Fiber's buffer, which is empty.
func (t *transfer) WriteTo(io.Writer) (int64, error) {
	out := newSender(t.wire)
	for end := t.delivery.part.Len; t.sent < end; {
		var header []byte
		content := end - t.sent
		if xorb := t.delivery.xorb; xorb != nil {
			header, content = xorb.At(t.delivery.part.Off + t.sent)
			header = header[:min(int64(len(header)), end-t.sent)]
			content = min(content, end-t.sent-int64(len(header)))
		}
		if err := t.copy(out, header, content); err != nil {
			return t.sent, err
		}
	}
	return t.sent, nil
}

// copy sends a header, which may be empty, and the body's next n bytes.
func (t *transfer) copy(out *sender, header []byte, n int64) error {
	if len(header) > 0 {
		if err := out.sendBytes(header, n > 0); err != nil {
			return err
		}
		t.sent += int64(len(header))
	}
	for n > 0 {
		piece, err := t.next(t.room.Allow(t.ctx, min(n, step)))
		if err != nil {
			return err
		}
		sent := piece.Len
		if piece.File != nil {
			sent, err = out.sendFile(piece.File, piece.Off, piece.Len)
		} else if err = out.sendBytes(piece.Bytes, false); err != nil {
			sent = 0
		}
		t.sent, t.content, n = t.sent+sent, t.content+sent, n-sent
		t.cold.advance(sent)
		t.room.Sent(sent)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) next(limit int64) (_ storage.Piece, err error) {
	defer func() { t.broken = err }()
	if t.tally.Cold {
		defer func(start time.Time) { t.waited += time.Since(start) }(time.Now())
	}
	if err := t.ctx.Err(); err != nil {
		return storage.Piece{}, err
	}
	return t.body.Next(limit)
}

// Read is never called, since WriteTo is there.
func (t *transfer) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

// CloseWithError ends the exchange.
func (t *transfer) CloseWithError(err error) error {
	t.body.Close()
	if t.sent < t.delivery.part.Len && err == nil {
		err = net.ErrClosed
	}
	t.finish(t.sent, err)
	t.end(err)
	return nil
}

// memoryBody is a storage.Body of bytes that are at hand.
type memoryBody struct{ rest []byte }

func (b *memoryBody) Next(limit int64) (storage.Piece, error) {
	n := min(limit, int64(len(b.rest)))
	if n == 0 {
		return storage.Piece{}, io.EOF
	}
	piece := storage.Piece{Bytes: b.rest[:n], Len: n}
	b.rest = b.rest[n:]
	return piece, nil
}

func (b *memoryBody) Close() {}
