package storage

import (
	"errors"
	"time"
)

// A blob is tainted when bytes that turned out bad, or that can no longer be
// checked, have gone to a client. That client was cut off, and will ask for the
// rest as a range; giving it would complete a wrong file.
const (
	// TaintWindow is how long ranges are refused then.
	TaintWindow = time.Minute
	// TaintMemory is how long a taint can be held against Request.Began.
	TaintMemory = 2 * time.Hour
)

// ErrTainted refuses a range of a blob whose earlier bytes may have been bad.
var ErrTainted = errors.New("a download of this file has just failed its hash check, so it cannot be resumed for one minute: download it from the start")

func (s *Store) taint(k Key) {
	now := time.Now()
	s.taints.Put(k, now, 1)
	text, _ := now.MarshalText()
	// Not PutRecord: this must not wait for, or fail on, the size limit.
	if err := s.replaceFile(s.path("records", "taints", string(k)), text, sharedMode); err != nil {
		s.log.Error("cannot tell other processes about a bad download", "blob", k, "err", err)
	}
}

// checkTaint fails if req may continue a download that holds bad bytes.
func (s *Store) checkTaint(req Request) error {
	if req.Off == 0 && req.Began.IsZero() {
		return nil
	}
	since := req.Began
	if since.IsZero() {
		since = time.Now().Add(-TaintWindow)
	}
	at, _ := s.taints.Get(req.Key)
	var recorded time.Time
	if text, err := s.Record("taints/" + string(req.Key)); err == nil {
		_ = recorded.UnmarshalText(text) // a damaged record is none
	}
	if at.After(since) || recorded.After(since) {
		return ErrTainted
	}
	return nil
}

func isBadContent(err error) bool { return errors.Is(err, ErrCorrupt) || errors.Is(err, ErrTainted) }
