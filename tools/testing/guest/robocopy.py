# SPDX-License-Identifier: GPL-2.0
"""Copies trees with backup intent, in the steps that `robocopy /COPYALL /B` is meant to take.

It follows the documentation of BackupRead and BackupWrite, and no capture of Windows' traffic.
"""

import struct
from typing import NamedTuple

import descriptors
from descriptors import DACL, GROUP, OWNER, SACL, Ace
from file_information import DIRECTORY, basic, eas, set_basic, set_ea, streams
from users import FILE_NAMES_INFORMATION, named_entries
from winclient import Access, Disposition, File, Option, Tree, requests
from winclient.requests import InfoType

ALL_PARTS = OWNER | GROUP | DACL | SACL
TO_BACK_UP = Access.READ | Access.SYSTEM_SECURITY
TO_RESTORE = Access.READ_WRITE | Access.WRITE_DAC | Access.WRITE_OWNER | Access.SYSTEM_SECURITY
DACL_AUTO_INHERITED, SACL_AUTO_INHERITED, DACL_PROTECTED = 0x400, 0x800, 0x1000
KEPT_CONTROL = 0x3C00
EA_INFORMATION = 7
CHUNK = 1 << 16


class Item(NamedTuple):
    """All that /COPYALL copies of a file or directory. The stream "" is a file's own data."""

    owner: str
    group: str
    dacl: list[Ace]
    sacl: list[Ace] | None
    control: int
    created: int
    written: int
    attributes: int
    streams: dict[str, bytes]
    eas: dict[bytes, bytes]


def with_intent(
    tree: Tree, path: str, access: int, disposition=Disposition.OPEN, options=0
) -> File:
    options |= Option.BACKUP_INTENT
    return tree.open(path, access=access, disposition=disposition, options=options)


def set_security(file: File, item: Item) -> None:
    # A list stays automatically inherited only if the request requires that, two bits lower.
    required = (item.control & (DACL_AUTO_INHERITED | SACL_AUTO_INHERITED)) >> 2
    parts = (item.dacl, item.owner, item.group, item.sacl, item.control | required)
    file.set(InfoType.SECURITY, 0, descriptors.encode(*parts), ALL_PARTS)


def fill(file: File, data: bytes) -> None:
    for offset in range(0, len(data), CHUNK):
        file.write(data[offset : offset + CHUNK], offset)


def restore(tree: Tree, items: dict[str, Item]) -> None:
    """A descriptor comes first, so all after it is written to what the user cannot touch."""
    for path, item in items.items():
        is_directory = item.attributes & DIRECTORY
        how = (
            (Disposition.OPEN_IF, Option.DIRECTORY) if is_directory else (Disposition.OVERWRITE_IF,)
        )
        with with_intent(tree, path, TO_RESTORE, *how) as file:
            set_security(file, item)
            for name, value in item.eas.items():
                set_ea(file, name, value)
            fill(file, item.streams.get("", b""))
            for name in filter(None, item.streams):
                how = (Access.READ_WRITE, Disposition.OVERWRITE_IF)
                with with_intent(tree, f"{path}:{name}", *how) as stream:
                    fill(stream, item.streams[name])
    # A directory's times are set last, since its entries change them.
    for path, item in reversed(items.items()):
        with with_intent(tree, path, Access.WRITE_ATTRIBUTES) as file:
            set_basic(file, creation=item.created, write=item.written, attributes=item.attributes)


def read_item(tree: Tree, path: str, file: File) -> Item:
    security = file.query(InfoType.SECURITY, 0, ALL_PARTS)
    times = basic(file)
    contents = {}
    for listed, size in streams(file).items():
        name = listed.split(":")[1]
        with with_intent(tree, f"{path}:{name}" if name else path, Access.READ) as stream:
            contents[name] = b"".join(stream.read(CHUNK, at) for at in range(0, size, CHUNK))
    has_eas = any(file.query(InfoType.FILE, EA_INFORMATION))
    return Item(
        *descriptors.decode(security),
        descriptors.sacl_in(security),
        struct.unpack_from("<2xH", security)[0] & KEPT_CONTROL,
        *(times.creation, times.write, times.attributes),
        contents,
        eas(file) if has_eas else {},
    )


def back_up(tree: Tree, path: str) -> dict[str, Item]:
    """`path` and all below it."""
    with with_intent(tree, path, TO_BACK_UP) as file:
        items = {path: read_item(tree, path, file)}
        if not items[path].attributes & DIRECTORY:
            return items
        reply = tree.call(requests.query_directory(file.id, FILE_NAMES_INFORMATION)).check()
    for _, name in named_entries(reply.buffer(*reply.fields("<2xHI"))):
        if name not in (".", ".."):
            items |= back_up(tree, f"{path}\\{name}")
    return items
