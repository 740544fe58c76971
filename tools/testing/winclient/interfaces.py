# SPDX-License-Identifier: GPL-2.0
"""The server's interface list (MS-SMB2 2.2.32.5), and Windows' choice among its entries."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from .errors import require
from .tree import Tree, at_least_signed

QUERY_NETWORK_INTERFACE_INFO = 0x0014_01FC
ENTRY = struct.Struct("<III4xQH126s")
RSS_CAPABLE, RDMA_CAPABLE = 1, 2
INTER_NETWORK, INTER_NETWORK_V6 = 0x02, 0x17


@dataclass(frozen=True)
class Interface:
    index: int
    address: IPv4Address | IPv6Address
    rss: bool
    rdma: bool
    speed: int  # Bits per second.


def decode(data: bytes) -> list[Interface]:
    require(len(data) % ENTRY.size == 0, "the interface list is not of whole entries")
    found = []
    for number, entry in enumerate(ENTRY.iter_unpack(data), start=1):
        step, index, flags, speed, family, rest = entry
        last = number * ENTRY.size == len(data)
        require(step == (0 if last else ENTRY.size), "the interface list is badly linked")
        require(not flags & ~(RSS_CAPABLE | RDMA_CAPABLE), "an interface has unknown flags")
        require(family in (INTER_NETWORK, INTER_NETWORK_V6), "an address family is unknown")
        address = IPv4Address(rest[2:6]) if family == INTER_NETWORK else IPv6Address(rest[6:22])
        rss, rdma = bool(flags & RSS_CAPABLE), bool(flags & RDMA_CAPABLE)
        found.append(Interface(index, address, rss, rdma, speed))
    return found


def query(tree: Tree) -> list[Interface]:
    return decode(tree.via(at_least_signed(tree.channel)).ioctl(QUERY_NETWORK_INTERFACE_INFO))


def ranked(interfaces: Sequence[Interface]) -> list[Interface]:
    """The usable entries, best first: RDMA, then RSS, then by speed."""
    valid = [entry for entry in interfaces if entry.index]
    routable = {entry.index for entry in valid if not entry.address.is_link_local}
    usable = [e for e in valid if not (e.address.is_link_local and e.index in routable)]
    return sorted(usable, key=lambda entry: (entry.rdma, entry.rss, entry.speed), reverse=True)
