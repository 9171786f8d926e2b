#!/bin/sh
# Waits for its input to close, then removes what real nodes left: clean-up.sh FOLDER CGROUP...
trap '' HUP INT TERM
read -r _
folder=$1
shift

# Mounts and network devices end with the last process of their namespace.
for group; do
  for _ in $(seq 600); do
    [ -d "$group" ] || break
    # shellcheck disable=SC2038 # They are numbers, not file names.
    find "$group" -name cgroup.procs -exec cat {} + | xargs -r kill -s KILL
    find "$group" -depth -type d -delete || sleep 0.1
  done
done

# Loop devices belong to the whole machine. kubelet puts one of its own on a raw block volume's.
detach_from() {
  for device in $(losetup --noheadings --output NAME --associated "$1"); do
    (detach_from "$device")
    losetup --detach "$device"
  done
}
for disk in "$folder"/disks/*; do
  [ ! -e "$disk" ] || detach_from "$disk"
done

rm -rf --one-file-system -- "$folder"
