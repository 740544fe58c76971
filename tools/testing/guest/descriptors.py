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

ALLOW, DENY, AUDIT = 0, 1, 2
INHERIT, INHERIT_ONLY = 0x3, 0x8
OWNER, GROUP, DACL, SACL = 1, 2, 4, 8
SELF_RELATIVE, DACL_PRESENT, SACL_PRESENT = 0x8000, 0x4, 0x10
EVERYONE, CREATOR_OWNER = "S-1-1-0", "S-1-3-0"
AUTHENTICATED_USERS, ADMINISTRATORS = "S-1-5-11", "S-1-5-32-544"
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


def encode_acl(entries):
    acl = b""
    for ace in entries:
        trustee = encode_sid(ace.sid)
        acl += struct.pack("<BBHI", ace.kind, ace.flags, 8 + len(trustee), ace.mask) + trustee
    return struct.pack("<HHI", 2, 8 + len(acl), len(entries)) + acl


def decode_acl(data):
    entries, at = [], 8
    for _ in range(struct.unpack_from("<H", data, 4)[0]):
        kind, flags, size, mask = struct.unpack_from("<BBHI", data, at)
        entries.append(Ace(kind, decode_sid(data[at + 8 :]), mask, flags))
        at += size
    return entries


def encode(dacl=None, owner=None, group=None, sacl=None, control=0):
    control |= SELF_RELATIVE | DACL_PRESENT * (dacl is not None) | SACL_PRESENT * (sacl is not None)
    offsets, body = [], b""
    for part, encoder in zip(
        (owner, group, sacl, dacl), 2 * [encode_sid] + 2 * [encode_acl], strict=True
    ):
        offsets.append(0 if part is None else 20 + len(body))
        body += b"" if part is None else encoder(part)
    return struct.pack("<HH4I", 1, control, *offsets) + body


def decode(data):
    owner, group, dacl = struct.unpack_from("<4xII4xI", data)
    return Descriptor(decode_sid(data[owner:]), decode_sid(data[group:]), decode_acl(data[dacl:]))


def sacl_in(data):
    (offset,) = struct.unpack_from("<12xI", data)
    return decode_acl(data[offset:]) if offset else None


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
