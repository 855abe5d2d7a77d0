package migrate

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"

	"hfcache/internal/catalog/records"
)

// oldListingName is the name of a listing in JSON, {"entries":[…]}, sorted by path.
const oldListingName = "listing"

// errNoListing means that a record is damaged, or is a gateway's "[]": commits have files.
var errNoListing = errors.New("the record is no listing")

// oldEntries yields the entries of a listing in JSON, holding one in memory at a time.
func oldEntries(from io.Reader) iter.Seq2[records.Entry, error] {
	return func(yield func(records.Entry, error) bool) {
		in := json.NewDecoder(from)
		var err error
		expect := func(tokens ...json.Token) {
			for _, wanted := range tokens {
				var token json.Token
				if err == nil {
					token, err = in.Token()
				}
				if err == nil && token != wanted {
					err = errNoListing
				}
			}
		}
		expect(json.Delim('{'), "entries", json.Delim('['))
		for more := true; more && err == nil; more = in.More() {
			var e records.Entry
			err = in.Decode(&e)
			if err == nil && !yield(e, nil) {
				return
			}
		}
		expect(json.Delim(']'), json.Delim('}'))
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			yield(records.Entry{}, err)
		} else if err != nil {
			yield(records.Entry{}, errNoListing)
		}
	}
}

func hasOldListing(commit string) bool {
	f, err := os.Open(commit + "/" + oldListingName)
	if err != nil {
		return false
	}
	defer f.Close()
	return records.EncodeListing(io.Discard, oldEntries(f)) == nil
}

func (c converter) convertListings(repo string) error {
	return eachFolder(repo+"/commits", func(commit string) error {
		old, err := os.Open(commit + "/" + oldListingName)
		if err != nil {
			return err
		}
		defer old.Close()
		info, err := old.Stat()
		if err != nil {
			return err
		}
		// Exports and collections go by the time of a commit's records.
		err = c.replace(commit+"/"+records.ListingName, info.ModTime(), func(w io.Writer) error { return records.EncodeListing(w, oldEntries(old)) })
		if err != nil && !errors.Is(err, errNoListing) && !errors.Is(err, records.ErrUnsorted) {
			return err
		}
		return c.disk.Remove(old.Name())
	})
}
