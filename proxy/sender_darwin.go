package proxy

// msgMore does nothing: macOS has no such flag.
const msgMore = 0
