#!/usr/bin/python3 -IS
# SPDX-License-Identifier: GPL-2.0
"""Stands between rsmbctl and rsmbd-rdma, as an adapter that damages placed data.

It wipes the registered memory when a message of the SMB2 command in $DAMAGE passes: before the
server fetches a write's data, or after it has placed that of a read.
"""

import os
import select
import socket
import struct
import sys

FRAME = struct.Struct("II32x")
# Behind the header of SMB Direct.
SMB2 = struct.Struct("<24x4s8xH")
READ, WRITE = 8, 9
MEMORY = 1


def relay(source: socket.socket, sink: socket.socket, command: int) -> None:
    head = source.recv(FRAME.size, socket.MSG_WAITALL)
    if not head:
        sys.exit()
    length = FRAME.unpack(head)[1]
    data = source.recv(length, socket.MSG_WAITALL) if length else b""
    if length >= SMB2.size and SMB2.unpack_from(data) == (b"\xfeSMB", command):
        os.pwrite(MEMORY, bytes(1 << 14), 0)
    sink.sendall(head + data)


def main() -> None:
    adapter, theirs = socket.socketpair()
    program = "/usr/sbin/rsmbd-rdma"
    os.posix_spawn(program, [program], {}, file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)])
    theirs.close()
    client, damage = socket.socket(fileno=0), os.environ["DAMAGE"]
    while True:
        ready = select.select([client, adapter], [], [])[0]
        if client in ready:
            relay(client, adapter, WRITE if damage == "write" else -1)
        if adapter in ready:
            relay(adapter, client, READ if damage == "read" else -1)


main()
