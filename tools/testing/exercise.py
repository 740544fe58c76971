# SPDX-License-Identifier: GPL-2.0
"""Applies one seeded sequence of operations to two files, and fails once they differ.

usage: exercise.py SEED COUNT FILE REFERENCE
"""

import ctypes
import mmap
import os
import random
import sys

MAX_OFFSET, MAX_LENGTH = 600_000, 150_000
PUNCH_HOLE_KEEP_SIZE = 3
OPERATIONS = ("read", "write", "truncate", "punch", "map read", "map write", "reopen")

libc = ctypes.CDLL(None, use_errno=True)
libc.fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


def apply(path: str, operation: str, offset: int, data: bytes, files: dict[str, int]) -> bytes:
    """Returns what the operation read."""
    file, end = files[path], offset + len(data)
    match operation:
        case "read":
            return os.pread(file, len(data), offset)
        case "write":
            os.pwrite(file, data, offset)
        case "truncate":
            os.ftruncate(file, offset)
        case "punch" if libc.fallocate(file, PUNCH_HOLE_KEEP_SIZE, offset, len(data)):
            raise OSError(ctypes.get_errno(), "fallocate", path)
        case "map read" | "map write" if end <= os.fstat(file).st_size:
            with mmap.mmap(file, 0) as memory:
                if operation == "map write":
                    memory[offset:end] = data
                    memory.flush()
                return memory[offset:end]
        case "reopen":
            os.fsync(file)
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(file)
            files[path] = os.open(path, os.O_RDWR)
            return os.pread(files[path], MAX_OFFSET + MAX_LENGTH, 0)
    return b""


def main(seed: str, count: str, *paths: str) -> None:
    chance = random.Random(seed)
    files = {path: os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC) for path in paths}
    for step, operation in enumerate([*chance.choices(OPERATIONS, k=int(count)), "reopen"]):
        offset, data = (
            chance.randrange(MAX_OFFSET),
            chance.randbytes(chance.randrange(1, MAX_LENGTH)),
        )
        seen = {
            (apply(path, operation, offset, data, files), os.fstat(files[path]).st_size)
            for path in paths
        }
        if len(seen) != 1:
            sys.exit(f"step {step}: {operation} of {len(data)} bytes at {offset} differs")


main(*sys.argv[1:])
