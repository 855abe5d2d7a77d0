package storage

import (
	"encoding/binary"
	"os"
	"sync"
	"syscall"
	"time"
)

// ledgerPatience bounds the wait for the ledger's lock: its holder may be frozen.
const ledgerPatience = 250 * time.Millisecond

// ledger is the running total of the directory's disk use, kept in the file
// "usage" for all processes. Whatever it gets wrong, a scan corrects.
type ledger struct {
	mu   sync.Mutex
	file *os.File
	last balance // all there is while the file cannot be written
	// stuck is set while someone sits on the lock, so that only one call waits.
	stuck  bool
	closed bool
}

type balance struct {
	Used    int64
	Added   int64 // the sum of all increases, by which a scan sees what it may have missed
	Scanned int64 // Unix nanoseconds; 0 until Used has been measured
}

// updateLedger changes the balance and returns it.
func (s *Store) updateLedger(change func(*balance)) balance {
	l := &s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed && (l.file == nil || !isAt(l.file, s.path("usage"))) {
		_ = l.file.Close()
		l.file = s.openLedger()
	}
	if l.file == nil {
		change(&l.last)
		return l.last
	}
	locked := tryLock(l.file, syscall.LOCK_EX)
	for start := time.Now(); !locked && !l.stuck && time.Since(start) < ledgerPatience; {
		time.Sleep(100 * time.Microsecond)
		locked = tryLock(l.file, syscall.LOCK_EX)
	}
	l.stuck = !locked
	defer tryLock(l.file, syscall.LOCK_UN)

	start, raw := time.Now(), make([]byte, binary.Size(l.last))
	if _, err := l.file.ReadAt(raw, 0); err == nil {
		_, _ = binary.Decode(raw, le, &l.last) // the size is right
	}
	if l.last.Used < 0 || l.last.Scanned < 0 || l.last.Scanned > start.Add(time.Hour).UnixNano() {
		l.last = balance{} // damaged
	}
	before := l.last
	if change(&l.last); l.last == before {
		return l.last
	}
	l.save(raw)
	if time.Since(start) > ledgerPatience {
		// Others have stopped waiting for the lock, and we may have undone their changes.
		l.last.Scanned = 0
		l.save(raw)
	}
	return l.last
}

// openLedger does not use openShared, which may come back to account for a directory.
func (s *Store) openLedger() *os.File {
	f, err := os.OpenFile(s.path("usage"), os.O_RDWR, 0)
	if err != nil {
		if f, err = os.OpenFile(s.path("usage"), os.O_RDWR|os.O_CREATE, sharedMode); err == nil {
			s.share(f, sharedMode)
		}
	}
	return f
}

func (l *ledger) save(raw []byte) {
	_, _ = binary.Encode(raw, le, l.last)
	_, _ = l.file.WriteAt(raw, 0)
}

// account adds bytes, which may be negative, to the total.
func (s *Store) account(bytes int64) balance {
	return s.updateLedger(func(b *balance) {
		b.Used += bytes
		b.Added += max(0, bytes)
	})
}

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.file.Close()
	l.file, l.closed = nil, true
}
