package fetch

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"strings"

	"hfcache/internal/catalog"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

// A run with dummy weights still reads each safetensors file's header: a first
// range of probeLength bytes, and the rest if the header is longer.
const (
	probeLength = 100001
	// lengthSize bytes at the start of the file give the length of the header that follows.
	lengthSize = 8
	// maxHeader is the most that is kept, and the most that the Python client reads.
	maxHeader = 25_000_000
)

func headRecord(f catalog.File) string { return "heads/" + string(f.Key) }

// keepHeader caches a safetensors file's header without the file.
func (c *Fetcher) keepHeader(ctx context.Context, f catalog.File) (hit bool, err error) {
	if c.store.Has(f.Blob) || c.store.HeadSize(f.Key) > 0 {
		return true, c.shareHead(f)
	}
	if c.restoreHead(ctx, f) {
		return false, nil
	}
	sources := c.sources(f)
	head, err := c.cfg.Filler.ReadRange(ctx, sources, 0, probeLength)
	if err != nil {
		return false, err
	}
	// An implausible length is the file's problem: the job will read no more either.
	if length := binary.LittleEndian.Uint64(head); length <= uint64(min(maxHeader, f.Size-lengthSize-1)) && lengthSize+length > probeLength {
		rest, err := c.cfg.Filler.ReadRange(ctx, sources, probeLength, lengthSize+int64(length)-probeLength)
		if err != nil {
			return false, err
		}
		head = append(head, rest...)
	}
	if err := c.store.PutHead(f.Key, bytes.NewReader(head), int64(len(head))); err != nil {
		return false, err
	}
	return false, c.shareHead(f)
}

// shareHead puts a kept header, or else the whole file, into the bucket.
func (c *Fetcher) shareHead(f catalog.File) error {
	size := c.store.HeadSize(f.Key)
	if c.cfg.Bucket == nil || size == 0 {
		c.upload(f.Blob)
		return nil
	}
	file, err := c.store.OpenBlob(digest.Blob{Key: f.Key.Head(), Size: size})
	if err != nil {
		return err
	}
	defer file.Close()
	head, err := io.ReadAll(file)
	if err == nil {
		c.cfg.Bucket.PutRecord(headRecord(f), binary.LittleEndian.AppendUint32(head, crc32.ChecksumIEEE(head)))
	}
	return err
}

// restoreHead keeps the header that another cache has put into the bucket, and reports
// whether there is one. A file that the bucket has whole needs none, and has been verified.
func (c *Fetcher) restoreHead(ctx context.Context, f catalog.File) bool {
	bucket := c.cfg.Bucket
	if bucket == nil || f.Size <= fill.ProbeSize || !strings.HasSuffix(f.Path, ".safetensors") || c.store.HeadSize(f.Key) > 0 {
		return false
	}
	data, _ := bucket.Record(ctx, headRecord(f)) // without one, the sources are asked
	size := len(data) - crc32.Size
	if size < probeLength || int64(size) >= f.Size || binary.LittleEndian.Uint32(data[size:]) != crc32.ChecksumIEEE(data[:size]) {
		return false
	}
	if _, err := bucket.Blob(ctx, string(f.Key), f.Size); err == nil {
		return false
	}
	return c.store.PutHead(f.Key, bytes.NewReader(data[:size]), int64(size)) == nil
}
