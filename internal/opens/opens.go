// Package opens tells when files are opened, written and closed.
package opens

// Lost is no file's name. Opened gets it after a flood of events that the kernel could not keep.
const Lost = "/"

// Handlers are called one at a time, with a file's name. The kernel may report several
// equal events in a row as one.
type Handlers struct {
	Opened func(name string)
	// Closed is optional. A file that is mapped into memory is closed when the mapping ends.
	Closed func(name string)
	// Written is optional, and may be the only one. It misses writes to mapped memory.
	Written func(name string)
}
