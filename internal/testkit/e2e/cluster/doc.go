// Package cluster tests the chart and the manifests on a real Kubernetes cluster of two
// nodes (build tag cluster), with the Python client and the fake Hub.
//
// It needs root on Debian 12 with cgroup v1. The test binary runs itself again in
// network, mount and PID namespaces and a cgroup of its own, with no route out. Each node
// is a further set of those, with a small disk image as its /var. No kubelet starts
// unless testdata/isolated.sh finds all this in place.
//
//	10.77.0.1    API server, DNS, the fake Hub, the tests
//	10.77.0.2    the fake Hub's CDN
//	10.77.0.1N   node N, whose pods are in 10.244.N.0/24
package cluster
