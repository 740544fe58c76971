# SPDX-License-Identifier: GPL-2.0
"""Security descriptors (MS-DTYP 2.4.6), with SIDs as text."""

import json
import struct
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from harness import OTHER_USER, USER
from winclient import Access, Disposition, StatusError
from winclient.requests import InfoType

ALLOW, DENY = 0, 1
INHERIT, INHERIT_ONLY = 0x3, 0x8
OWNER, GROUP, DACL = 1, 2, 4
SELF_RELATIVE, DACL_PRESENT = 0x8000, 0x4
EVERYONE, CREATOR_OWNER = "S-1-1-0", "S-1-3-0"
AUTHENTICATED_USERS = "S-1-5-11"
MODIFY = Access.READ_WRITE | Access.EXECUTE | Access.DELETE


class Ace(NamedTuple):
    kind: int
    sid: str
    mask: int
    flags: int = 0


class Descriptor(NamedTuple):
    owner: str | None
    group: str | None
    dacl: list[Ace] | None


def encode_sid(text):
    _, _, authority, *parts = text.split("-")
    prefix = bytes([1, len(parts)]) + int(authority).to_bytes(6)
    return prefix + struct.pack(f"<{len(parts)}I", *map(int, parts))


def decode_sid(data):
    parts = struct.unpack_from(f"<{data[1]}I", data, 8)
    return "-".join(map(str, ["S-1", int.from_bytes(data[2:8]), *parts]))


def encode(dacl=None, owner=None):
    sid, acl = encode_sid(owner) if owner else b"", b""
    if dacl is not None:
        for ace in dacl:
            trustee = encode_sid(ace.sid)
            acl += struct.pack("<BBHI", ace.kind, ace.flags, 8 + len(trustee), ace.mask) + trustee
        acl = struct.pack("<HHI", 2, 8 + len(acl), len(dacl)) + acl
    control = SELF_RELATIVE | (DACL_PRESENT if acl else 0)
    offsets = (20 if sid else 0, 20 + len(sid) if acl else 0)
    return struct.pack("<HHI8xI", 1, control, *offsets) + sid + acl


def decode(data):
    owner, group, at = struct.unpack_from("<4xII4xI", data)
    dacl = []
    count, at = struct.unpack_from("<H", data, at + 4)[0], at + 8
    for _ in range(count):
        kind, flags, size, mask = struct.unpack_from("<BBHI", data, at)
        dacl.append(Ace(kind, decode_sid(data[at + 8 :]), mask, flags))
        at += size
    return Descriptor(decode_sid(data[owner:]), decode_sid(data[group:]), dacl)


def get(tree, path):
    with tree.open(path, access=Access.READ_CONTROL, disposition=Disposition.OPEN) as file:
        return decode(file.query(InfoType.SECURITY, 0, OWNER | GROUP | DACL))


def put(tree, path, dacl=None, owner=None):
    access, parts = (Access.WRITE_OWNER, OWNER) if owner else (0, 0)
    if dacl is not None:
        access, parts = access | Access.WRITE_DAC, parts | DACL
    with tree.open(path, access=access, disposition=Disposition.OPEN) as file:
        file.set(InfoType.SECURITY, 0, encode(dacl, owner), parts)


def full(sid, flags=0):
    return Ace(ALLOW, sid, Access.ALL, flags)


def refusal(action, *arguments, **options):
    with pytest.raises(StatusError) as error:
        action(*arguments, **options)
    return error.value.status


def has_persistent_acls(tree):
    with tree.open("", access=Access.READ, disposition=Disposition.OPEN) as root:
        return bool(root.query(InfoType.FILESYSTEM, 5)[0] & 0x8)


def sids_in(guest):
    """The users' SIDs, those made of their uids, and that of a further group of bob's."""
    *uids, gid, users = guest.run(f"""
        groupadd -f crew
        usermod -aG crew {OTHER_USER}
        id -u {USER} {OTHER_USER}
        getent group crew | cut -d: -f3
        rsmbctl user list --json
    """).split(maxsplit=3)
    named = {user["name"]: user["sid"] for user in json.loads(users)}
    unix = [f"S-1-22-1-{uid}" for uid in uids]
    return SimpleNamespace(**named, unix_alice=unix[0], unix_bob=unix[1], crew=f"S-1-22-2-{gid}")
