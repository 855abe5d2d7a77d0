// Package bucket tests the bucket tier through the real binary, a real
// SeaweedFS and the fake Hub (build tag bucket).
package bucket
