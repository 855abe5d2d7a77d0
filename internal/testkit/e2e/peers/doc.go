// Package peers tests fleets of the real binary that fill from each other.
package peers
