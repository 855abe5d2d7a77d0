package bucket

import (
	"bytes"
	"strings"
	"testing"
)

// Buckets outlive releases: a change to these bytes needs a new layout version.
func TestChecksumObjectFormat(t *testing.T) {
	sums, err := sumBlob(t.Context(), "k", bytes.NewReader([]byte("123456789")), 9)
	must(t, err)
	// e3069283 is the standard check value of CRC-32C.
	if got := string(sums.encode("k", 9)); got != "k 9\n\xe3\x06\x92\x83" {
		t.Errorf("got %q", got)
	}
	if got := string(withChecksum("records/a", []byte("{}"))); got != "hfcache 1 d4feae3c\n{}" {
		t.Errorf("got %q", got)
	}
}

func TestChecksumNoticesAnyChange(t *testing.T) {
	object := withChecksum("records/a", []byte("payload"))
	if got, err := checkedPayload("records/a", object); err != nil || string(got) != "payload" {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := checkedPayload("records/b", object); err == nil {
		t.Error("accepted under another name")
	}
	for i := range object {
		changed := bytes.Clone(object)
		changed[i] ^= 1
		if _, err := checkedPayload("records/a", changed); err == nil {
			t.Errorf("accepted a change at %d", i)
		}
		if _, err := checkedPayload("records/a", object[:i]); err == nil {
			t.Errorf("accepted the first %d bytes", i)
		}
	}
}

func TestARottenCopyGetsNoChecksums(t *testing.T) {
	// The hashes of "hello\n".
	for _, key := range []string{
		"sha256-5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03",
		"git-ce013625030ba8dba906f756967f9e9ca394464a",
	} {
		_, err := sumBlob(t.Context(), key, strings.NewReader("hello\n"), 6)
		must(t, err)
		_, err = sumBlob(t.Context(), key, strings.NewReader("jello\n"), 6)
		wantError(t, err, "does not match its hash")
	}
}
