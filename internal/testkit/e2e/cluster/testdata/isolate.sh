#!/bin/bash
# isolate.sh NAME COMMAND...: runs COMMAND as a host named NAME, in a new cgroup
# of that name and in new namespaces. All that it starts ends with it.
set -euo pipefail
check=$(dirname "$0")/isolated.sh

# Prints the folder, the mount options and our own cgroup for each cgroup v1 hierarchy.
hierarchies() {
	while IFS=: read -r _ controllers own; do
		[ -z "$controllers" ] || echo "/sys/fs/cgroup/${controllers#name=} ${controllers/#name=/none,name=} $own"
	done </proc/self/cgroup
}

if [ "$1" != --inside ]; then
	while read -r folder _ own; do
		group=$folder$own/$1
		mkdir "$group"
		for setting in cpuset.cpus cpuset.mems; do
			[ ! -e "$group/$setting" ] || cat "$group/../$setting" >"$group/$setting"
		done
		[ ! -e "$group/memory.limit_in_bytes" ] || echo 4G >"$group/memory.limit_in_bytes"
		[ ! -e "$group/pids.max" ] || echo 4096 >"$group/pids.max"
		echo $$ >"$group/cgroup.procs"
	done < <(hierarchies)
	# What the inside must not share with us, nor with any host around us.
	OUTSIDE+=" $(readlink /proc/self/ns/{net,mnt,pid,uts,ipc,cgroup} | xargs) $(stat -L -c device:%d /run /var | xargs) "
	export OUTSIDE
	# A signal to a process group crosses PID namespaces, so the inside gets a session of its own.
	exec unshare --net --mount --pid --uts --ipc --cgroup --propagation=private --fork --kill-child --mount-proc setsid "$0" --inside "$@"
fi

"$check" namespaces
echo "$2" >/proc/sys/kernel/hostname
shift 2
# Hides the machine's sockets and state, and lets nothing change a setting of the machine.
for folder in /run /var /dev/shm; do
	mount --no-mtab -t tmpfs private "$folder"
done
for file in /dev/kmsg /proc/sysrq-trigger; do
	[ ! -e "$file" ] || mount --bind /dev/null "$file"
done
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
umount --lazy /sys
mount -t sysfs -o ro sys /sys
mount -t tmpfs cgroup /sys/fs/cgroup
while read -r folder options _; do
	mkdir "$folder"
	mount -t cgroup -o "$options" cgroup "$folder"
done < <(hierarchies)
ip link set lo up
"$check" host
# Not exec: as process 1, the shell collects orphans.
"$@"
exit
