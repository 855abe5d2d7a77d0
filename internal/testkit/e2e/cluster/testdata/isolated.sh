#!/bin/bash
# isolated.sh namespaces|host|node: fails unless the caller is isolated to that degree. It changes nothing.
# A kubelet sets kernel parameters, kills what it finds in its cgroups and deletes
# under /var, so nothing of the machine may be in its reach.
set -euo pipefail
refuse() {
	echo "not isolated: $*" >&2
	exit 1
}
shared() { [[ $OUTSIDE == *" $1 "* ]]; }

[ -n "${OUTSIDE:-}" ] || refuse "not started by isolate.sh"
for kind in net mnt pid uts ipc cgroup; do
	! shared "$(readlink "/proc/self/ns/$kind")" || refuse "the $kind namespace is not our own"
done
[ "$(readlink /proc/1/ns/pid)" = "$(readlink /proc/self/ns/pid)" ] || refuse "/proc shows the processes outside"
[ "$(cut -d' ' -f6 /proc/self/stat)" != 0 ] || refuse "the session has processes outside"
! grep -Eq ' (shared|master):[0-9]' /proc/self/mountinfo || refuse "mounts propagate"
[ "$1" != namespaces ] || exit 0

for folder in /run /var; do
	! shared "$(stat -L -c device:%d $folder)" || refuse "$folder is not our own"
done
[ /dev/kmsg -ef /dev/null ] || refuse "/dev/kmsg is not /dev/null"
for path in /proc/sys/{kernel/panic,kernel/panic_on_oops,kernel/pid_max,vm/overcommit_memory,vm/panic_on_oom} /sys/kernel; do
	[[ -e $path && ! -w $path ]] || refuse "$path is not read-only"
done
# Only the top of a hierarchy has a release_agent.
while read -r root folder; do
	[[ $root == / && -e $folder/cgroup.procs && ! -e $folder/release_agent ]] || refuse "$folder is not rooted at our own cgroup"
done < <(findmnt --list --noheadings --types cgroup,cgroup2 --output FSROOT,TARGET)
[ "$(cat /sys/fs/cgroup/memory/memory.limit_in_bytes)" -le $((4 << 30)) ] || refuse "memory has no limit"
[ -z "$(ip -4 route show default; ip -6 route show default)" ] || refuse "there is a route out"
[ "$1" != host ] || exit 0

[[ $(findmnt --noheadings --output SOURCE /var | tail -n 1) == /dev/loop* ]] || refuse "/var is not a disk image"
