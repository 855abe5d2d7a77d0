package dir

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrNoSpace means that something does not fit, even after eviction.
var ErrNoSpace = errors.New("not enough room in the cache")

// Unlimited is more bytes than any volume has.
const Unlimited = 1 << 60

// IsFull reports whether err is a lack of room, on the volume or within the limits.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, ErrNoSpace)
}

// IsExhausted reports whether the process or the machine is out of descriptors or
// buffers for now. Such a failure says nothing about the file that was asked for.
func IsExhausted(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

// inspectVolume finds out what can be relied on in dir.
func inspectVolume(dir string) (domain string, local, locksWork bool) {
	if _, err := os.Stat(dir); err != nil {
		return rand.Text()[:8], false, false
	}
	return DomainOf(dir), isLocal(dir), locksExclude(filepath.Join(dir, "format"))
}

// Nearest returns path or else the nearest folder above it that exists, and its device.
func Nearest(path string) (existing string, device uint64) {
	var stat unix.Stat_t
	for unix.Stat(path, &stat) != nil && filepath.Dir(path) != path {
		path = filepath.Dir(path)
	}
	return path, uint64(stat.Dev) //nolint:unconvert // the type differs between systems
}

// DomainOf names the file system that path is or would be on, for one boot of this machine.
func DomainOf(path string) string {
	_, device := Nearest(path)
	sum := sha256.Sum256(fmt.Append(nil, bootID(), device))
	return fmt.Sprintf("%x", sum[:4])
}

// Volume describes a file system. What it does not report is Unlimited.
type Volume struct {
	Size, Free         int64 // in bytes; Free is what is left to us
	Inodes, FreeInodes int64
}

// DefaultFloor is how much of a volume stays free unless the user says otherwise: 5%, at most 10 GiB.
func (v Volume) DefaultFloor() int64 { return min(v.Size/100*5, 10<<30) }

// Volume describes the file system that holds the directory.
func (d *Dir) Volume() Volume {
	v := VolumeOf(d.root)
	if !d.Local { // network and FUSE file systems make up their counts, such as none free
		v.Inodes, v.FreeInodes = Unlimited, Unlimited
	}
	return v
}

// VolumeOf describes the file system that holds path.
func VolumeOf(path string) Volume {
	v := Volume{Unlimited, Unlimited, Unlimited, Unlimited}
	var st unix.Statfs_t
	if unix.Statfs(path, &st) != nil {
		return v
	}
	bytes := func(blocks uint64) int64 { return int64(min(float64(blocks)*blockBytes(&st), Unlimited)) }
	if st.Blocks > 0 {
		v.Size, v.Free = bytes(st.Blocks), bytes(st.Bavail)
	}
	if st.Files > 0 {
		v.Inodes, v.FreeInodes = int64(min(st.Files, Unlimited)), int64(min(st.Ffree, Unlimited))
	}
	return v
}
