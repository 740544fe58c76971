# SPDX-License-Identifier: GPL-2.0
"""What a release stored, as kept in fixtures/, and what clients must find in it."""

import struct
from pathlib import Path

import descriptors
from descriptors import ALLOW, DENY, EVERYONE, INHERIT, Ace
from harness import OTHER_USER, USER
from users import try_open
from winclient import Access, Status, StatusError

FIXTURES = Path(__file__).parent / "fixtures/d2d83c6"

# A stream of each format ends in a zero, which a reader of the wrong format would drop or double.
STREAMS = {"note": b"stream-data\0", "empty": b"", "long": bytes(range(256)) * 2}
MAC_STREAMS = {
    "AFP_AfpInfo": b"AFP\0\0\0\1\0" + bytes(4) + b"\x80\0\0\0" + b"TEXTttxt".ljust(44, b"\0"),
    "AFP_Resource": b"a resource fork",
    "tag\uf022s": b"red",
}
REPARSE_POINT = struct.pack("<IH2x", 0x8000_0014, 4) + b"data"
OPEN_REPARSE_POINT = 0x20_0000

# The files whose permissions are tried. `bare` has no `vfs objects`, and the directory of `samba`.
GUARDED = {
    "plain": ["private", "shared"],
    "bare": ["denied", "delegated", "folder\\inherited"],
    "samba": ["denied", "delegated", "folder\\inherited"],
}


def dacls(alice, bob):
    """Those of the share `samba`, for users with these SIDs."""
    return {
        "denied": [Ace(DENY, bob, Access.READ_DATA), Ace(ALLOW, EVERYONE, Access.ALL)],
        "delegated": [Ace(ALLOW, alice, Access.ALL), Ace(ALLOW, bob, Access.ALL)],
        "folder": [Ace(ALLOW, alice, Access.ALL, INHERIT), Ace(ALLOW, bob, 0x12_00A9, INHERIT)],
    }


def rights(tree, path):
    """What a user can do to a file. Trying to change its permissions comes last."""
    kinds = {"read": Access.READ_DATA, "write": Access.WRITE_DATA, "delete": Access.DELETE}
    found = [name for name, bit in kinds.items() if try_open(tree, path, bit) == Status.SUCCESS]
    try:
        descriptors.put(tree, path, descriptors.get(tree, path).dacl)
    except StatusError:
        return found
    return [*found, "change permissions"]


def all_rights(tree_of):
    """The owner comes last, since setting permissions anew can change what others may do."""
    found = {}
    for user in OTHER_USER, USER:
        for share, paths in GUARDED.items():
            tree = tree_of(user, share)
            found |= {f"{user} {share} {path}": rights(tree, path) for path in paths}
    return found
