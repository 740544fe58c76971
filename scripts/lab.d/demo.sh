#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# `make demo`, inside the guest: serve a share, and copy a tree through it over RDMA and TCP.
set -euo pipefail
ADDRESS=198.18.100.1

show() {
	echo "# $*"
	"$@"
}

# timed LABEL COMMAND...: prints the rate at which COMMAND moved the tree.
timed() {
	local label=$1 started=${EPOCHREALTIME/./} micros
	shift
	"$@"
	micros=$((${EPOCHREALTIME/./} - started))
	awk -v label="$label" -v bytes="$bytes" -v micros=$micros 'BEGIN {
		printf "  %-12s %5.1f s  %6.1f MiB/s\n", label, micros / 1e6, bytes / 1.048576 / micros }'
}

copy_through() {
	local transport=$1 options=user=demo,password=demo$2
	echo
	show mount -t cifs //$ADDRESS/demo /mnt -o "$options"
	timed "$transport, there" cp -r /tmp/tree "/mnt/$transport"
	# A new mount has nothing cached, so the way back really crosses the network.
	umount /mnt
	mount -t cifs //$ADDRESS/demo /mnt -o "$options"
	timed "$transport, back" cp -r "/mnt/$transport" /tmp/back
	umount /mnt
	diff -r /tmp/tree "/srv/$transport"
	diff -r /tmp/tree /tmp/back
	rm -r /tmp/back
	echo "  both copies are identical to the original"
}

echo "Linux $(uname -r), with a soft-RoCE device and an ext4 disk"
modprobe -a dummy rdma_rxe ext4
ip link add roce0 mtu 9000 up type dummy
ip address add $ADDRESS/24 dev roce0
rdma link add rxe0 type rxe netdev roce0
mkfs.ext4 -q /dev/vda
mount /dev/vda /srv
useradd demo
chown demo /srv
mkdir -p /etc/rsmbd
printf '[demo]\npath = /srv\nread only = no\n' >/etc/rsmbd/rsmbd.conf

mkdir /tmp/tree
cp -r /src/Documentation /src/rust/kapi /tmp/tree
head -c 64M /dev/urandom >/tmp/tree/large
bytes=$(du -sb /tmp/tree | cut -f1)
echo "The tree: $(find /tmp/tree -type f | wc -l) files, $((bytes >> 20)) MiB"
echo

show cat /etc/rsmbd/rsmbd.conf
show modprobe rsmbd
show rsmbctl user add demo --password-stdin <<<demo
show rsmbctl serve --detach
copy_through RDMA ,rdma
copy_through TCP ''

echo
echo "The server's own count of bytes:"
rsmbctl status --json | python3 -c '
import json, sys
counters = json.load(sys.stdin)["counters"]
for name, value in counters.items():
    if "_bytes_" in name:
        print(f"  {name:28}{value:>12,}")
sys.exit(not (counters["read_bytes_rdma_zero_copy"] and counters["write_bytes_rdma_placed"]))'
echo
show rsmbctl stop
show rmmod rsmbd
echo "The RDMA device is software and shares this guest with client and server, so the"
echo "rates say nothing about hardware."
