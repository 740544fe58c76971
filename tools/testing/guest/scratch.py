# SPDX-License-Identifier: GPL-2.0
"""File systems that a test mounts in the share for itself, and deleting in several ways."""

from contextlib import contextmanager

from winclient import Access, Disposition, Option
from winclient.requests import InfoType

FILE_DISPOSITION_INFORMATION = 13


@contextmanager
def mounted(server, mkfs, options="defaults", at="/srv/share"):
    server.guest.run(f"""
        truncate -s 320M /srv/scratch.img
        {mkfs} /srv/scratch.img >/dev/null
        mkdir -p {at}
        mount -o loop,{options} /srv/scratch.img {at}
        chmod 777 {at}
    """)
    try:
        yield
    finally:
        server.guest.run(f"umount -l {at}; rm /srv/scratch.img")


@contextmanager
def exported(server):
    """Puts the share on NFS with root_squash. Its files are in /srv/export."""
    server.guest.run("""
        mkdir -m 777 /srv/export
        mkdir -p /var/lib/nfs/v4recovery; touch /var/lib/nfs/{etab,rmtab}
        modprobe -a nfsd nfsv4
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -o rw,root_squash,no_subtree_check,fsid=0 127.0.0.1:/srv/export
        rpc.mountd -F -N 3 &>/dev/null </dev/null &
        echo $! >/run/scratch-mountd
        rpc.nfsd -N 3 -V 4 --grace-time 10 2
        mount -t nfs4 -o vers=4.2 127.0.0.1:/ /srv/share
    """)
    try:
        yield
    finally:
        server.guest.run("""
            rsmbctl stop
            umount /srv/share
            rpc.nfsd 0
            exportfs -ua; exportfs -f
            kill $(cat /run/scratch-mountd)
            rm -r /srv/export
        """)


@contextmanager
def immutable(server, path):
    server.guest.run(f"chattr +i '/srv/share/{path}'")
    try:
        yield
    finally:
        server.guest.run("chattr -Rf -i /srv/share || true")


def open_to_delete(tree, path, **how):
    return tree.open(path, access=Access.DELETE, disposition=Disposition.OPEN, **how)


def doom(file):
    file.set(InfoType.FILE, FILE_DISPOSITION_INFORMATION, b"\1")


def delete(tree, path):
    open_to_delete(tree, path, options=Option.DELETE_ON_CLOSE).close()
