package preload

const (
	// diskStreams read a block each at a time. That keeps an NVMe disk busy, and on a disk
	// of 125 MB/s it delays another reader by less than a round.
	diskStreams = 8
	blockSize   = 1 << 20
	// probeAt is the byte that stands for a file. Others read the header before it.
	probeAt = blockSize - 1
)

// place is where a byte of a file is.
type place int

const (
	unknown place = iota
	inMemory
	onDisk
)
