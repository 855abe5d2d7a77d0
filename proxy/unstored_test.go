package proxy_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
	"hfcache/proxy/xet"
	"hfcache/storage"
	"hfcache/storage/digest"
)

// tooSmall is a cache in which none of these tests' large files fits.
var tooSmall = options{maxSize: 2 * mib}

func blobOf(f *hubtest.File) digest.Blob {
	if f.IsLFS() {
		return digest.Blob{Key: digest.SHA256(f.SHA256()), Size: f.Size()}
	}
	return digest.Blob{Key: digest.GitBlob(f.OID()), Size: f.Size()}
}

func TestAHugeFileThatDoesNotFitStreamsInParallelRanges(t *testing.T) {
	f := hubtest.Stated(1, 300e9, strings.Repeat("0", 64))
	upstream, _, c := setup(t, tooSmall, one(f))
	gate := upstream.Inject(cdn, hubtest.HoldAt(2*mib))
	body := c.open("GET", weights, "").Body
	eventually(t, "later ranges have passed the held one", func() bool { return upstream.FileBytes() >= 20*mib })
	gate.Remove()
	readSome(t, body, f.Range(0, 24*mib))
	if n := upstream.Count(resolver); n != 1 {
		t.Errorf("%d resolver requests", n)
	}
}

func TestAFileThatPassesThroughKeepsItsClientAlive(t *testing.T) {
	f := hubtest.Generated(1, 6*mib)
	upstream, _, c := setup(t, tooSmall, one(f))
	upstream.Inject(cdnTimes(1), hubtest.CutAt(mib))
	outage := upstream.Inject(hubtest.Match{Class: hubtest.CDN, Skip: 1}, hubtest.Status(503))
	body := c.open("GET", weights, "").Body
	// All but a reserve comes at once, and that a byte at a time.
	const reserve = 4096
	readSome(t, body, f.Range(0, mib-reserve))
	readSome(t, body, f.Range(mib-reserve, 1))
	outage.Remove()
	readSome(t, body, f.Range(mib-reserve+1, f.Size()))
	if got := upstream.FileBytes(); got != f.Size() {
		t.Errorf("fetched %d bytes of a file of %d", got, f.Size())
	}
}

// inOrder downloads the ranges between cuts, in an order, as far as it gets.
func inOrder(c *cache, cuts []int64, order ...int) (got []byte, ok bool) {
	got = make([]byte, cuts[len(cuts)-1])
	for _, i := range order {
		r := c.get(weights, span(cuts[i], cuts[i+1]-cuts[i])...)
		if copy(got[cuts[i]:], r.body); !r.succeeded() {
			return nil, false
		}
	}
	return got, true
}

func TestNoOrderOfRangesSucceedsWithABadByte(t *testing.T) {
	t.Parallel()
	const size = 3*mib + 17
	cuts := []int64{0, 1000, size / 2, size - 1000, size}
	for name, o := range map[string]options{"stored": {}, "passed through": tooSmall} {
		for _, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {3, 0, 1, 2}, {2, 0, 1, 3}} {
			for _, bad := range []int64{-1, 500, 2 * mib, size - 500} {
				t.Run(fmt.Sprint(name, order, bad), func(t *testing.T) {
					f := hubtest.Generated(1, size)
					upstream, _, c := setup(t, o, one(f))
					upstream.Inject(cdnTimes(1), hubtest.CorruptAt(bad))
					got, ok := inOrder(c, cuts, order...)
					if ok && !bytes.Equal(got, f.Bytes()) || !ok && bad < 0 {
						t.Errorf("the download ended with success %v", ok)
					}
					if !c.get(weights).succeeded() { // the first may still meet the bad bytes
						c.get(weights).holds(f.Bytes())
					}
				})
			}
		}
	}
}

func TestAWalkThroughAFileThatDoesNotFitCostsOneCopy(t *testing.T) {
	f := hubtest.Generated(1, 10*mib+17)
	upstream, _, c := setup(t, tooSmall, one(f))
	if got, _ := walk(c, f.Size(), 5*mib); !bytes.Equal(got, f.Bytes()) || upstream.FileBytes() != f.Size() {
		t.Errorf("got %d bytes from %d", len(got), upstream.FileBytes())
	}
}

func TestABadFileFailsOverXetWhenAnotherJobHoldsTheRoom(t *testing.T) {
	read, cold := hubtest.Generated(1, 4*mib), hubtest.Generated(2, 33*mib)
	upstream, repo, c := setup(t, options{maxSize: 36 * mib}, hubtest.Files{"read": read, "w.bin": cold})
	c.get("/org/model/resolve/main/read").is(200)
	c.settle()
	defer must(c.store.OpenBlob(blobOf(read))).Close()
	download := func() ([]byte, bool) {
		return assemble(c, decoded[xet.Reconstruction](reconstruct(c, tokenFor(c, repo, ""), cold.XetHash())))
	}
	fault := upstream.Inject(cdn, hubtest.CorruptAt(100))
	if _, ok := download(); ok || c.store.Counters.HashFailures.Load() != 1 {
		t.Errorf("success is %v, with %d hash failures", ok, c.store.Counters.HashFailures.Load())
	}
	fault.Remove()
	if got, _ := download(); !bytes.Equal(got, cold.Bytes()) || c.store.Has(blobOf(cold)) {
		t.Error("the next download failed, or did not pass through")
	}
}

func TestABadSmallFileThatCannotBeStoredIsFetchedAgainUnseen(t *testing.T) {
	f := hubtest.Generated(1, mib)
	upstream, _, c := setup(t, options{maxSize: mib}, one(f))
	fault := upstream.Inject(cdnTimes(1), hubtest.CorruptAt(mib-1))
	if c.get(weights, span(1, 10)...).holds(f.Range(1, 10)); fault.Hits() != 1 {
		t.Error("the fault was not met")
	}
}

// keepBadHeader has a prefetch keep a safetensors header with a wrong byte.
func keepBadHeader(t *testing.T, o options) (*hubtest.File, *cache) {
	f := hubtest.Generated(1, 6*mib).WithPrefix(binary.LittleEndian.AppendUint64(nil, 5000))
	upstream, repo, c := setup(t, o, hubtest.Files{"m.safetensors": f})
	upstream.Inject(cdnTimes(1), hubtest.CorruptAt(100))
	client := api.NewClient(c.URL, "")
	defer client.Close()
	sel := api.Selection{Repo: must(hub.ParseRepo("org/model")), Commit: repo.Head("main"), Headers: []string{"m.safetensors"}}
	if err := client.Warm(t.Context(), sel, func(api.WarmEvent) {}); err != nil || c.store.HeadSize(blobOf(f).Key) == 0 {
		t.Fatalf("no header is kept: %v", err)
	}
	return f, c
}

func TestABadKeptHeaderFailsTheRestOfItsFile(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]options{"stored": {}, "passed through": tooSmall} {
		t.Run(name, func(t *testing.T) {
			const target = "/org/model/resolve/main/m.safetensors"
			f, c := keepBadHeader(t, o)
			c.get(target, span(0, 100001)...).has("X-Hfcache", "hit")
			if c.get(target, "Range", "bytes=100001-").succeeded() {
				t.Error("the client has completed a wrong file")
			}
			c.settle()
			c.get(target, span(0, 100001)...).holds(f.Range(0, 100001))
		})
	}
}

func TestVerifyComparesAKeptHeader(t *testing.T) {
	f, c := keepBadHeader(t, options{})
	key := blobOf(f).Key
	head := must(io.ReadAll(must(c.store.OpenBlob(digest.Blob{Key: key.Head(), Size: 100001}))))
	c.get("/org/model/resolve/main/m.safetensors").holds(f.Bytes())
	c.settle()
	// As a release that did not compare has left it.
	if err := c.store.PutHead(key, bytes.NewReader(head), int64(len(head))); err != nil {
		t.Fatal(err)
	}
	if err := c.store.Verify(key); !errors.Is(err, storage.ErrBadHead) || c.store.HeadSize(key) != 0 || c.store.Verify(key) != nil {
		t.Errorf("verify said %v, and left a header of %d bytes", err, c.store.HeadSize(key))
	}
}

func TestABadProbeIsCaughtWhenAnotherProcessStoresTheFile(t *testing.T) {
	f := hubtest.Generated(1, 6*mib)
	upstream, _, c := setup(t, options{}, one(f))
	upstream.Inject(cdnTimes(1), hubtest.CorruptAt(f.Size()-100))
	c.get(weights, span(f.Size()-1000, 1000)...).is(206)
	other := start(t, upstream.URL, options{dir: c.dir})
	other.get(weights).holds(f.Bytes())
	other.settle()
	c.get(weights, span(0, f.Size()-1000)...).is(409)
	c.get(weights, span(0, 1)...).is(206)
}
