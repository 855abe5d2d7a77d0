//go:build cluster && linux

package cluster

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/testkit/hubtest"
)

const token = "hf_runner"

var plain = &http.Client{Timeout: patience}

// A model is a gated repo of the fake Hub.
type model struct {
	name    string
	weights *hubtest.File
}

func (c cluster) addModel(name string, size int64) model {
	m := model{name, hubtest.Generated(uint64(crc32.ChecksumIEEE([]byte(name))), size)}
	c.hub.AddRepo(name, hubtest.Files{"config.json": hubtest.Text(fmt.Sprintf(`{"name": %q}`, name)), "model.safetensors": m.weights}).SetVisibility(hubtest.Gated).Grant(token)
	return m
}

func (m model) path() string { return "/" + m.name + "/resolve/main/model.safetensors" }

// A job is a pod that loads a model with the Python client.
type job struct {
	cluster
	namespace, query string
	model            model
}

// startJob starts a pod with the chart's label on a node. env holds entries in YAML.
func (c cluster) startJob(label, node string, m model, env ...string) job {
	c.Helper()
	env = append(env, "{name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hf-token-secret, key: token}}}")
	name := c.kubectl(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {generateName: job-, labels: {hfcache: %q}}
spec:
  nodeName: %s
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - {name: job, image: "localhost/job:1", command: [vllm, bench, latency, --model, %s], env: [%s]}
`, label, node, m.name, strings.Join(env, ", ")), "-n", "jobs", "create", "-f-", "-o=jsonpath={.metadata.name}")
	return job{c, "jobs", "fieldSelector=metadata.name=" + name, m}
}

// A result is what a job that succeeded has printed.
type result struct {
	pod
	Endpoint, SHA256, Path string
	Writable               bool     // whether the job could change its weights
	Visible                []string // what it sees of the node's cache
}

// id is that of the job's scope.
func (r result) id() string {
	_, id, _ := strings.Cut(r.Endpoint, api.JobPrefix)
	return id
}

// wait ends the test unless the job loads the right weights.
func (j job) wait() (r result) {
	j.Helper()
	j.await("the job to end", func() bool {
		for _, r.pod = range j.pods(j.namespace, j.query) {
			if r.Status.Phase == "Succeeded" || r.Status.Phase == "Failed" {
				return true
			}
		}
		return false
	})
	log := j.log(r.pod, r.Spec.Containers[0].Name)
	_, printed, _ := strings.Cut(log, "\nloaded ")
	if json.NewDecoder(strings.NewReader(printed)).Decode(&r) != nil || r.Status.Phase != "Succeeded" || r.SHA256 != j.model.weights.SHA256() {
		j.Fatalf("job %s is %s, and did not load %s:\n%s", r.Metadata.Name, r.Status.Phase, j.model.name, log)
	}
	return r
}

// admit returns a labelled pod with this spec as the API server would store it.
func (c cluster) admit(label, spec string) (p pod) {
	c.Helper()
	manifest := fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: dry, labels: {hfcache: %q}}\nspec: %s", label, spec)
	c.check(json.Unmarshal([]byte(c.kubectl(manifest, "-n", "jobs", "create", "-f-", "--dry-run=server", "-o=json")), &p))
	return p
}

func (c cluster) report(cache pod, id string) (report api.Report) {
	c.Helper()
	c.check(json.Unmarshal(c.get(plain, cache.url()+api.JobPrefix+id+"/-/report", token), &report))
	return report
}

// wantReport waits for a job's figures, since other processes see them a moment late.
func (c cluster) wantReport(cache pod, id string, hits, misses int64) {
	c.Helper()
	report := c.report(cache, id)
	for deadline := time.Now().Add(30 * time.Second); report.Hits+report.Misses < hits+misses && time.Now().Before(deadline); report = c.report(cache, id) {
		time.Sleep(time.Second)
	}
	if report.Hits != hits || report.Misses != misses {
		c.Errorf("%s has %d hits and %d misses of %s, want %d and %d", cache.Metadata.Name, report.Hits, report.Misses, id, hits, misses)
	}
}

// wantFromHub checks how many copies of the model the Hub has sent since the last check.
func (c cluster) wantFromHub(m model, copies int64) {
	c.Helper()
	if got := c.hub.FileBytes(); got < copies*m.weights.Size() || got > copies*m.weights.Size()*105/100 {
		c.Errorf("the Hub sent %d bytes, want %d times %d", got, copies, m.weights.Size())
	}
	c.hub.Reset()
}
