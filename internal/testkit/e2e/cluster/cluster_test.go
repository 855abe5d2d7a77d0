//go:build cluster && linux

package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

var hold = flag.Duration("cluster.hold", 0, "how long the cluster stays up after a failure, to be entered with nsenter")

// patience bounds each wait for Kubernetes, which takes seconds on an idle machine.
const patience = 3 * time.Minute

// A cluster is the running cluster, as one test uses it.
type cluster struct {
	*testing.T
	setup
	hub *hubtest.Hub
	api *http.Client
}

func startCluster(t *testing.T) cluster {
	c := cluster{T: t, setup: readSetup(t)}
	c.check(os.Mkdir("logs", 0o755))
	started := false
	t.Cleanup(func() {
		if !started {
			t.Logf("ends of the cluster's logs:\n%s", output("sh", "-c", "tail -n 4 logs/* | cut -c -300"))
		}
		if t.Failed() {
			time.Sleep(*hold)
		}
	})
	images := []string{c.Repository, c.Python}
	if c.Release != "" {
		images = append(images, c.Release+"/bin")
	}
	harness.Exec(t, exec.Command(c.script("images.sh"), images...)).OK(t)
	harness.Exec(t, exec.Command(c.script("control.sh"))).OK(t)
	var err error
	c.hub, err = hubtest.NewAt("10.77.0.1", "10.77.0.2")
	c.check(err)
	c.api = trusting(c.read("api.crt"))

	c.await("both nodes", func() bool { return strings.Count(string(c.ask("/api/v1/nodes")), `"KubeletReady"`) == 2 })
	c.namespace("cache")
	c.namespace("jobs")
	started = true
	return c
}

// in is c for a subtest, which shows the pods if it fails.
func (c cluster) in(t *testing.T) cluster {
	c.T = t
	c.hub.ClearFaults()
	c.hub.Reset()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(output("sh", "-c", `kubectl get pods -A -o wide --field-selector=status.phase!=Succeeded; kubectl events -A --types=Warning | tail -n 15
				kubectl logs -n cache -l app.kubernetes.io/name=hfcache --all-containers --prefix --tail=200 --max-log-requests=20 | grep -v ' status=20' | tail -n 30`))
		}
	})
	return c
}

func trusting(certificate string) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	return &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
}

// output is all that a command prints, whether or not it succeeds.
func output(program string, args ...string) string {
	text, _ := exec.Command(program, args...).CombinedOutput()
	return string(text)
}

func (c cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c cluster) read(path string) string {
	c.Helper()
	data, err := os.ReadFile(path)
	c.check(err)
	return string(data)
}

func (c cluster) await(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func (c cluster) kubectl(input string, args ...string) string {
	c.Helper()
	cmd := exec.Command("kubectl", args...)
	cmd.Stdin = strings.NewReader(input)
	return strings.TrimSpace(harness.Exec(c, cmd).OK(c).Stdout)
}

// namespace makes one in which jobs can run.
func (c cluster) namespace(name string) {
	c.kubectl("", "create", "namespace", name)
	c.kubectl("", "-n", name, "create", "secret", "generic", "hf-token-secret", "--from-literal=token="+token)
	c.kubectl("", "-n", name, "wait", "--for=create", "serviceaccount/default", "--timeout="+patience.String())
}

// get returns the body of a 200.
func (c cluster) get(client *http.Client, url, token string) []byte {
	c.Helper()
	request, err := http.NewRequestWithContext(c.Context(), http.MethodGet, url, nil)
	c.check(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := client.Do(request)
	c.check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		c.Fatalf("GET %s: %s, %v: %.500s", url, response.Status, err, body)
	}
	return body
}

// ask reads from the API server, at less cost than kubectl.
func (c cluster) ask(path string) []byte {
	c.Helper()
	return c.get(c.api, "https://10.77.0.1:6443"+path, os.Getenv("API_TOKEN"))
}

// pod is what the tests read of a Pod.
type pod struct {
	Metadata struct{ Name, Namespace, UID, DeletionTimestamp string }
	Spec     struct {
		NodeName, DNSPolicy        string
		InitContainers, Containers []struct {
			Name string
			Env  []struct{ Name, Value string }
		}
	}
	Status struct {
		Phase, PodIP, QOSClass string
		Conditions             []struct{ Type, Status string }
	}
}

func (p pod) ready() bool {
	for _, condition := range p.Status.Conditions {
		if condition.Type == "Ready" && condition.Status == "True" {
			return p.Metadata.DeletionTimestamp == ""
		}
	}
	return false
}

func (p pod) url() string { return "http://" + p.Status.PodIP + ":8484" }

func (c cluster) pods(namespace, query string) []pod {
	c.Helper()
	var list struct{ Items []pod }
	c.check(json.Unmarshal(c.ask("/api/v1/namespaces/"+namespace+"/pods?"+query), &list))
	return list.Items
}

func (c cluster) log(p pod, container string) string {
	c.Helper()
	return string(c.ask(fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/log?container=%s", p.Metadata.Namespace, p.Metadata.Name, container)))
}

// caches are the pods of a component of the release, stopping ones too.
func (c cluster) caches(component string) []pod {
	return c.pods("cache", "labelSelector=app.kubernetes.io/component="+component)
}

// cacheOn is the node's ready cache pod.
func (c cluster) cacheOn(node string) pod {
	c.Helper()
	for _, p := range c.caches("node") {
		if p.Spec.NodeName == node && p.ready() {
			return p
		}
	}
	c.Fatalf("%s has no ready cache", node)
	return pod{}
}

// helm installs or upgrades the release and does not wait.
func (c cluster) helm(source string, args ...string) {
	c.Helper()
	args = append([]string{"upgrade", "--install", "hfcache", filepath.Join(source, "deploy/helm/hfcache"), "--namespace=cache",
		"--set=image=localhost/hfcache:1,upstreams={" + c.hub.URL + "}"}, args...)
	harness.Exec(c, exec.Command("helm", args...)).OK(c)
}

// install gives the release the chart's defaults, the admission policy and these values.
func (c cluster) install(values ...string) {
	c.Helper()
	c.helm(c.Repository, "--set=admission.enabled=true", "--set="+strings.Join(values, ","))
	c.awaitRollout()
	c.await("the admission policy", func() bool {
		return c.admit("node", `{containers: [{name: job, image: job}]}`).Spec.Containers[0].Env != nil
	})
}

// awaitRollout waits until the node tier has only ready pods of its latest version.
func (c cluster) awaitRollout() {
	c.Helper()
	c.kubectl("", "-n", "cache", "rollout", "status", "daemonset/hfcache-node", "--timeout="+patience.String())
	c.await("the old pods to go", func() bool {
		for _, p := range c.caches("node") {
			if !p.ready() {
				return false
			}
		}
		return true
	})
}
