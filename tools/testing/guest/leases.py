# SPDX-License-Identifier: GPL-2.0
"""Asking for leases, answering their breaks, and the local programs that cause them."""

import os
import struct
from contextlib import contextmanager

from winclient import Command, Request

READ, HANDLE, WRITE = 1, 2, 4
ALL = READ | HANDLE | WRITE
LEASE, ACK_REQUIRED, HAS_PARENT = 0xFF, 1, 4


def lease(state, key=None, parent=b""):
    wish = struct.pack(
        "<16sII8x16s4x", key or os.urandom(16), state, HAS_PARENT * bool(parent), parent
    )
    return {"oplock": LEASE, "contexts": {b"RqLs": wish}}


def granted(file):
    if file.created.fields("<2xB") != (LEASE,):
        return 0
    return struct.unpack_from("<24xI", file.created.raw, file.created.raw.index(b"RqLs"))[0]


def next_break(tree):
    """The state that is left, and a function that acknowledges it if that is asked for."""
    flags, key, state = tree.channel.connection.wait_break().fields("<4xI16s4xI")
    return state, lambda: flags & ACK_REQUIRED and tree.call(acknowledgment(key, state)).check()


@contextmanager
def background(local, script):
    """Yields a function that waits for the script's output."""
    process = local(f"rm -f /run/done; ({script}; touch /run/done) &>/run/output & echo $!")
    try:
        yield lambda: local("until [ -e /run/done ]; do sleep 0.1; done; cat /run/output")
    finally:
        local(f"kill {process.strip()} 2>/dev/null || true")


def durable(how):
    """Adds the wish for a durable handle to those of `lease`."""
    wish = struct.pack("<16x16s", os.urandom(16))
    return how | {"contexts": how["contexts"] | {b"DH2Q": wish}}


def is_durable(file):
    return b"DH2Q" in file.created.raw


def acknowledgment(key, state):
    return Request(Command.OPLOCK_BREAK, struct.pack("<H6x16sI8x", 36, key, state))


def caching(tree, contents):
    """Opens files whose `contents` stay in the client's cache.

    Returns a function that writes each file when its break comes, until none is left.
    """
    cached = {}
    for name, data in contents.items():
        key = os.urandom(16)
        cached[key] = tree.open(name, **durable(lease(ALL, key))), data
        assert granted(cached[key][0]) == ALL

    def answer_breaks(channel=tree.channel):
        while cached:
            key, state = channel.connection.wait_break().fields("<8x16s4xI")
            file, data = cached.pop(key)
            file.via(channel).write(data)
            # A server that is stopping need not send the reply.
            channel.submit(acknowledgment(key, state).but(tree_id=tree.id))

    return answer_breaks
