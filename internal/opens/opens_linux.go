package opens

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Watcher tells of the files that it watches, whichever process of this host uses them. The zero value is ready.
type Watcher struct {
	mu       sync.Mutex
	events   *os.File // made at the first watch, since a user may have only few
	fd       int
	closed   bool
	handlers map[int32]Handlers
	reading  sync.Mutex // held while events are read and handled
	reader   sync.WaitGroup
}

// Watch tells of f, or if f is a folder, of the files that are reached through it.
func (o *Watcher) Watch(f *os.File, tell Handlers) (stop func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil, os.ErrClosed
	}
	if o.events == nil {
		if o.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
			return nil, fmt.Errorf("inotify: %w", err)
		}
		o.events, o.handlers = os.NewFile(uintptr(o.fd), "inotify"), map[int32]Handlers{}
		o.reader.Go(o.read)
	}
	var mask uint32
	if tell.Opened != nil {
		mask |= unix.IN_OPEN
	}
	if tell.Written != nil {
		mask |= unix.IN_MODIFY
	}
	if tell.Closed != nil {
		mask |= unix.IN_CLOSE
	}
	// This path leads to the open file, whatever a job has put at its name since.
	id, err := unix.InotifyAddWatch(o.fd, fmt.Sprintf("/proc/self/fd/%d", f.Fd()), mask)
	if err != nil {
		return nil, fmt.Errorf("inotify: %w", err)
	}
	o.handlers[int32(id)] = tell
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.handlers, int32(id))
		if !o.closed {
			_, _ = unix.InotifyRmWatch(o.fd, uint32(id)) // it has ended already if the file is gone
		}
	}, nil
}

func (o *Watcher) read() {
	raw, err := o.events.SyscallConn()
	if err == nil {
		_ = raw.Read(func(uintptr) (done bool) { // until Close ends it
			o.catchUp()
			return false
		})
	}
}

// CatchUp handles all events that have happened so far.
func (o *Watcher) CatchUp() {
	o.reading.Lock() // first, so that Close cannot take the descriptor away after the check
	defer o.reading.Unlock()
	o.mu.Lock()
	watching := o.events != nil && !o.closed
	o.mu.Unlock()
	if watching {
		o.readEvents()
	}
}

func (o *Watcher) catchUp() {
	o.reading.Lock()
	defer o.reading.Unlock()
	o.readEvents()
}

// readEvents needs o.reading.
func (o *Watcher) readEvents() {
	buffer := make([]byte, 16<<10)
	for {
		n, err := unix.Read(o.fd, buffer)
		if err != nil {
			return
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			id, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			o.handle(id, mask, string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")))
			rest = rest[end:]
		}
	}
}

func (o *Watcher) handle(id int32, mask uint32, name string) {
	var handlers []func(string)
	o.mu.Lock()
	switch tell, watched := o.handlers[id]; {
	case mask&unix.IN_Q_OVERFLOW != 0:
		name = Lost
		for _, each := range o.handlers {
			handlers = append(handlers, each.Opened)
		}
	case mask&unix.IN_IGNORED != 0:
		delete(o.handlers, id) // the file is gone
	case !watched || mask&unix.IN_ISDIR != 0:
	case mask&unix.IN_OPEN != 0:
		handlers = append(handlers, tell.Opened)
	case mask&unix.IN_MODIFY != 0:
		handlers = append(handlers, tell.Written)
	case mask&unix.IN_CLOSE != 0:
		handlers = append(handlers, tell.Closed)
	}
	o.mu.Unlock()
	for _, handler := range handlers {
		if handler != nil {
			handler(name)
		}
	}
}

// Close handles the last events, and ends all watches.
func (o *Watcher) Close() {
	o.mu.Lock()
	started := o.events != nil && !o.closed
	o.closed = true
	o.mu.Unlock()
	if started {
		o.catchUp()
		_ = o.events.SetReadDeadline(time.Now()) // ends the reader
		o.reader.Wait()
		go o.events.Close() // the kernel takes about 10 ms, which a job's end need not wait for
	}
}
