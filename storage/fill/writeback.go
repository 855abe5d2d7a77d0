package fill

import (
	"os"

	"hfcache/storage/dir"
)

// writebackEvery is how much new data is worth a trip to the disk.
const writebackEvery = 16 << 20

// writeback sends a file's finished prefix to the disk while the rest arrives,
// so that the sync at the end has little left to do. It is only a hint, and
// never makes its caller wait for the disk.
type writeback struct {
	ends chan int64
	sent int64
}

// startWriteback begins at offset from. The caller must call stop.
func startWriteback(f *os.File, from int64) *writeback {
	w := &writeback{ends: make(chan int64), sent: from}
	go func() {
		for end := range w.ends {
			dir.BeginSync(f, from, end-from)
			from = end
		}
	}()
	return w
}

// reach says that the bytes before end will not change.
func (w *writeback) reach(end int64) {
	if end-w.sent < writebackEvery {
		return
	}
	select {
	case w.ends <- end:
		w.sent = end
	default:
	}
}

func (w *writeback) stop() { close(w.ends) }
