// Package clients proves that real Hub clients work unchanged through the real
// hfcache binary, in front of the fake Hub. It holds only tests: the build tag
// clients runs them, and allclients adds those that are slow to install or run.
package clients
