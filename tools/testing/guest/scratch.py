# SPDX-License-Identifier: GPL-2.0
"""File systems that a test mounts in the share for itself, and deleting in several ways."""

from contextlib import contextmanager

from administration import afterwards
from mounts import nfs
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
    guest = server.guest
    guest.run("mkdir -m 777 /srv/export")
    with (
        afterwards(guest, "rm -r /srv/export"),
        nfs(guest, "/srv/export"),
        afterwards(guest, "rsmbctl stop"),
    ):
        yield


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
