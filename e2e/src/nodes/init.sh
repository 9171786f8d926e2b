#!/bin/sh
# PID 1 of a set of namespaces: init.sh NAME FOLDER [CGROUP HIERARCHY]...
# Its mounts are private, so none reaches the host, and all end with it.
set -eu
[ $$ = 1 ]
name=$1 folder=$2
shift 2

# /proc is still the host's, so this is the PID by which the host knows it.
read -r pid _ </proc/self/stat
mount -t proc proc /proc
echo "$name" >/proc/sys/kernel/hostname
ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward

mount --bind /dev/null /etc/resolv.conf 2>/dev/null || [ ! -e /etc/resolv.conf ]
mount -t tmpfs tmpfs /run
mount --bind "$folder/lib" /var/lib
mount --bind "$folder/log" /var/log

# A /sys with its own network devices, in which its own cgroups are the roots.
mkdir /run/cgroups
while [ $# -gt 0 ]; do
  mount -o bind,X-mount.mkdir "$1" "/run/cgroups/${2#/sys/fs/cgroup}"
  shift 2
done
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
mount --rbind /run/cgroups /sys/fs/cgroup

# These settings are the whole machine's. Those that kubelet insists on writing become plain files.
for group in fs kernel vm; do
  mount -o bind,ro "/proc/sys/$group" "/proc/sys/$group"
done
cover() {
  cat "/proc/sys/$2" >"/run/${1##*/}"
  mount --bind "/run/${1##*/}" "/proc/sys/$1"
}
for setting in kernel/keys/root_maxbytes kernel/keys/root_maxkeys kernel/panic \
  kernel/panic_on_oops vm/overcommit_memory vm/panic_on_oom; do
  cover $setting $setting
done
cover kernel/random/boot_id kernel/random/uuid

# kube-proxy's rules need kernel options that nf_tables often lacks in a virtual machine.
mkdir /run/bin
for program in iptables ip6tables; do
  for suffix in '' -save -restore; do
    ln -s "$(command -v xtables-legacy-multi)" "/run/bin/$program$suffix"
  done
done

mount --make-rshared /
echo "$pid" >"$folder/pid"
# While it waits, the shell reaps every orphan.
sleep infinity &
wait
