package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

var cdn = hubtest.Match{Class: hubtest.CDN}

func cdnTimes(n int) hubtest.Match { return hubtest.Match{Class: hubtest.CDN, Count: n} }

func readSome(t *testing.T, body io.Reader, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(body, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the first %d bytes are wrong or missing: %v", len(want), err)
	}
}

func TestColdClientsStreamFromOneParallelFill(t *testing.T) {
	f := hubtest.Generated(1, 24*mib)
	upstream, _, c := setup(t, options{}, one(f))
	gate := upstream.Inject(cdn, hubtest.HoldAt(2*mib))
	var streaming, done sync.WaitGroup
	for range 8 {
		streaming.Add(1)
		done.Go(func() {
			body := c.open("GET", weights, "").Body
			readSome(t, body, f.Range(0, mib))
			streaming.Done()
			readSome(t, body, f.Range(mib, f.Size()))
		})
	}
	streaming.Wait()
	eventually(t, "the later chunks have passed the held one", func() bool { return upstream.FileBytes() >= 22*mib })
	gate.Remove()
	done.Wait()
	if got := upstream.FileBytes(); got != f.Size() {
		t.Errorf("fetched %d bytes of a file of %d", got, f.Size())
	}
	if n := upstream.Count(hubtest.Match{Class: hubtest.Resolve}); n != 1 {
		t.Errorf("%d resolve requests, want 1", n)
	}
}

func TestNoReplyGivesWayToAFillOrATransfer(t *testing.T) {
	f := hubtest.Generated(1, 32*mib)
	upstream, _, c := setup(t, options{}, one(f))
	gate := upstream.Inject(cdn, hubtest.HoldAt(2*mib))
	c.open("GET", weights, "").Body.Close()
	c.server.Drain(t.Context()) // it returns when the transfer has ended
	if c.server.SendsInBursts() {
		t.Error("replies give way beside a fill that has no client")
	}
	gate.Remove()
	eventually(t, "replies go in bursts after the fill", c.server.SendsInBursts)
	defer c.open("GET", weights, "").Body.Close()
	if c.server.SendsInBursts() {
		t.Error("replies give way beside a hit that is being sent")
	}
}

func TestConnectionsAreCapped(t *testing.T) {
	f := hubtest.Generated(1, 32*mib)
	upstream, _, c := setup(t, options{connections: 2}, one(f))
	gate := upstream.Inject(cdn, hubtest.HoldAfter(mib))
	body := c.open("GET", weights, "").Body
	eventually(t, "two ranges are running", func() bool { return upstream.Count(cdn) >= 2 })
	time.Sleep(200 * time.Millisecond)
	if n := upstream.Count(cdn); n != 2 {
		t.Errorf("%d ranges at once with --connections 2", n)
	}
	// A client that reads far ahead does not wait for those before it.
	c.get(weights, "Range", fmt.Sprintf("bytes=%d-%d", 20*mib, 20*mib+99)).holds(f.Range(20*mib, 100))
	far := c.open("GET", weights, "", "Range", fmt.Sprintf("bytes=%d-", 24*mib))
	readSome(t, far.Body, f.Range(24*mib, mib/2))
	gate.Remove()
	readSome(t, body, f.Bytes())
}

func TestAFillOutlivesItsClient(t *testing.T) {
	f := hubtest.Generated(1, 12*mib)
	upstream, _, c := setup(t, options{}, one(f))
	gate := upstream.Inject(cdn, hubtest.HoldAt(mib))
	_ = c.open("GET", weights, "").Body.Close()
	gate.Remove()
	c.settle()
	upstream.Reset()
	c.get(weights).holds(f.Bytes())
	quiet(t, upstream)
}

func TestUpstreamFaultsAreNotSeenByTheClient(t *testing.T) {
	t.Parallel()
	for name, inject := range map[string]func(*hubtest.Hub) *hubtest.Fault{
		"cut":     func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdnTimes(5), hubtest.CutAfter(100_000)) },
		"stall":   func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdnTimes(1), hubtest.StallAt(5*mib)) },
		"silence": func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdnTimes(1), hubtest.Silence()) },
		"drop":    func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdnTimes(3), hubtest.Drop()) },
		"503":     func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdnTimes(3), hubtest.Status(503)) },
		"CDN 403": func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdnTimes(3), hubtest.Status(403)) },
		"lookup 500": func(h *hubtest.Hub) *hubtest.Fault {
			return h.Inject(hubtest.Match{Class: hubtest.API | hubtest.Resolve, Count: 4}, hubtest.Status(500))
		},
		"slow lookup": func(h *hubtest.Hub) *hubtest.Fault {
			return h.Inject(hubtest.Match{Class: hubtest.API | hubtest.Resolve}, hubtest.Latency(2500*time.Millisecond))
		},
		"no ranges": func(h *hubtest.Hub) *hubtest.Fault { return h.Inject(cdn, hubtest.IgnoreRange()) },
		"no ranges, and a cut": func(h *hubtest.Hub) *hubtest.Fault {
			h.Inject(cdn, hubtest.IgnoreRange())
			return h.Inject(cdnTimes(1), hubtest.CutAt(7*mib))
		},
		"ranges stop working": func(h *hubtest.Hub) *hubtest.Fault {
			return h.Inject(hubtest.Match{Class: hubtest.CDN, Skip: 1}, hubtest.IgnoreRange())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := hubtest.Generated(1, 13*mib)
			upstream, _, c := setup(t, options{}, one(f))
			fault := inject(upstream)
			c.get(weights).is(200).holds(f.Bytes())
			if fault.Hits() == 0 || c.blobs() != 1 {
				t.Errorf("the fault was met %d times, and %d blobs are stored", fault.Hits(), c.blobs())
			}
		})
	}
}

func TestAnUpstreamWithoutRangesSendsOneCopy(t *testing.T) {
	f := hubtest.Generated(1, 20*mib)
	upstream, _, c := setup(t, options{}, one(f))
	upstream.Inject(cdn, hubtest.IgnoreRange())
	c.get(weights).holds(f.Bytes())
	if n := upstream.Count(cdn); n != 1 {
		t.Errorf("%d requests for the file, want 1", n)
	}
}

func TestAnExpiredURLIsResolvedAgainByCommit(t *testing.T) {
	f := hubtest.Generated(1, 12*mib)
	upstream, repo, c := setup(t, options{connections: 1}, one(f))
	gate := upstream.Inject(cdn, hubtest.HoldAt(mib))
	body := c.open("GET", weights, "").Body
	upstream.ExpireURLs()
	repo.Commit("main", one(hubtest.Generated(2, 12*mib)))
	gate.Remove()
	readSome(t, body, f.Bytes())
}

func TestAFillWaitsOutARateLimitAndKeepsItsClientAlive(t *testing.T) {
	f := hubtest.Generated(1, 8*mib)
	upstream, _, c := setup(t, options{connections: 1}, one(f))
	upstream.Inject(hubtest.Match{Class: hubtest.CDN, Skip: 1, Count: 1}, hubtest.Status(429, "Retry-After", "5"))
	body, got, buf := c.open("GET", weights, "").Body, []byte{}, make([]byte, mib)
	trickled := 0
	for {
		n, err := body.Read(buf)
		if got = append(got, buf[:n]...); n == 1 && len(got) > mib {
			trickled++
		}
		if err != nil {
			break
		}
	}
	requests := upstream.Requests(cdn)
	if !bytes.Equal(got, f.Bytes()) || trickled == 0 || len(requests) != 3 {
		t.Fatalf("%d bytes, %d of them trickled, from %v", len(got), trickled, requests)
	}
	if gap := requests[2].Time.Sub(requests[1].Time); gap < 5*time.Second {
		t.Errorf("asked again after %s, before Retry-After", gap)
	}
}

func TestAProbeLeavesTheRestAlone(t *testing.T) {
	f := hubtest.Generated(1, 40*mib)
	upstream, _, c := setup(t, options{}, one(f))
	const block = 128 << 10
	var asked int64
	for _, r := range [][2]int64{{0, 100001}, {0, 100001}, {0, 8}, {8, 5000}, {20 * mib, mib}, {39 * mib, mib}, {10 * mib, mib}} {
		c.get(weights, "Range", fmt.Sprintf("bytes=%d-%d", r[0], r[0]+r[1]-1)).is(206).holds(f.Range(r[0], r[1]))
		asked += (r[1] + block - 1) / block * block
	}
	if got := upstream.FileBytes(); got != asked || c.blobs() != 0 {
		t.Errorf("fetched %d bytes for probes of %d, and stored %d blobs", got, asked, c.blobs())
	}
}

// walk downloads in ranges, as far as it gets.
func walk(c *cache, size, step int64) (got []byte, ok bool) {
	for off := int64(0); off < size; off += step {
		r := c.get(weights, "Range", fmt.Sprintf("bytes=%d-%d", off, off+step-1))
		if got = append(got, r.body...); !r.succeeded() {
			return got, false
		}
	}
	return got, true
}

func TestAWalkEndsWithTheFileCached(t *testing.T) {
	t.Parallel()
	for _, step := range []int64{64 << 10, mib, 5 * mib} {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			f := hubtest.Generated(1, 10*mib+17)
			_, _, c := setup(t, options{}, one(f))
			if got, _ := walk(c, f.Size(), step); !bytes.Equal(got, f.Bytes()) || c.blobs() != 1 {
				t.Errorf("got %d bytes and stored %d blobs", len(got), c.blobs())
			}
		})
	}
}

func TestAWalkNeverSucceedsWithABadByte(t *testing.T) {
	t.Parallel()
	for _, tc := range [][2]int64{{mib, 100}, {mib, 7 * mib}, {5 * mib, 100}, {5 * mib, 10*mib + 3}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			f := hubtest.Generated(1, 10*mib+17)
			upstream, _, c := setup(t, options{}, one(f))
			fault := upstream.Inject(cdnTimes(1), hubtest.CorruptAt(tc[1]))
			if got, ok := walk(c, f.Size(), tc[0]); ok && !bytes.Equal(got, f.Bytes()) || fault.Hits() != 1 {
				t.Errorf("the walk succeeded with a wrong byte, or the fault was met %d times", fault.Hits())
			}
		})
	}
}

func TestBadBytesFailTheDownloadAndItsResume(t *testing.T) {
	f := hubtest.Generated(1, 9*mib)
	upstream, _, c := setup(t, options{}, one(f))
	upstream.Inject(cdnTimes(1), hubtest.CorruptAt(100))
	gate := upstream.Inject(cdn, hubtest.HoldAt(8*mib))
	body := c.open("GET", weights, "").Body
	_, _ = io.CopyN(io.Discard, body, mib)
	gate.Remove()
	n, err := io.Copy(io.Discard, body)
	if err == nil || mib+n >= f.Size() || c.blobs() != 0 {
		t.Fatalf("the download ended after %d bytes with %v, and %d blobs are stored", mib+n, err, c.blobs())
	}
	resume := []string{"Range", fmt.Sprintf("bytes=%d-", mib+n)}
	c.get(weights, resume...).is(409).says("from the start").has("Retry-After", "")
	c.get(weights).holds(f.Bytes())
	c.get(weights, resume...).is(409)
	c.get(weights, "Range", "bytes=0-").holds(f.Bytes())
}

func TestABadSmallFileIsFetchedAgainUnseen(t *testing.T) {
	f := hubtest.Text(strings.Repeat("config ", 100))
	upstream, _, c := setup(t, options{}, one(f))
	always := upstream.Inject(hubtest.Match{}, hubtest.CorruptAt(3))
	c.get(weights).is(502).says("does not match its hash")
	always.Remove()
	once := upstream.Inject(hubtest.Match{Count: 1}, hubtest.CorruptAt(3))
	c.get(weights, "Range", "bytes=1-").is(206).holds(f.Bytes()[1:])
	if once.Hits() != 1 {
		t.Error("the fault was not met")
	}
}

func TestMirrors(t *testing.T) {
	t.Parallel()
	const noAPI = 404
	for name, tc := range map[string]struct {
		mirror   hubtest.Mirror
		verified bool
	}{
		"direct, with a prefix":       {hubtest.Mirror{Prefix: "/artifactory/hf", Direct: true}, true},
		"redirects, with a prefix":    {hubtest.Mirror{Prefix: "/hf"}, true},
		"no API":                      {hubtest.Mirror{MissingStatus: noAPI}, true},
		"git sha1":                    {hubtest.Mirror{ETag: hubtest.GitSHA1ETag, MissingStatus: noAPI}, true},
		"plain sha1":                  {hubtest.Mirror{ETag: hubtest.PlainSHA1ETag, MissingStatus: 403}, true},
		"false digest, but a listing": {hubtest.Mirror{ETag: hubtest.FalseHexETag, MissingStatus: 403, MissingRoutes: []string{"auth-check"}, NoErrorCodes: true}, true},
		"headers only for HEAD":       {hubtest.PlainMirror(), true},
		"no commit header":            {hubtest.Mirror{Direct: true, NoCommit: true}, true},
		"false digest":                {hubtest.Mirror{ETag: hubtest.FalseHexETag, MissingStatus: noAPI}, false},
		"weak":                        {hubtest.Mirror{ETag: hubtest.WeakETag, MissingStatus: noAPI, NoErrorCodes: true}, false},
		"opaque":                      {hubtest.Mirror{ETag: hubtest.OpaqueETag, MissingStatus: noAPI}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, files := hubtest.StartMirror(t, tc.mirror), smallModel()
			upstream.AddRepo("org/model", files)
			upstream.AddRepo("org/bad", one(hubtest.Generated(7, 1000)))
			c := start(t, upstream.URL, options{})
			for range 2 {
				upstream.Reset()
				for path, f := range files {
					target := "/org/model/resolve/main/" + path
					etag := c.head(target).is(200).Header.Get("ETag")
					c.get(target).holds(f.Bytes()).has("ETag", etag)
					if strings.ContainsAny(etag, "/.:") {
						t.Errorf("clients cannot use the ETag %s", etag)
					}
				}
				c.head("/org/model/resolve/main/absent").is(404)
				c.settle()
			}
			quiet(t, upstream)
			if warnings := strings.Count(c.log.String(), "only their length is checked"); warnings != 0 == tc.verified || warnings > 1 {
				t.Errorf("%d warnings about unverified files", warnings)
			}
			upstream.Inject(hubtest.Match{}, hubtest.CorruptAt(5))
			if caught := !c.get("/org/bad/resolve/main/w.bin").succeeded(); caught != tc.verified {
				t.Errorf("corruption caught: %v", caught)
			}
		})
	}
}

func TestAnUntrustedDigestOpensNoOtherBlob(t *testing.T) {
	t.Parallel()
	upstream := hubtest.StartMirror(t, hubtest.Mirror{ETag: hubtest.SHA256ETag, MissingStatus: 404})
	f := hubtest.Generated(1, 1000)
	upstream.AddRepo("org/model", one(f))
	upstream.AddRepo("org/other", one(f))
	c := start(t, upstream.URL, options{})
	c.get(weights).holds(f.Bytes()).has("X-Linked-Etag", "")
	c.settle()
	c.get("/org/other/resolve/main/w.bin").holds(f.Bytes()).has("X-Hfcache", "miss")
	if c.blobs() != 1 {
		t.Errorf("%d copies are stored", c.blobs())
	}
}

func TestPrefetchFromMirrorsThatLackRoutes(t *testing.T) {
	t.Parallel()
	for _, missing := range [][]string{{"auth-check", "refs"}, {"revision"}, {"tree"}, {"info", "revision", "auth-check"}} {
		t.Run(strings.Join(missing, ","), func(t *testing.T) {
			t.Parallel()
			upstream, files := hubtest.StartMirror(t, hubtest.Mirror{ETag: hubtest.SHA256ETag, MissingStatus: 404, MissingRoutes: missing}), smallModel()
			upstream.AddRepo("org/model", files)
			c := start(t, upstream.URL, options{})
			if snapshot, err := c.prefetch("org/model", ""); err != nil || len(snapshot.Files) != len(files) || c.blobs() != len(files) {
				t.Errorf("%d files, %d blobs: %v", len(snapshot.Files), c.blobs(), err)
			}
		})
	}
}

func TestARunOfSmallFilesIsReadAheadAndAFilteredOneIsNot(t *testing.T) {
	t.Parallel()
	for step, want := range map[int]int{1: 16 + 32, 2: 16} {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			files := hubtest.Files{}
			for i := range 100 {
				files[fmt.Sprintf("%03d.txt", i)] = hubtest.Text(fmt.Sprint(i))
			}
			_, _, c := setup(t, options{}, files)
			c.get("/api/models/org/model/tree/main").is(200)
			for i := range 16 {
				c.get(fmt.Sprintf("/org/model/resolve/main/%03d.txt", i*step)).holds(fmt.Append(nil, i*step))
			}
			if got := c.blobs(); got != want {
				t.Errorf("%d files are cached, want %d", got, want)
			}
		})
	}
}
