#!/bin/bash
# Starts the network, the control plane and the nodes in the background, from the working directory.
set -euo pipefail
scripts=$(dirname "$0")
"$scripts/isolated.sh" host
start() { "$@" >"logs/$1" 2>&1 & }

ip link add lan type bridge
ip address add 10.77.0.1/24 dev lan
ip address add 10.77.0.2/24 dev lan
ip link set lan up

openssl genrsa -out accounts.key 2048
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:10.77.0.1 -keyout api.key -out api.crt
echo "$API_TOKEN,admin,admin,system:masters" >tokens.csv
cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://10.77.0.1:6443", certificate-authority: $PWD/api.crt}}]
users: [{name: admin, user: {token: $API_TOKEN}}]
END
chmod 600 "$KUBECONFIG"

start etcd --data-dir=/run/etcd
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=10.77.0.1 --advertise-address=10.77.0.1 \
	--tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
	--service-account-issuer=https://10.77.0.1:6443 --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
	--service-cluster-ip-range=10.96.0.0/16 --kubelet-preferred-address-types=InternalIP \
	--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
curl --silent --show-error --fail --retry 180 --retry-delay 1 --retry-all-errors --cacert api.crt https://10.77.0.1:6443/readyz
start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
	--service-account-private-key-file=accounts.key --root-ca-file=api.crt --flex-volume-plugin-dir=/run/flex
start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
cat >Corefile <<END
.:53 {
	bind 10.77.0.1
	kubernetes cluster.local {
		kubeconfig $KUBECONFIG test
	}
}
END
start coredns

for n in 1 2; do
	mkdir "node$n"
	truncate --size=2G "node$n.img"
	mkfs.xfs -q "node$n.img"
	mount -o loop "node$n.img" "node$n"
	"$scripts/isolate.sh" "node$n" "$scripts/node.sh" $n >"logs/node$n" 2>&1 &
	until [ -e "node$n/run" ]; do kill -0 $! && sleep 0.1 || exit; done
	ip link add "node$n" master lan up type veth peer name eth0 netns $!
	ip route add "10.244.$n.0/24" via "10.77.0.1$n"
done
