#!/bin/bash
# boot.sh FOLDER ROOT NAME [SOURCE TARGET]...
# The first process of new namespaces. It builds a machine's files and network, then runs NAME.sh.
set -euo pipefail
folder=$1 lower=$2 name=$3
shift 3
root=$folder/root

# /proc is still the real machine's, so this is the number by which it knows us.
read -r pid _ < /proc/self/stat
echo "$pid" > "$folder/pid"

mkdir "$root" "$folder/upper" "$folder/work" "$folder/data"
mount -t overlay overlay -o "lowerdir=$lower,upperdir=$folder/upper,workdir=$folder/work" "$root"
# The engines keep their layers in /var/lib, and an overlay cannot be made on another.
set -- "$folder/data" /var/lib "$folder/share" /rig "$@"
while (($#)); do
    mkdir -p "$root$2"
    mount --bind "$1" "$root$2"
    shift 2
done
mount -t tmpfs -o mode=755 run "$root/run"

# Of the kernel's settings, only those of this network namespace can be changed.
mount -t proc proc "$root/proc"
mount --bind "$root/proc/sys" "$root/proc/sys"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount -o remount,bind,ro "$root/proc/sys"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs -o mode=755 cgroups "$root/sys/fs/cgroup"
while read -r place group; do
    mkdir -p "$root$place"
    mount --bind "$group" "$root$place"
done < "$folder/cgroups"

mount -t tmpfs -o mode=755 dev "$root/dev"
cd "$root/dev"
mkdir net pts shm
for device in full fuse net/tun null random tty urandom zero; do
    cp --archive "/dev/$device" "$device"
    chmod 666 "$device"
done
mount -t devpts -o newinstance,ptmxmode=666 devpts pts
mount -t tmpfs shm shm
ln -s pts/ptmx ptmx
ln -s /proc/self/fd fd
ln -s null kmsg

cd "$root"
mkdir before
pivot_root . before
exec env -i HOME=/root PATH=/opt/kubernetes:/opt/kubectl:/usr/local/bin:/usr/sbin:/usr/bin \
    tini -- bash -euc '
        umount --lazy /before
        mount --make-rshared /
        source /rig/scripts/common.sh
        source "/rig/scripts/$0.sh"
        touch /rig/ready
        sleep infinity' "$name"
