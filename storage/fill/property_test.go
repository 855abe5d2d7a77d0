package fill

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"hfcache/storage/digest"
)

func TestChunksTileTheBlob(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.Int64Range(0, 40*mib), rapid.Int64Range(0, 1<<40)).Draw(t, "size")
		l := layoutOf(size)
		var end int64
		for chunk, length := range l.full() {
			if l.start(chunk) != end || length >= 2*maxChunk || length < min(size, minChunk) {
				t.Fatalf("chunk %d has %d bytes from %d, after %d", chunk, length, l.start(chunk), end)
			}
			if end += length; size > 0 && (l.chunkAt(end-length) != chunk || l.chunkAt(end-1) != chunk) {
				t.Fatalf("the ends of chunk %d are not in it", chunk)
			}
		}
		if end != size {
			t.Fatalf("the chunks end at %d", end)
		}
	})
}

func TestFrontierIsTheFirstMissingByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := &fill{layout: layout{size: rapid.Int64Range(1, 60).Draw(t, "size"), chunkSize: 7}}
		for _, length := range f.full() {
			f.got = append(f.got, min(length, rapid.Int64Range(0, 20).Draw(t, "got")))
		}
		off := rapid.Int64Range(0, f.size).Draw(t, "off")
		limit, want := rapid.Int64Range(off, f.size).Draw(t, "limit"), off
		for want < limit && want-f.start(f.chunkAt(want)) < f.got[f.chunkAt(want)] {
			want++
		}
		if got := f.frontier(off, limit); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}

func TestHashSurvivesACheckpoint(t *testing.T) {
	j := newJournal(t)
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 1, 300).Draw(t, "data")
		plain, sum := fmt.Sprintf("%x", sha1.Sum(data)), digest.SHA256(fmt.Sprintf("%x", sha256.Sum256(data)))
		git := fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
		cut := rapid.IntRange(0, len(data)).Draw(t, "cut")
		bad := slices.Clone(data)
		bad[rapid.IntRange(0, len(data)-1).Draw(t, "flip")] ^= 1

		for key, want := range map[digest.Key]digest.Key{sum: sum, digest.GitBlob(git): digest.GitBlob(git), digest.EitherSHA1(git): digest.GitBlob(git), digest.EitherSHA1(plain): sum, digest.Unverified("x"): sum} {
			b := digest.Blob{Key: key, Size: int64(len(data))}
			first := digest.NewHasher(b)
			_, _ = first.Write(data[:cut])
			must(t, j.saveCheckpoint(int64(cut), first))
			hashed, second := j.loadCheckpoint(b)
			_, _ = second.Write(data[hashed:])
			if got, err := second.Verdict(); got != want || hashed != int64(cut) {
				t.Fatalf("%s from %d: %q, %v", key, hashed, got, err)
			}
			if _, err := digest.Check(b, bytes.NewReader(bad)); errors.Is(err, digest.ErrCorrupt) != key.Checkable() {
				t.Fatalf("%s with a flipped bit: %v", key, err)
			}
		}
		must(t, j.write(atCheckpoint+rapid.Int64Range(0, 11).Draw(t, "torn"), []byte("torn")))
		if hashed, _ := j.loadCheckpoint(digest.Blob{Key: sum, Size: int64(len(data))}); hashed != 0 {
			t.Fatalf("a torn checkpoint resumes at %d", hashed)
		}
	})
}

func newJournal(t *testing.T) *journal {
	file, err := os.Create(filepath.Join(t.TempDir(), "1.journal"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return &journal{file: file}
}

func TestSuccessorGetsAllThatWasEntered(t *testing.T) {
	j := newJournal(t)
	if _, err := openJournal(j.file.Name()); !errors.Is(err, errUnfinished) {
		t.Errorf("an empty journal: %v", err)
	}
	rapid.Check(t, func(t *rapid.T) {
		j.journalHeader = journalHeader{Size: 1, ChunkSize: 1, Data: rapid.Uint64().Draw(t, "data"), Lineage: rapid.Uint64().Draw(t, "lineage")}
		want := rapid.SliceOfN(rapid.Int64Range(0, maxChunk), 1, 50).Draw(t, "inherited")
		must(t, j.begin(filling, false, want))
		for range rapid.IntRange(0, 20).Draw(t, "steps") {
			chunk := rapid.IntRange(0, len(want)-1).Draw(t, "chunk")
			want[chunk] = rapid.Int64Range(want[chunk], 2*maxChunk).Draw(t, "bytes")
			must(t, errors.Join(j.enter(chunk, want[chunk]), j.want(chunk), j.beat()))
		}
		var exposed bool
		if rapid.Bool().Draw(t, "exposed") {
			if exposed, _ = j.expose(); !exposed {
				t.Fatal("a running fill may not be shown")
			}
		}

		other, err := openJournal(j.file.Name())
		must(t, err)
		defer other.file.Close()
		got, st, err := (&leaderFiles{journal: other}).supersede(len(want))
		if err != nil || !slices.Equal(got, want) || st.exposed != exposed || other.journalHeader != j.journalHeader {
			t.Fatalf("the successor has %v, %+v, %v; want %v", got, st, err, want)
		}
		if shown, _ := j.expose(); shown || !errors.Is(j.enter(0, 1), errSuperseded) {
			t.Fatal("the old leader can go on")
		}
	})
}
