package hfhome

import "golang.org/x/sys/unix"

// reflink creates dst as a copy-on-write clone of src, with the same mode.
func reflink(src, dst string) error { return unix.Clonefile(src, dst, 0) }
