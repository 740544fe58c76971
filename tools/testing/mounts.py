# SPDX-License-Identifier: GPL-2.0
"""Mounting NFS in a guest, and unmounting what a share has used."""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.network import Guest


def unmount(guest: Guest, path: str) -> None:
    """The server lets go of a share shortly after its last client has left."""
    # A file system that has shut down fails the stat by which mountpoint(1) would find it.
    is_mounted = f"grep -q ' {path} ' /proc/mounts"
    guest.run(f"while {is_mounted}; do umount -c {path} || sleep 0.1; done", timeout=60)


@contextmanager
def nfs(
    guest: Guest, directory: str, at: str = "/srv/share", squash: str = "root_squash"
) -> Iterator[None]:
    """Exports `directory` from the guest to itself, and mounts it."""
    exporter = guest.run(f"""
        modprobe -a nfsd nfsv4
        mkdir -p /var/lib/nfs/v4recovery; touch /var/lib/nfs/{{etab,rmtab}}
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -o rw,{squash},no_subtree_check,fsid=0 127.0.0.1:{directory}
        rpc.mountd -F -N 3 &>/dev/null & echo $!
    """).split()[-1]
    try:
        guest.run(f"""
            rpc.nfsd -N 3 -V 4 --grace-time 10 2
            echo Y >/proc/fs/nfsd/v4_end_grace || true
            mount -t nfs -o vers=4.2 127.0.0.1:/ {at}
        """)
        yield
    finally:
        unmount(guest, at)
        guest.run(f"rpc.nfsd 0; exportfs -ua; exportfs -f; kill {exporter}")
