package lru

import (
	"slices"
	"testing"
)

func TestTheLeastRecentlyUsedGoFirst(t *testing.T) {
	m := New[string, string](10)
	holds := func(want ...string) {
		t.Helper()
		if got := m.Values(); !slices.Equal(got, want) {
			t.Fatalf("holds %v, want %v", got, want)
		}
	}
	m.Put("a", "A", 4)
	m.Put("b", "B", 4)
	m.Get("a")
	m.Put("c", "C", 4)
	holds("C", "A")
	m.Put("c", "C2", 6)
	holds("C2", "A")
	m.Delete("c")
	m.Ensure("a", func() string { return "unused" })
	m.Ensure("d", func() string { return "D" })
	holds("D", "A")
	m.Put("huge", "H", 99)
	holds("H")
}
