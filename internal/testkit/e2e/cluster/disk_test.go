//go:build cluster && linux

package cluster

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

// kubeletFloor is the share of the disk below which the kubelet, with its defaults, reports DiskPressure.
const kubeletFloor = 15

// space is the free share of a node's disk, in percent, and the bytes of one percent.
func (c cluster) space(node string) (free float64, percent int64) {
	var disk syscall.Statfs_t
	c.check(syscall.Statfs(node, &disk))
	return 100 * float64(disk.Bavail) / float64(disk.Blocks), int64(disk.Blocks) * disk.Bsize / 100
}

// crowd adds other data to a node until only that share is free.
func (c cluster) crowd(node string, leave float64) {
	free, percent := c.space(node)
	file, err := os.CreateTemp(node, "other-")
	c.check(err)
	defer file.Close()
	c.check(syscall.Fallocate(int(file.Fd()), 0, 0, int64((free-leave)*float64(percent))))
}

func testDiskPressure(c cluster) {
	c.install()
	cache := c.cacheOn("node1")
	c.crowd("node1", 52)
	_, percent := c.space("node1")
	least := 100.0
	for i := range 12 {
		m := c.addModel(fmt.Sprint("org/large-", i), 4*percent)
		if got := c.get(plain, cache.url()+m.path(), token); int64(len(got)) != m.weights.Size() {
			c.Fatalf("got %d bytes of %s", len(got), m.name)
		}
		free, _ := c.space("node1")
		least = min(least, free)
	}
	c.Logf("ordinary downloads left at least %.1f%% of the disk free", least)
	if least <= kubeletFloor || least > 30 {
		c.Error("want a cache that grows, and stops short of the kubelet's threshold")
	}

	// Other data grows beside the idle cache: first to just short of that threshold, then past it.
	for _, leave := range []float64{kubeletFloor + 1, 8} {
		if events := c.kubectl("", "get", "events", "-A", "--field-selector=reason=NodeHasDiskPressure", "-o=name"); events != "" {
			c.Errorf("a node has had DiskPressure: %s", events)
		}
		c.crowd("node1", leave)
		start := time.Now()
		c.await("the cache to give room back", func() bool { free, _ := c.space("node1"); return free > 19.5 })
		c.Logf("from %v%% free, the cache gave room back in %v", leave, time.Since(start).Round(time.Second))
		if time.Since(start) > 30*time.Second {
			c.Error("that is more than 30 s")
		}
	}

	// Other data takes more than the cache can give. The kubelet must leave the cache running, and it must still serve.
	c.await("DiskPressure", func() bool {
		if free, _ := c.space("node1"); free > 6 {
			c.crowd("node1", 5)
		}
		return c.kubectl("", "get", "node", "node1", `-o=jsonpath={.status.conditions[?(@.type=="DiskPressure")].status}`) == "True"
	})
	time.Sleep(25 * time.Second) // the kubelet looks for a pod to evict every 10 s
	m := c.addModel("org/no-room", 4*percent)
	if got := c.get(plain, cache.url()+m.path(), token); !bytes.Equal(got, m.weights.Bytes()) {
		c.Errorf("under DiskPressure, got %d bytes that are not %s", len(got), m.name)
	}
	if now := c.cacheOn("node1"); now.Metadata.UID != cache.Metadata.UID || strings.Contains(c.kubectl("", "-n", "cache", "get", "events"), "Evicted") {
		c.Error("the cache's pod was evicted")
	}
}
