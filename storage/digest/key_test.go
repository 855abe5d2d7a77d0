package digest

import (
	"testing"

	"pgregory.net/rapid"
)

func TestValidKeysStayInTheirFolder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := Key(rapid.StringMatching(`(sha256-[0-9a-f]{64}|git-[0-9a-f]{40})`).Draw(t, "key"))
		if !key.Valid() || !key.Head().Valid() || !Unverified(string(key)).Valid() || key.Head().Checkable() {
			t.Fatal("a key, or one made from it, is misjudged")
		}
		at := rapid.IntRange(0, len(key)-1).Draw(t, "at")
		odd := Key(rapid.SampledFrom([]string{"", "/", ".", "A", "\x00", "../", "00"}).Draw(t, "odd"))
		if changed := key[:at] + odd + key[at+1:]; changed.Valid() {
			t.Fatalf("%q is valid", changed)
		}
	})
}
