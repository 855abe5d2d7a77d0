//go:build deploy

package deploy

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"hfcache/internal/testkit/e2e/harness"
)

// The parts of Kubernetes' objects that these tests act on.
type (
	object struct {
		Kind     string
		Metadata struct{ Name string }
		Spec     struct {
			Template    struct{ Spec podSpec }
			JobTemplate struct {
				Spec struct{ Template struct{ Spec podSpec } }
			} `yaml:"jobTemplate"`
		}
	}
	podSpec struct {
		InitContainers  []container `yaml:"initContainers"`
		Containers      []container
		SecurityContext identity `yaml:"securityContext"`
		Volumes         []struct {
			Name     string
			HostPath *struct{} `yaml:"hostPath"`
		}
	}
	container struct {
		Name          string
		Command, Args []string
		RestartPolicy string `yaml:"restartPolicy"`
		Env           []struct {
			Name, Value string
			ValueFrom   map[string]any `yaml:"valueFrom"`
		}
		VolumeMounts []struct {
			Name      string
			MountPath string `yaml:"mountPath"`
			SubPath   string `yaml:"subPathExpr"`
		} `yaml:"volumeMounts"`
		Resources       struct{ Requests, Limits map[string]string }
		SecurityContext identity `yaml:"securityContext"`
		StartupProbe    probe    `yaml:"startupProbe"`
		ReadinessProbe  probe    `yaml:"readinessProbe"`
		LivenessProbe   probe    `yaml:"livenessProbe"`
	}
	identity struct {
		User    *int  `yaml:"runAsUser"`
		Group   *int  `yaml:"runAsGroup"`
		NonRoot *bool `yaml:"runAsNonRoot"`
	}
	probe struct {
		Exec    struct{ Command []string }
		HTTPGet struct{ Path string } `yaml:"httpGet"`
	}
)

// A pod runs a pod spec's containers as processes, in the kubelet's order.
// Mount points become directories. When the test is root, each container gets
// its own user and no capabilities.
type pod struct {
	*world
	name     string
	spec     podSpec
	hostPath string
	address  string            // where port 8484 is
	services map[string]string // URL in the cluster → URL here
	dir      string
	servers  []*harness.Process
}

func (w *world) newPod(name string, spec podSpec, hostPath string) *pod {
	return &pod{world: w, name: name, spec: spec, hostPath: hostPath, address: freeAddress(w.t), dir: openDir(w.t)}
}

func (p *pod) volume(name string) string {
	for _, volume := range p.spec.Volumes {
		if volume.Name == name && volume.HostPath != nil {
			return p.hostPath
		}
	}
	dir := filepath.Join(p.dir, name)
	if os.Mkdir(dir, 0o777) == nil {
		check(p.t, os.Chmod(dir, 0o777))
	}
	return dir
}

func (p *pod) command(c container, argv []string) *exec.Cmd {
	env := []string{"HFCACHE_UPSTREAM=" + p.hub.URL, "HOME=/", "HFCACHE_LISTEN=:8484"}
	// This machine's disk may have less free than a node's floor.
	swaps := []string{"=:8484", "=" + p.address, "127.0.0.1:8484", p.address, "--min-free=20%", "--min-free=1MiB"}
	for _, variable := range c.Env {
		value := variable.Value
		if variable.ValueFrom["secretKeyRef"] != nil {
			value = token
		} else if variable.ValueFrom["fieldRef"] != nil {
			value = p.name
		}
		env, swaps = append(env, variable.Name+"="+value), append(swaps, "$("+variable.Name+")", value)
	}
	// A sidecar's links name the view by the path at which the job has it.
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		if mount.SubPath != "" {
			swaps = append(swaps, mount.MountPath, filepath.Join(p.volume(mount.Name), strings.NewReplacer(swaps...).Replace(mount.SubPath)))
		}
	}
	for _, mount := range c.VolumeMounts {
		if mount.MountPath == "/var/cache/hfcache" {
			env = append(env, "HFCACHE_DIR="+mount.MountPath) // as in the image
		}
		swaps = append(swaps, mount.MountPath, p.volume(mount.Name))
	}
	for service, here := range p.services {
		swaps = append(swaps, service, here)
	}

	var prefix []string
	if os.Geteuid() == 0 {
		anyone := 1234
		user := cmp.Or(c.SecurityContext.User, p.spec.SecurityContext.User, &anyone)
		group := cmp.Or(c.SecurityContext.Group, p.spec.SecurityContext.Group, &anyone)
		prefix = []string{"setpriv", fmt.Sprint("--reuid=", *user), fmt.Sprint("--regid=", *group), "--clear-groups", "--bounding-set=-all", "--inh-caps=-all"}
	} else {
		swaps = append(swaps, "--group=65532", fmt.Sprint("--group=", os.Getegid()))
	}
	for i, variable := range env {
		env[i] = strings.NewReplacer(swaps...).Replace(variable)
	}
	argv = slices.Clone(argv)
	for i, arg := range argv {
		argv[i] = strings.NewReplacer(swaps...).Replace(arg)
		for _, unmapped := range []string{".svc", "/var/cache/hfcache", "/run/hfcache", "=/hfcache", "huggingface.co"} {
			if strings.Contains(argv[i], unmapped) {
				p.t.Fatalf("container %s names something that it has no mount or Service for: %s", c.Name, arg)
			}
		}
	}
	cmd := p.world.command(env, append(prefix, argv...)...)
	cmd.Dir = "/"
	return cmd
}

func (c container) argv() []string {
	if c.Command == nil {
		return append([]string{"hfcache"}, c.Args...) // the image's entry point
	}
	return slices.Concat(c.Command, c.Args)
}

// initialize runs the init containers and leaves sidecars running.
func (p *pod) initialize() {
	p.t.Helper()
	for _, c := range p.spec.InitContainers {
		if c.RestartPolicy == "Always" {
			p.serve(c)
		} else {
			harness.Exec(p.t, p.command(c, c.argv())).OK(p.t)
		}
	}
}

// serve starts a container and waits until all its probes pass.
func (p *pod) serve(c container) {
	p.t.Helper()
	server := harness.Start(p.t, p.command(c, c.argv()))
	p.servers = append(p.servers, server)
	for _, probe := range []probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		harness.Eventually(p.t, "a probe of "+c.Name, func() bool { return server.Exited() || p.passes(c, probe) })
	}
	if server.Exited() {
		p.t.Fatal(server.Wait())
	}
}

func (p *pod) passes(c container, probe probe) bool {
	if probe.Exec.Command != nil {
		return harness.Exec(p.t, p.command(c, probe.Exec.Command)).Code == 0
	}
	if probe.HTTPGet.Path == "" {
		return true
	}
	response, err := http.Get("http://" + p.address + probe.HTTPGet.Path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// run runs the main container to its end.
func (p *pod) run() harness.Result {
	p.t.Helper()
	c := p.spec.Containers[0]
	return harness.Exec(p.t, p.command(c, c.argv()))
}
