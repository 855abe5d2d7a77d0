package storage

import (
	"errors"
	"os"
	"time"

	"hfcache/storage/digest"
)

// A blob is tainted when bytes that turned out bad, or that can no longer be
// checked, have gone to a client. That client was cut off, and will ask for the
// rest as a range; giving it would complete a wrong file.
const (
	// TaintWindow is how long ranges are refused then.
	TaintWindow = time.Minute
	// resumeWindow applies to requests for the rest of a file. Some clients keep
	// the broken file, and resume it when their job is tried again.
	resumeWindow = 15 * time.Minute
	// TaintMemory is how long a taint can be held against Request.Began.
	TaintMemory = 2 * time.Hour

	// Before a download from the start, some clients ask for up to firstLook bytes there.
	firstLook = 1 << 20

	taintFolder = "taints"
)

// ErrTainted refuses a range of a blob whose earlier bytes may have been bad.
var ErrTainted = errors.New("a download of this file has failed its hash check, so it cannot be resumed for 15 minutes, " +
	"nor read in ranges for one: delete any partial copy and download it from the start")

// Taint leaves an empty record, whose modification time is the taint's.
func (s *Store) Taint(k digest.Key) {
	now, path := time.Now(), s.taintPath(k)
	s.taints.Put(k, now, 1)
	if err := s.Dir.Touch(path, now); err != nil {
		s.log.Error("cannot tell other processes about a bad download", "blob", k, "err", err)
	}
}

func (s *Store) taintPath(k digest.Key) string { return s.Dir.Path("records", taintFolder, string(k)) }

// CheckTaint fails if req may continue a download that holds bad bytes.
func (s *Store) CheckTaint(req Request) error {
	if req.Off == 0 && req.Began.IsZero() && (req.Len == req.Size || req.Len <= firstLook) {
		return nil
	}
	since := req.Began
	if since.IsZero() && req.Resume {
		since = time.Now().Add(-resumeWindow)
	} else if since.IsZero() {
		since = time.Now().Add(-TaintWindow)
	}
	at, _ := s.taints.Get(req.Key)
	if record, err := os.Stat(s.taintPath(req.Key)); at.After(since) || err == nil && record.ModTime().After(since) {
		return ErrTainted
	}
	return nil
}
