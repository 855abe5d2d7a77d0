package bucket

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"hfcache/storage/digest"
)

const (
	blockSize        = 256 << 10
	checksumLineSize = len("hfcache 1 00000000\n")
)

// errDamaged marks an object that the bucket delivered and that is not what was written.
var errDamaged = errors.New("the object is damaged")

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// withChecksum puts a line before a small object's payload that holds the format's
// version and a checksum of the payload and of the object's path, so that an
// intact object under the wrong name is refused too.
func withChecksum(path string, payload []byte) []byte {
	return append(checksumLine(path, payload), payload...)
}

func checksumLine(path string, payload []byte) []byte {
	sum := crc32.Update(checksum([]byte(path+"\n")), crc32.MakeTable(crc32.Castagnoli), payload)
	return fmt.Appendf(nil, "hfcache 1 %08x\n", sum)
}

func checkedPayload(path string, object []byte) ([]byte, error) {
	if len(object) < checksumLineSize || !bytes.Equal(object[:checksumLineSize], checksumLine(path, object[checksumLineSize:])) {
		return nil, errDamaged
	}
	return object[checksumLineSize:], nil
}

// blockSums holds a big-endian CRC-32C for each block of a blob.
type blockSums []byte

func (s blockSums) matches(index int64, block []byte) bool {
	return binary.BigEndian.Uint32(s[4*index:]) == checksum(block)
}

func sumsHeader(key string, size int64) []byte {
	return fmt.Appendf(nil, "%s %d\n", key, size)
}

func (s blockSums) encode(key string, size int64) []byte {
	return append(sumsHeader(key, size), s...)
}

func decodeSums(payload []byte, key string, size int64) (blockSums, error) {
	sums, ok := bytes.CutPrefix(payload, sumsHeader(key, size))
	if !ok || int64(len(sums)) != 4*((size+blockSize-1)/blockSize) {
		return nil, errDamaged
	}
	return sums, nil
}

// sumBlob reads a blob and returns its checksums. Other caches will hand out
// whatever these vouch for, so a file that rotted on disk after its download
// is refused here when the key gives its hash.
func sumBlob(ctx context.Context, key string, blob io.Reader, size int64) (blockSums, error) {
	var sums blockSums
	hasher := digest.NewHasher(digest.Blob{Key: digest.Key(key), Size: size})
	buf := make([]byte, min(size, blockSize))
	for left := size; left > 0; left -= blockSize {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		block := buf[:min(left, blockSize)]
		if _, err := io.ReadFull(blob, block); err != nil {
			return nil, fmt.Errorf("read the local copy: %w", err)
		}
		sums = binary.BigEndian.AppendUint32(sums, checksum(block))
		_, _ = hasher.Write(block)
	}
	if _, err := hasher.Verdict(); err != nil && digest.Key(key).Valid() && digest.Key(key).Checkable() {
		return nil, errors.New("the local copy does not match its hash; run hfcache verify")
	}
	return sums, nil
}
