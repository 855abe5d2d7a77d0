package records

import (
	"encoding/json"
	"slices"

	"hfcache/internal/hub"
)

// Processes with different upstreams may share a directory or a bucket. There the same name
// may be another repo, open to other people. So a record says which upstreams its writer had.

// stamp is the part of a record that says so. A record without one is believed by all: an offline
// process has written it, or it was converted.
type stamp struct {
	Upstreams []string `json:"upstreams,omitempty"`
}

// Believes reports whether something may be used that a process with the given upstreams
// has written: if each of them is one of this process's too.
func (t *Tables) Believes(writer []string) bool {
	ours := t.place.Upstreams
	isOther := func(id string) bool { return !slices.Contains(ours, id) }
	return len(ours) == 0 || !slices.ContainsFunc(writer, isOther)
}

// Upstreams returns what this process stamps its records with.
func (t *Tables) Upstreams() []string { return t.place.Upstreams }

// stamped makes a table of JSON objects stamp its records, and take those that it may not believe for absent.
func stamped[K comparable, V any](t *Tables, table *Table[K, V]) {
	if len(t.place.Upstreams) == 0 {
		return
	}
	own, _ := json.Marshal(stamp{t.place.Upstreams}) // plain data
	encode, decode := table.encode, table.decode
	table.encode = func(value V) []byte {
		object := encode(value)
		return slices.Concat(object[:len(object)-1], []byte(","), own[1:])
	}
	table.decode = func(data []byte) (value V, ok bool) {
		if s, _ := Decode[stamp](data); !t.Believes(s.Upstreams) {
			return value, false
		}
		return decode(data)
	}
}

// StoredID returns the ID of the repo whose records the disk has under a name, from whichever upstream.
func (t *Tables) StoredID(key hub.Repo) string {
	if record, ok := t.Repos.Read(key); ok {
		return record.ID
	}
	data, _ := t.place.Store.Record(t.Repos.Name(key))
	record, _ := Decode[Repo](data)
	return record.ID
}
