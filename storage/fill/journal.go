package fill

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"time"

	"hfcache/storage/digest"
)

// A journal is the file in which the leader of a fill says how far it is, and
// in which other processes say what they wait for. Each field is written on its
// own, in place. It is never synced: only processes of one domain read it.
//
// Bytes are entered in the journal before any client sees them, and entered
// bytes are never written again. A successor takes them all over, so every byte
// that a client has seen goes into the hash.
type journal struct {
	file *os.File
	journalHeader
}

// journalHeader is written once, when the journal is complete.
type journalHeader struct {
	Size      int64
	ChunkSize int64
	Data      uint64 // names the data file
	Lineage   uint64 // shared with the journals whose bytes were taken over
	Locked    bool   // the leader holds a working lock on the data file
}

// The layout of a journal.
const (
	journalMagic = "hfcfill1"
	atHeader     = 8
	atPhase      = 48
	atSuperseded = 49 // set by a successor, or on stepping down: nothing entered from now on counts
	atExposed    = 50 // set by whoever first sends a client an unverified byte
	atCopying    = 51 // set while the leader reads an untrusted source, and so enters nothing
	atHeartbeat  = 56
	atWants      = 64
	wantSlots    = 32
	atCheckpoint = 256
	atProgress   = 1024
)

type phase byte

const (
	filling    phase = iota
	inheriting       // still copying its predecessor's bytes
	verified
	rejected // the hash did not match
)

const (
	heartbeatEvery = 100 * time.Millisecond
	// staleAfter without a heartbeat, a leader counts as frozen.
	staleAfter = 3 * time.Second
)

var (
	le            = binary.LittleEndian
	errUnfinished = errors.New("the journal is not complete")
)

// journalState is a journal's changing fields at one moment.
type journalState struct {
	phase      phase
	superseded bool
	exposed    bool
	copying    bool
	heartbeat  time.Time
	wants      []int
}

func openJournal(path string) (*journal, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	j := &journal{file: f}
	raw := make([]byte, atPhase)
	if _, err := f.ReadAt(raw, 0); err == nil && string(raw[:atHeader]) == journalMagic {
		if _, err := binary.Decode(raw[atHeader:], le, &j.journalHeader); err == nil && j.ChunkSize > 0 {
			return j, nil
		}
	}
	return nil, errors.Join(errUnfinished, f.Close())
}

// begin writes a whole journal. The magic goes last, and makes it valid.
func (j *journal) begin(p phase, exposed bool, progress []int64) error {
	raw := make([]byte, atProgress+8*len(progress))
	if _, err := binary.Encode(raw[atHeader:], le, j.journalHeader); err != nil {
		return err
	}
	raw[atPhase] = byte(p)
	if exposed {
		raw[atExposed] = 1
	}
	le.PutUint64(raw[atHeartbeat:], uint64(time.Now().UnixNano()))
	for i, n := range progress {
		le.PutUint64(raw[atProgress+8*i:], guarded(n))
	}
	if err := j.write(0, raw); err != nil {
		return err
	}
	return j.write(0, []byte(journalMagic))
}

func (j *journal) write(at int64, raw []byte) error {
	_, err := j.file.WriteAt(raw, at)
	return err
}

func (j *journal) setPhase(p phase) error { return j.write(atPhase, []byte{byte(p)}) }

func (j *journal) setFlag(at int64) error { return j.write(at, []byte{1}) }

func (j *journal) setCopying(copying bool) error {
	if copying {
		return j.setFlag(atCopying)
	}
	return j.write(atCopying, []byte{0})
}

// expose records that a client is about to see unverified bytes. It is false if a
// successor, or a leader whose hash has failed, may have read the flag before it was set.
func (j *journal) expose() (bool, error) {
	if err := j.setFlag(atExposed); err != nil {
		return false, err
	}
	st, err := j.state()
	return !st.superseded && st.phase != rejected, err
}

func (j *journal) beat() error {
	return j.write(atHeartbeat, le.AppendUint64(nil, uint64(time.Now().UnixNano())))
}

// want asks the leader to fetch a chunk next. Requests may overwrite each other,
// so those who wait repeat theirs.
func (j *journal) want(chunk int) error {
	return j.write(atWants+4*int64(chunk%wantSlots), le.AppendUint32(nil, uint32(chunk+1)))
}

func (j *journal) state() (journalState, error) {
	var raw [atWants + 4*wantSlots]byte
	if _, err := j.file.ReadAt(raw[:], 0); err != nil {
		return journalState{}, err
	}
	st := journalState{
		phase:      phase(raw[atPhase]),
		superseded: raw[atSuperseded] != 0,
		exposed:    raw[atExposed] != 0,
		copying:    raw[atCopying] != 0,
		heartbeat:  time.Unix(0, int64(le.Uint64(raw[atHeartbeat:]))),
	}
	for slot := range wantSlots {
		if want := le.Uint32(raw[atWants+4*slot:]); want > 0 {
			st.wants = append(st.wants, int(want-1))
		}
	}
	return st, nil
}

// guarded adds a check to a count, since a read may catch a write half done.
func guarded(n int64) uint64 { return uint64(uint32(n)) | uint64(uint32(n)*0x9e3779b1)<<32 }

// enter records that the first n bytes of a chunk are in the data file. It
// fails with errSuperseded if a successor may have missed them.
func (j *journal) enter(chunk int, n int64) error {
	if err := j.write(atProgress+8*int64(chunk), le.AppendUint64(nil, guarded(n))); err != nil {
		return err
	}
	var flag [1]byte
	if _, err := j.file.ReadAt(flag[:], atSuperseded); err != nil || flag[0] == 0 {
		return err
	}
	return errSuperseded
}

// progress returns how many bytes of each chunk have been entered.
func (j *journal) progress(chunks int) ([]int64, error) {
	raw, counts := make([]byte, 8*chunks), make([]int64, chunks)
	for range 100 {
		if _, err := j.file.ReadAt(raw, atProgress); err != nil {
			return nil, err
		}
		intact := true
		for i := range counts {
			entry := le.Uint64(raw[8*i:])
			counts[i] = int64(uint32(entry))
			intact = intact && entry == guarded(counts[i])
		}
		if intact {
			return counts, nil
		}
	}
	return nil, errUnfinished
}

// saveCheckpoint records the state of the hash after the first hashed bytes.
func (j *journal) saveCheckpoint(hashed int64, d *digest.Hasher) error {
	raw := make([]byte, atProgress-atCheckpoint)
	le.PutUint64(raw[4:], uint64(hashed))
	copy(raw[12:], d.State())
	le.PutUint32(raw, crc32.ChecksumIEEE(raw[4:]))
	return j.write(atCheckpoint, raw)
}

// loadCheckpoint returns where hashing can go on; without a checkpoint, at 0.
func (j *journal) loadCheckpoint(b digest.Blob) (hashed int64, d *digest.Hasher) {
	raw, d := make([]byte, atProgress-atCheckpoint), digest.NewHasher(b)
	if _, err := j.file.ReadAt(raw, atCheckpoint); err != nil || le.Uint32(raw) != crc32.ChecksumIEEE(raw[4:]) || d.Restore(raw[12:]) != nil {
		return 0, digest.NewHasher(b)
	}
	return int64(le.Uint64(raw[4:])), d
}
