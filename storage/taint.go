package storage

import (
	"errors"
	"os"
	"time"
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

	taintFolder = "taints"
)

// ErrTainted refuses a range of a blob whose earlier bytes may have been bad.
var ErrTainted = errors.New("a download of this file has failed its hash check, so it cannot be resumed for 15 minutes, " +
	"nor read in ranges for one: delete any partial copy and download it from the start")

// taint leaves an empty record, for which even a full disk has room. Its
// modification time is the taint's.
func (s *Store) taint(k Key) {
	now, path := time.Now(), s.taintPath(k)
	s.taints.Put(k, now, 1)
	err := s.inDir(path, func() error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, sharedMode)
		if err == nil {
			s.share(f, sharedMode)
			err = errors.Join(f.Close(), setTime(path, now))
		}
		return err
	})
	if err != nil {
		s.log.Error("cannot tell other processes about a bad download", "blob", k, "err", err)
	}
}

func (s *Store) taintPath(k Key) string { return s.path("records", taintFolder, string(k)) }

// checkTaint fails if req may continue a download that holds bad bytes.
func (s *Store) checkTaint(req Request) error {
	if req.Off == 0 && req.Began.IsZero() {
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

func isBadContent(err error) bool { return errors.Is(err, ErrCorrupt) || errors.Is(err, ErrTainted) }
