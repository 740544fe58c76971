# SPDX-License-Identifier: GPL-2.0
"""libsmb2, the C library in VLC and many other players."""

import ctypes
import os
import select
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from .client import Target

library = ctypes.CDLL("libsmb2.so.6")
SEC_NTLMSSP = 1
SHARE_INFO_1 = 1
TYPE_DIRECTORY = 1


def struct(**fields: Any) -> Any:
    return type("struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


# The start of `struct smb2dirent`.
Entry = struct(name=c_char_p, type=c_uint32, links=c_uint32, inode=c_uint64, size=c_uint64)
# `struct srvsvc_NetrShareEnum_rep` and its parts.
Text = struct(counts=c_uint32 * 3, utf16=c_void_p, utf8=c_char_p)
Share = struct(name=Text, type=c_uint32, remark=Text)
Shares = struct(count=c_uint32, array=POINTER(struct(most=c_uint32, shares=POINTER(Share))))
ShareReply = struct(
    status=c_uint32, info=struct(level=c_uint32, union=struct(level=c_uint32, shares=Shares))
)


class Client:
    def __init__(self, target: Target) -> None:
        self.target = target
        library.smb2_init_context.restype = c_void_p
        self.context = c_void_p(library.smb2_init_context())
        # Debian's build would ask GSSAPI, which has no NTLM unless gss-ntlmssp is installed.
        self.call("set_authentication", SEC_NTLMSSP, returns=None)
        self.call("set_password", target.password, returns=None)
        self.call("set_user", target.user, returns=None)
        self.check("connect_share", target.address, target.share, target.user)

    def call(self, name: str, *arguments: Any, returns: Any) -> Any:
        function = getattr(library, f"smb2_{name}")
        function.restype = returns
        return function(self.context, *(it.encode() if type(it) is str else it for it in arguments))

    def error(self) -> OSError:
        return OSError(self.call("get_error", returns=c_char_p))

    def check(self, name: str, *arguments: Any) -> int:
        if (result := self.call(name, *arguments, returns=c_int)) < 0:
            raise self.error()
        return result

    def handle(self, name: str, *arguments: Any) -> c_void_p:
        if not (pointer := self.call(name, *arguments, returns=c_void_p)):
            raise self.error()
        return c_void_p(pointer)

    def shares(self) -> Sequence[str]:
        if self.target.share != "IPC$":
            return Client(self.target._replace(share="IPC$")).shares()
        replies = []

        @ctypes.CFUNCTYPE(None, c_void_p, c_int, POINTER(ShareReply), c_void_p)
        def answered(_context: int, status: int, reply: Any, _data: int) -> None:
            replies.append(None if status else reply.contents)

        self.check("share_enum_async", SHARE_INFO_1, answered, None)
        while not replies:
            poll = select.poll()
            poll.register(self.check("get_fd"), self.check("which_events"))
            self.check("service", poll.poll()[0][1])
        if replies[0] is None:
            raise self.error()
        found = replies[0].info.union.shares
        return [it.name.utf8.decode() for it in found.array.contents.shares[: found.count]]

    def list(self, directory: str) -> dict[str, int | None]:
        listing, sizes = self.handle("opendir", directory), {}
        while pointer := self.call("readdir", listing, returns=POINTER(Entry)):
            entry = pointer.contents
            sizes[entry.name.decode()] = None if entry.type == TYPE_DIRECTORY else entry.size
        self.call("closedir", listing, returns=None)
        return {name: size for name, size in sizes.items() if name not in (".", "..")}

    def upload(self, local: str, path: str) -> None:
        file = self.handle("open", path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        data, most = Path(local).read_bytes(), self.check("get_max_write_size")
        while data:
            data = data[self.check("write", file, data, min(len(data), most)) :]
        self.check("close", file)

    def download(self, path: str, local: str) -> None:
        file = self.handle("open", path, os.O_RDONLY)
        buffer = ctypes.create_string_buffer(self.check("get_max_read_size"))
        with open(local, "wb") as copy:
            while count := self.check("read", file, buffer, len(buffer)):
                copy.write(buffer[:count])
        self.check("close", file)

    def rename(self, old: str, new: str) -> None:
        self.check("rename", old, new)

    def delete(self, path: str) -> None:
        self.check("unlink", path)

    def make_directory(self, path: str) -> None:
        self.check("mkdir", path)

    def remove_directory(self, path: str) -> None:
        self.check("rmdir", path)
