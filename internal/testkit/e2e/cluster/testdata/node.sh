#!/bin/bash
# node.sh N: runs containerd, the kubelet and kube-proxy, with the folder nodeN as /var.
set -euo pipefail
n=$1 other=$((3 - $1)) check=$(dirname "$0")/isolated.sh
"$check" host
start() { "$@" >"logs/node$n-$1" 2>&1 & }

mount --bind "node$n" /var
ln -s /run /var/run
# The kubelet exits unless it finds these values or can set them. It gets files of its own.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
	file=$(mktemp -p /run)
	echo "${setting#*=}" >"$file"
	mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
done

until ip link set eth0 up 2>/dev/null; do sleep 0.1; done
ip address add "10.77.0.1$n/24" dev eth0
ip route add "10.244.$other.0/24" via "10.77.0.1$other"
ip route add 10.96.0.0/16 dev eth0
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir /run/cni
cat >/run/cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24"}}]}
END
# The OOM options here and below spare the need for CAP_SYS_RESOURCE.
cat >/run/containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$CNI_PATH", conf_dir = "/run/cni"}
END
cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
failSwapOn: false
resolvConf: ""
clusterDNS: [10.77.0.1]
clusterDomain: cluster.local
volumePluginDir: /run/flex
# Nothing could pull an image again.
imageGCHighThresholdPercent: 100
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END

"$check" node
# The kubelet needs shared mounts. These were private, so they are shared with its containers alone.
mount --make-rshared /
start containerd --config=/run/containerd.toml
for image in images/*.tar; do
	ctr --connect-timeout=2m --namespace=k8s.io images import "$image"
done
start kubelet --config=/run/kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip="10.77.0.1$n"
start kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=iptables --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 \
	--conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
wait -n
