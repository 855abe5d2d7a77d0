package space

import (
	"encoding/binary"
	"os"
	"sync"
	"syscall"
	"time"

	"hfcache/storage/dir"
)

// ledgerPatience bounds the wait for the ledger's lock: its holder may be frozen.
const ledgerPatience = 250 * time.Millisecond

// ledger is the running total of the directory's disk use, kept in the file
// "usage" for all processes. Whatever it gets wrong, a scan corrects.
type ledger struct {
	dir  *dir.Dir
	now  func() time.Time // for how long the lock is held
	mu   sync.Mutex
	file *os.File
	last balance // all there is while the file cannot be written
	// stuck is set while someone sits on the lock, so that only one call waits.
	stuck  bool
	closed bool
}

// balance is the running total, in bytes.
type balance struct {
	Used    int64
	Added   int64 // the sum of all increases, by which a scan sees what it may have missed
	Scanned int64 // Unix nanoseconds; 0 until Used has been measured
}

// add, remove and correct are the only changes to a balance.
func (b *balance) add(bytes int64) {
	b.Used += bytes
	b.Added += max(0, bytes)
}

// remove credits a file whose removal began at a time. A scan that has ended since may have
// missed the file, and so have credited it already. To count too much is the safe error.
func (b *balance) remove(bytes int64, began time.Time) {
	if b.Scanned < began.UnixNano() || b.Scanned > time.Now().UnixNano() { // the latter by another host's clock
		b.add(-bytes)
	}
}

// correct enters the result of a scan that began at the balance before, and has found from least
// to most bytes. It may have missed what was added meanwhile, and met what was then removed.
// Within these bounds the running total decides.
func (b *balance) correct(least, most int64, before balance) {
	added := b.Added - before.Added
	removed := max(0, before.Used+added-b.Used)
	least, most = least-removed, most+added
	if b.Scanned == 0 {
		b.Used = most
	}
	b.Used = min(max(b.Used, least), most)
	b.Scanned = time.Now().UnixNano()
}

// update changes the balance and returns it.
func (l *ledger) update(change func(*balance)) balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed && (l.file == nil || !dir.IsAt(l.file, l.dir.Path("usage"))) {
		_ = l.file.Close()
		l.file = l.dir.OpenLedger()
	}
	if l.file == nil {
		change(&l.last)
		return l.last
	}
	patience := ledgerPatience
	if l.stuck {
		patience = 0
	}
	// Without the lock the count goes on, since a scan corrects what it gets wrong.
	l.stuck = dir.Lock(l.file, syscall.LOCK_EX, patience) != nil
	defer func() { _ = dir.Lock(l.file, syscall.LOCK_UN, 0) }()

	start, raw := l.now(), make([]byte, binary.Size(l.last))
	if _, err := l.file.ReadAt(raw, 0); err == nil {
		_, _ = binary.Decode(raw, binary.LittleEndian, &l.last) // the size is right
	}
	if l.last.Used < 0 || l.last.Scanned < 0 || l.last.Scanned > time.Now().Add(time.Hour).UnixNano() {
		l.last = balance{} // damaged
	}
	before := l.last
	change(&l.last)
	if l.last == before {
		return l.last
	}
	l.save(raw)
	if l.now().Sub(start) > ledgerPatience {
		// Others have stopped waiting for the lock, and we may have undone their changes.
		l.last.Scanned = 0
		l.save(raw)
	}
	return l.last
}

func (l *ledger) save(raw []byte) {
	_, _ = binary.Encode(raw, binary.LittleEndian, l.last)
	_, _ = l.file.WriteAt(raw, 0)
}

func (l *ledger) read() balance { return l.update(func(*balance) {}) }

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.file.Close()
	l.file, l.closed = nil, true
}
