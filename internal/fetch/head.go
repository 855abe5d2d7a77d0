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
	source := c.withSharedHead(f, c.source(f))
	head, err := readRange(ctx, source, 0, probeLength)
	if err != nil {
		return false, err
	}
	// An implausible length is the file's problem: the job will read no more either.
	if length := binary.LittleEndian.Uint64(head); length <= uint64(min(maxHeader, f.Size-lengthSize-1)) && lengthSize+length > probeLength {
		rest, err := readRange(ctx, source, probeLength, lengthSize+int64(length)-probeLength)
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

func readRange(ctx context.Context, source fill.Source, off, n int64) ([]byte, error) {
	body, whole, err := source.Open(ctx, off, n, func(error) {})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if whole {
		if _, err := io.CopyN(io.Discard, body, off); err != nil {
			return nil, err
		}
	}
	data := make([]byte, n)
	_, err = io.ReadFull(body, data)
	return data, err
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

// withSharedHead serves ranges within a header that another cache has put into the bucket.
func (c *Fetcher) withSharedHead(f catalog.File, source fill.Source) fill.Source {
	if c.cfg.Bucket == nil || f.Size <= fill.ProbeSize || !strings.HasSuffix(f.Path, ".safetensors") {
		return source
	}
	open := source.Open
	source.Open = func(ctx context.Context, off, n int64, trouble func(error)) (io.ReadCloser, bool, error) {
		if off <= probeLength && n < f.Size {
			data, _ := c.cfg.Bucket.Record(ctx, headRecord(f)) // without one, upstream is asked
			size := int64(len(data) - crc32.Size)
			if off+n <= size && binary.LittleEndian.Uint32(data[size:]) == crc32.ChecksumIEEE(data[:size]) {
				return io.NopCloser(bytes.NewReader(data[off : off+n])), false, nil
			}
		}
		return open(ctx, off, n, trouble)
	}
	return source
}
