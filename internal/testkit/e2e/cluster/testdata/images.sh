#!/bin/bash
# images.sh REPOSITORY VENV [RELEASE]: builds the images, pulling nothing, into the folder images.
# The folders bin and RELEASE each hold an hfcache.
set -euo pipefail
scripts=$(dirname "$0") repository=$1 venv=$2 release=${3:-}
"$scripts/isolated.sh" host

# Keeps buildah's locks and caches off the machine.
mkdir -p images build/var/tmp
mount --bind build/var /var
export CONTAINERS_CONF=$PWD/build/containers.conf
printf '[network]\nnetwork_config_dir = "/run/cni"\n' >"$CONTAINERS_CONF"
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >build/policy.json

# Tagged 1, because the kubelet would pull a tag named latest.
build() {
	local name=$1 buildah=(buildah --storage-driver=vfs --root=/var/store --runroot=/run/store)
	shift
	"${buildah[@]}" bud --quiet --isolation=chroot --pull-never --format=docker --signature-policy=build/policy.json -t "$name:1" "$@"
	"${buildah[@]}" push --quiet --signature-policy=build/policy.json "$name:1" "docker-archive:images/$name.tar:localhost/$name:1"
}
hfcache() { build "$1" -f "$repository/deploy/Dockerfile" --build-context "binary=$2" --build-context roots=/etc/ssl/certs "$repository"; }
hfcache hfcache bin
[ -z "$release" ] || hfcache release "$release"

# libraries ROOT FILE...: copies what the files are linked to.
libraries() {
	mkdir -p "$1/lib" "$1/lib64"
	ldd "${@:2}" | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u | while read -r library; do
		case $library in
		*/ld-linux*) cp "$library" "$1$library" ;;
		*) cp "$library" "$1/lib/" ;;
		esac
	done
}

mkdir -p build/pause build/job/{bin,etc/ssl/certs} build/shell/bin
cp "$(command -v busybox)" build/pause/sleep
printf 'FROM scratch\nCOPY pause /\nENTRYPOINT ["/sleep", "inf"]\n' >build/pause.file
build pause -f build/pause.file build

# The job's image is Python and the Hub's client, with no shell and no curl.
stdlib=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
target=build/job/lib/$(basename "$stdlib")
mkdir -p "$target" && mkdir -m 1777 build/job/tmp
tar -C "$stdlib" -c --exclude={./site-packages,test,tests,idlelib,ensurepip,'config-*','*.opt-?.pyc','_test*'} . | tar -C "$target" -x
"$venv/bin/python" -m compileall -q "$venv/lib"
cp -a "$venv"/lib/python*/site-packages "$target/"
cp "$venv/bin/python" build/job/bin/python3
cp "$scripts/vllm.py" build/job/bin/vllm
cp /etc/ssl/certs/ca-certificates.crt build/job/etc/ssl/certs/
mapfile -t modules < <(find "$target" -name '*.so')
libraries build/job "$venv/bin/python" "${modules[@]}"
printf 'FROM scratch\nCOPY job /\nENV PATH=/bin HOME=/tmp PYTHONHOME=/ PYTHONPATH=%s/site-packages\n' "${target#build/job}" >build/job.file
build job -f build/job.file build

cp "$(command -v busybox)" build/shell/bin/sh
ln -s sh build/shell/bin/cat
printf 'FROM localhost/job:1\nCOPY shell /\n' >build/shell.file
build job-with-shell -f build/shell.file build

umount /var
rm -r build
