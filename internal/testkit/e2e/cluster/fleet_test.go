//go:build cluster && linux

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// secret makes or replaces a Secret of the release, and returns the value that names it.
func (c cluster) secret(name, variable string) string {
	c.kubectl(fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: {%s: %s}", name, variable, strings.Repeat("s", 64)), "-n", "cache", "apply", "-f-")
	return "secretName=" + name
}

func prefetching(m model) string {
	return "prefetch.args={" + m.name + "},prefetch.tokenSecret.name=hf-token-secret"
}

// awaitPrefetch waits for a Job of the release to succeed, and removes it.
func (c cluster) awaitPrefetch() {
	c.Helper()
	c.await("the prefetch", func() bool {
		return len(c.pods("cache", "labelSelector=app.kubernetes.io/component=prefetch&fieldSelector=status.phase=Succeeded")) > 0
	})
	c.kubectl("", "-n", "cache", "delete", "cronjobs,jobs", "--all", "--cascade=foreground")
}

// awaitMembers lets the caches look up their peers again, which they do every 5 s. DNS answers live as long.
func awaitMembers() { time.Sleep(12 * time.Second) }

// The released chart took a Secret with nothing but a bucket's keys.
func testSecretWithoutFleetKey(c cluster) {
	m := c.addModel("org/keyless", 3<<20)
	c.install(c.secret("bucket", "AWS_SECRET_ACCESS_KEY"), prefetching(m))
	c.awaitPrefetch()
	c.wantFromHub(m, 1)
}

func testPeers(c cluster) {
	secret := c.secret("fleet", "HFCACHE_SECRET")
	c.install(secret)
	awaitMembers()
	m := c.addModel("org/shared", 24<<20)
	const id = "{name: HFCACHE_JOB, value: spread}"
	first, second := c.startJob("node", "node1", m, id), c.startJob("node", "node2", m, id)
	first.wait()
	second.wait()
	c.wantFromHub(m, 1)
	for _, node := range []string{"node1", "node2"} {
		if report := c.report(c.cacheOn(node), "spread"); report.Hits+report.Misses != 4 {
			c.Errorf("%s has only part of the report: %+v", node, report)
		}
	}

	m = c.addModel("org/everywhere", 9<<20)
	c.install(secret, prefetching(m))
	c.awaitPrefetch()
	c.wantFromHub(m, 1)
	c.wantOnDisk(m, "node1/cache/hfcache", "node2/cache/hfcache")
}

// At an install, the Job starts as soon as one cache is ready.
func testNodeJoinsDuringPrefetch(c cluster) {
	c.kubectl("", "label", "node", "node1", "pool=gpu")
	values := []string{c.secret("fleet", "HFCACHE_SECRET"), "node.nodeSelector.pool=gpu"}
	c.install(values...)
	m := c.addModel("org/joining", 9<<20)
	held := c.hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(1<<20))
	c.install(append(values, prefetching(m))...)
	c.await("the download", func() bool { return closed(held.Reached()) })

	c.kubectl("", "label", "node", "node2", "pool=gpu")
	c.await("the second cache", func() bool { return len(c.caches("node")) == 2 })
	c.awaitRollout()
	awaitMembers()
	held.Remove()
	c.awaitPrefetch()
	c.wantOnDisk(m, "node1/cache/hfcache", "node2/cache/hfcache")
}

func testScheduledPrefetch(c cluster) {
	m := c.addModel("org/nightly", 9<<20)
	c.install(c.secret("fleet", "HFCACHE_SECRET"), prefetching(m), "prefetch.schedule=@yearly")
	awaitMembers()
	c.kubectl("", "-n", "cache", "create", "job", "now", "--from=cronjob/hfcache-prefetch")
	c.awaitPrefetch()
	c.wantFromHub(m, 1)
	c.wantOnDisk(m, "node1/cache/hfcache", "node2/cache/hfcache")
}

func (c cluster) wantOnDisk(m model, dirs ...string) {
	c.Helper()
	for _, dir := range dirs {
		if _, err := os.Stat(fmt.Sprintf("%s/blobs/sha256/%.2[2]s/%[2]s", dir, m.weights.SHA256())); err != nil {
			c.Errorf("%s lacks %s: %v", dir, m.name, err)
		}
	}
}

// testCentralTier runs two replicas behind the node tier, all over TLS with a private CA.
func testCentralTier(c cluster) {
	for _, node := range []string{"node1", "node2"} {
		c.check(os.Mkdir(node+"/central", 0o755))
		c.kubectl(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %s}
spec:
  capacity: {storage: 1Ti}
  accessModes: [ReadWriteOnce]
  local: {path: /var/central}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[1]s]}]}]}}
`, node), "create", "-f-")
	}
	harness.Exec(c, exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cache",
		"-addext", "subjectAltName=DNS:*.cache.svc", "-keyout", "tls.key", "-out", "tls.crt")).OK(c)
	c.kubectl("", "-n", "cache", "create", "secret", "generic", "tls", "--from-file=tls.key", "--from-file=tls.crt", "--from-file=ca.crt=tls.crt")
	values := []string{c.secret("fleet", "HFCACHE_SECRET"), "tlsSecretName=tls", "central.enabled=true,central.replicas=2,central.resources.requests.cpu=100m"}
	c.install(values...)
	c.kubectl("", "-n", "cache", "rollout", "status", "statefulset/hfcache-central", "--timeout="+patience.String())
	awaitMembers()

	m := c.addModel("org/central", 9<<20)
	c.install(append(values, prefetching(m), "prefetch.tier=central")...)
	c.awaitPrefetch()
	c.wantFromHub(m, 1)
	c.wantOnDisk(m, "node1/central", "node2/central")

	// The job's image does not have the CA, so it comes in a variable, which vllm.py writes to a file.
	ca := fmt.Sprintf("{name: CA, value: %q}", c.read("tls.crt"))
	direct, chained := c.startJob("central", "node1", m, ca), c.startJob("node", "node2", m, ca)
	if endpoint := direct.wait().Endpoint; !strings.HasPrefix(endpoint, "https://hfcache-central.cache.svc:8484/") {
		c.Errorf("the job's endpoint is %s", endpoint)
	}
	chained.wait()
	c.wantFromHub(m, 0)
	c.kubectl("", "-n", "cache", "wait", "--for=jsonpath={.status.disruptionsAllowed}=1", "poddisruptionbudget/hfcache-central")
}
