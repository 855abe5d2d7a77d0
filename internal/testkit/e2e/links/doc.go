// Package links tests `run --link` and `serve --link-into` with real processes.
// Its client takes the Python client's steps; package clients runs the real ones.
package links
