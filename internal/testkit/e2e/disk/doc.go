// Package disk tests the limits on space, a disk that someone else fills, and
// the commands that manage a cache directory, with the real binary.
package disk
