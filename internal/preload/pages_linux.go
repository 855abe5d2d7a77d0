package preload

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// openFile does not wait for a pipe that a job has put in a file's place.
func openFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// readAhead brings a range of a file into the page cache, as far as it gets until ctx
// ends. It sends the range to /dev/null, which waits for the disk but copies nothing.
// Pages that are there already count as used just now, so older ones are evicted first.
func readAhead(ctx context.Context, path string, from, to int64, streams int) (reached int64, err error) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return from, err
	}
	defer null.Close()
	var next atomic.Int64
	next.Store(from)
	var readers errgroup.Group
	for range streams {
		readers.Go(func() error {
			yieldCPU()
			f, err := openFile(path) // the kernel keeps its own read-ahead for each descriptor
			if err != nil {
				return err
			}
			defer f.Close()
			for {
				end := next.Add(blockSize)
				if err := send(null, f, end-blockSize, min(end, to)); err != nil {
					return err
				}
				if end >= to || ctx.Err() != nil {
					return nil
				}
			}
		})
	}
	if err := readers.Wait(); err != nil {
		return from, err
	}
	return min(next.Load(), to), nil
}

// yieldCPU lets the job's threads go before the calling goroutine. That keeps its
// thread, which ends with it, since only root could raise the priority again.
func yieldCPU() {
	const lowest = 19
	runtime.LockOSThread()
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), lowest) // else it reads at the usual one
}

func send(to, from *os.File, offset, end int64) error {
	for offset < end {
		n, err := unix.Sendfile(int(to.Fd()), int(from.Fd()), &offset, int(end-offset))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		}
	}
	return nil
}

// residence says where a byte is. mincore calls every page of another user's file resident,
// so a read that must not wait confirms that. It is second best, since a fast disk may answer in time.
func residence(path string, offset int64) place {
	f, err := openFile(path)
	if err != nil {
		return unknown
	}
	defer f.Close()
	if isAbsent(f, offset) {
		return onDisk
	}
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM) // else more than the page is read
	_, err = unix.Preadv2(int(f.Fd()), [][]byte{{0}}, offset, unix.RWF_NOWAIT)
	switch {
	case err == nil:
		return inMemory
	case errors.Is(err, unix.EAGAIN):
		return onDisk
	}
	return unknown
}

func isAbsent(f *os.File, offset int64) bool {
	page, err := unix.Mmap(int(f.Fd()), offset-offset%int64(os.Getpagesize()), 1, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(page) }()
	var state byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&page[0])), 1, uintptr(unsafe.Pointer(&state)))
	return errno == 0 && state&1 == 0
}

// release takes a file out of the page cache from an offset on. Pages that any process has mapped stay.
func release(path string, from int64) {
	if f, err := openFile(path); err == nil {
		defer f.Close()
		_ = unix.Fadvise(int(f.Fd()), from, 0, unix.FADV_DONTNEED) // else the kernel chooses what goes
	}
}
