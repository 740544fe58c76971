# SPDX-License-Identifier: GPL-2.0
"""Tree connects of the shared guest's users, and small things to do with them."""

import struct
from contextlib import ExitStack

import pytest

from harness import OTHER_USER, PASSWORD, USER
from winclient import (
    Access,
    Connection,
    Credentials,
    Disposition,
    Option,
    Status,
    Tcp,
    Tree,
    log_on,
    requests,
)
from winclient.requests import InfoType, utf16

FILE_RENAME_INFORMATION = 10
FILE_NAMES_INFORMATION = 12


@pytest.fixture
def tree_of(server):
    """Connects a user to a share, over a connection of its own."""
    with ExitStack() as stack:

        def connect(user, share="share"):
            connection = stack.enter_context(Connection(Tcp(server.address))).negotiate()
            return Tree.connect(log_on(connection, Credentials(user, PASSWORD)), share)

        yield connect


@pytest.fixture
def alice(tree_of):
    return tree_of(USER)


@pytest.fixture
def bob(tree_of):
    return tree_of(OTHER_USER)


@pytest.fixture
def local(guest):
    """Runs a script as root in the share's directory."""
    return lambda script: guest.run(f"cd /srv/share\n{script}").strip()


def share_with(options, path="/srv/share"):
    return f"[share]\npath = {path}\nread only = no\n{options}\n"


def try_open(tree, path, access=Access.READ_DATA, disposition=Disposition.OPEN):
    """The status of an open."""
    reply = tree.call(requests.create(path, access, disposition))
    if reply.status == Status.SUCCESS:
        tree.call(requests.close(reply.fields("<64x16s")[0])).check()
    return reply.status


def read(tree, path):
    with tree.open(path, access=Access.READ, disposition=Disposition.OPEN) as file:
        return file.read(4096)


def write(tree, path, data=b"data"):
    with tree.open(path, disposition=Disposition.OVERWRITE_IF) as file:
        file.write(data)


def open_directory(tree, path, access=Access.READ, **how):
    return tree.open(path, access=access, options=Option.DIRECTORY, **how)


def rename(tree, path, target):
    name = utf16(target)
    with tree.open(path, access=Access.DELETE, disposition=Disposition.OPEN) as file:
        file.set(InfoType.FILE, FILE_RENAME_INFORMATION, struct.pack("<16xI", len(name)) + name)


def named_entries(buffer):
    """The second field and the name of each FILE_NAMES_INFORMATION or FILE_NOTIFY_INFORMATION."""
    while buffer:
        step, field, length = struct.unpack_from("<III", buffer)
        yield field, buffer[12 : 12 + length].decode("utf-16-le", "surrogatepass")
        buffer = buffer[step:] if step else b""


def listing(tree, path=""):
    with open_directory(tree, path, disposition=Disposition.OPEN) as directory:
        reply = tree.call(requests.query_directory(directory.id, FILE_NAMES_INFORMATION)).check()
    return {name for _, name in named_entries(reply.buffer(*reply.fields("<2xHI")))} - {".", ".."}
