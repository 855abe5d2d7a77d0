// Package shared tests several hfcache processes on one directory: shared
// fills, takeovers, different users, useless locks, and a damaged index.
package shared
