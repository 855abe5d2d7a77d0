//go:build deploy

package deploy

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
)

// shapes are the chart's values for each way of running it, and the kinds of object that come out.
var shapes = map[string]struct{ values, kinds string }{
	"node":     {"", "DaemonSet Service ServiceAccount"},
	"central":  {"node.enabled=false,central.enabled=true", "Service ServiceAccount StatefulSet"},
	"node-job": {"prefetch.args={" + model + "}", "DaemonSet Job Service ServiceAccount"},
	"central-cron": {
		"node.enabled=false,central.enabled=true,prefetch.args={" + model + "},prefetch.schedule=0 3 * * *",
		"CronJob Service ServiceAccount StatefulSet",
	},
	"everything": {
		"central.enabled=true,central.replicas=3,central.storageClassName=fast,central.nodeSelector.pool=cpu,bucket=s3://models/ci,secretName=fleet," +
			"env.AWS_REGION=eu-west-1,env.HFCACHE_CONNECTIONS=32,env.HFCACHE_ACCESS_LOG=false,imagePullSecrets[0].name=pull,serviceAccountAnnotations.role=cache," +
			"prefetch.args={--load-format=auto," + model + "},prefetch.tokenSecret.name=hf,serviceMonitor.enabled=true,serviceMonitor.labels.release=monitoring," +
			"networkPolicy.enabled=true,drainSeconds=0,tlsSecretName=tls,admission.enabled=true," + operatorValues,
		"DaemonSet Job MutatingAdmissionPolicy MutatingAdmissionPolicyBinding NetworkPolicy PodDisruptionBudget " +
			"Service Service Service Service ServiceAccount ServiceMonitor StatefulSet",
	},
}

func helm(t *testing.T, values string, args ...string) harness.Result {
	t.Helper()
	return helmOn(t, inRepo(t, "deploy/helm/hfcache"), "1.34.3", values, args...)
}

func helmOn(t *testing.T, chart, kubernetes, values string, args ...string) harness.Result {
	t.Helper()
	args = append(args, chart, "--namespace=ci", "--kube-version="+kubernetes, "--set=image=hfcache:test", "--set="+values)
	return harness.Exec(t, tool(t, "helm", args...))
}

func documents(t *testing.T, rendered harness.Result) []string {
	t.Helper()
	return strings.Split("\n"+rendered.OK(t).Stdout, "\n---\n")[1:]
}

// render returns the chart's YAML documents.
func render(t *testing.T, release, values string) []string {
	t.Helper()
	return documents(t, helm(t, values, "template", release))
}

func TestChartShapes(t *testing.T) {
	for name, shape := range shapes {
		helm(t, shape.values, "lint", "--strict").OK(t)
		var kinds []string
		for _, document := range render(t, "hfcache", shape.values) {
			kinds = append(kinds, decode[object](t, document).Kind)
		}
		if slices.Sort(kinds); strings.Join(kinds, " ") != shape.kinds {
			t.Errorf("%s renders %v, want %s", name, kinds, shape.kinds)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, complaint := range map[string]string{
		"image=":                                    "set image",
		"node.enabled=false":                        "enable node, central or both",
		"central.replica=2":                         "replica",
		"central.replicas=0":                        "replicas",
		"bucket=models":                             "bucket",
		"node.hostPath=/":                           "hostPath",
		"env.HFCACHE_SECRET=plain":                  "HFCACHE_SECRET",
		"prefetch.schedule=0 3 * * *":               "needs prefetch.args",
		"node.minFree=20":                           "minFree",
		"prefetch.args={a/b},prefetch.tier=central": "not enabled",
	} {
		if result := helm(t, values, "template"); result.Code == 0 || !strings.Contains(result.Stderr, complaint) {
			t.Errorf("want a complaint about %q from %v", complaint, result)
		}
	}
}

func TestChartCommandLines(t *testing.T) {
	for name, extra := range map[string]string{"Job": "", "CronJob": ",prefetch.schedule=0 3 * * *"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			values := "central.enabled=true,upstreams={" + w.hub.URL + "},env.HFCACHE_CONNECTIONS=4," +
				"prefetch.args={--load-format=auto," + model + "},prefetch.tokenSecret.name=hf" + extra
			pods, services := map[string]*pod{}, map[string]string{}
			for _, document := range render(t, "hfcache", values) {
				o := decode[object](t, document)
				spec := o.Spec.Template.Spec
				if o.Kind == "CronJob" {
					spec = o.Spec.JobTemplate.Spec.Template.Spec
				}
				if spec.Containers != nil {
					p := w.newPod(o.Metadata.Name, spec, openDir(t))
					p.services, pods[o.Kind] = services, p
					services["http://"+o.Metadata.Name+".ci.svc:8484"] = "http://" + p.address
				}
			}
			if len(pods) != 3 {
				t.Fatalf("workloads: %v", slices.Collect(maps.Keys(pods)))
			}
			central, node, prefetch := pods["StatefulSet"], pods["DaemonSet"], pods[name]
			for _, p := range []*pod{central, node} {
				p.initialize()
				p.serve(p.spec.Containers[0])
			}
			prefetch.initialize()
			prefetch.run().OK(t)

			endpoint := "http://" + node.address
			load := func(model string) harness.Result {
				return harness.Exec(t, w.command([]string{"HF_ENDPOINT=" + endpoint, "HF_TOKEN=" + token}, "vllm", "bench", "latency", "--model", model))
			}
			w.wantWarm(func() harness.Result { return load(model) }, "from "+endpoint)

			// Without the central cache, the node goes to the Hub.
			central.servers[0].Stop().OK(t)
			w.weights = w.addModel("org/other", 2)
			w.wantLoaded(load("org/other"), "from "+endpoint)
		})
	}
}
