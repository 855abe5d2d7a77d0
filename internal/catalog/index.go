package catalog

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage/index"
)

// What callers can make up names for, 404s and odd queries, goes into the
// store's index, whose size is bounded, and never into records.

// indexTTL is how long an entry can still serve in an outage.
const indexTTL = 90 * 24 * time.Hour

// absence is a 404 in the index.
type absence struct {
	Error   *hub.Error `json:"error"`
	Checked time.Time  `json:"checked"`
}

// indexKey names an entry for the audience that the caller belongs to.
func (a *attempt) indexKey(r reach, parts ...string) string {
	return index.Expendable + records.Hashed(append(parts, a.key.String(), a.pass.Audience(r))...)
}

// usable reports whether an entry of the index that upstream confirmed at a time may be served.
func (a *attempt) usable(checked time.Time, byCommit bool, r reach) bool {
	return a.pass.MayReuse(checked, r) && (r == lastKnown || byCommit || a.fresh(checked))
}

// noteAbsence remembers a 404. Nothing else is ever taken for an absence.
func (a *attempt) noteAbsence(revision, item string, err error) {
	if a.pass.Full() && hub.IsRefusal(err) {
		return // it is about this caller alone
	}
	if e, ok := errors.AsType[*hub.Error](err); ok && e.Status == http.StatusNotFound && !e.Doubtful {
		if data, err := json.Marshal(absence{e, a.clock.Now()}); err == nil {
			a.cfg.Index.Put(a.indexKey(current, "404", revision, item), data, indexTTL)
		}
	}
}

// recallAbsence returns a remembered 404, or errUnknown.
func (a *attempt) recallAbsence(revision, item string, r reach) error {
	data, _ := a.cfg.Index.Get(a.indexKey(r, "404", revision, item))
	known, ok := records.Decode[absence](data)
	if !ok || known.Error == nil || !a.usable(known.Checked, hub.IsCommit(revision) && known.Error.Code == hub.CodeEntryNotFound, r) {
		return errUnknown
	}
	return known.Error
}
