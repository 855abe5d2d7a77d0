// Package page tests the status page of the real binary in headless Chromium,
// which must be on PATH. The tests need the build tag "browser".
package page
