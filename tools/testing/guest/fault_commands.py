# SPDX-License-Identifier: GPL-2.0
"""Every command that reads or changes a file, and the files that each is tried on."""

import io
import random
import struct
import tarfile
from collections.abc import Callable
from typing import NamedTuple

import descriptors
import file_information as fi
from file_information import ARCHIVE, EARLIER, HIDDEN, LATER
from offloading import offload_read, offload_write
from winclient import Access, Disposition, Option, Status, StatusError, requests
from winclient.connection import related
from winclient.constants import KIB, MIB
from winclient.requests import NO_FILE, InfoType, utf16

LINK, DISPOSITION, NOT_INDEXED = 11, 13, 0x2000
VALID_DATA_LENGTH = 39
FILE_LEVEL_TRIM, GET_OBJECT_ID = 0x98208, 0x9009C
OPEN_REPARSE_POINT, WRITE_THROUGH, EXCLUSIVE_LOCK = 0x20_0000, 1, 0x12
OLD, NEW = (random.Random(seed).randbytes(32 * KIB) for seed in (1, 2))
LARGE = NEW * 3
# A tag that means nothing to any server, with the GUID that such tags have.
POINT = struct.pack("<IH2x16s4s", 0x1234, 4, b"sixteen byte key", b"data")
NO_POINT = struct.pack("<IH2x16s", 0x1234, 0, b"sixteen byte key")
ACL = [descriptors.Ace(descriptors.ALLOW, descriptors.EVERYONE, Access.ALL)]


def ea_list(attributes):
    chain = b""
    for name, value in reversed(attributes.items()):
        entry = struct.pack("<xBH", len(name), len(value)) + name + b"\0" + value
        entry += bytes(-len(entry) % 4 if chain else 0)
        chain = struct.pack("<I", 4 + len(entry) if chain else 0) + entry + chain
    return chain


def dos_attributes(attributes):
    return struct.pack("<2xHH2xIIq", 5, 5, 0x11, attributes, EARLIER)


XATTRS = {
    "user.DOSATTRIB": dos_attributes(ARCHIVE | NOT_INDEXED),
    "user.OLD": b"value",
    "user.DosStream.old:$DATA": b"beside\0",
}
# What each trial finds in its directory: the data, or None for a directory, and the xattrs.
FILES = {
    "": (None, {}),
    "file": (OLD, XATTRS),
    "other": (NEW, {}),
    "empty": (None, {}),
}


def archive(directories, uid):
    """A tar file with FILES in each of `directories`."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for directory in directories:
            for name, (data, xattrs) in FILES.items():
                entry = tarfile.TarInfo(f"{directory}/{name}")
                entry.uid, entry.gid, entry.size = uid, uid, len(data or b"")
                entry.type = tarfile.DIRTYPE if data is None else tarfile.REGTYPE
                entry.mode, entry.mtime = 0o755 if data is None else 0o644, 1612325106
                entry.pax_headers = {
                    f"SCHILY.xattr.{xattr}": value.decode(errors="surrogateescape")
                    for xattr, value in xattrs.items()
                }
                tar.addfile(entry, io.BytesIO(data or b""))
    return output.getvalue()


class Trial:
    """One command in a directory of its own. `file` is what it has opened before the fault."""

    def __init__(self, command, directory):
        self.command, self.directory = command, directory
        self.opens, self.errors, self.result = [], [], None
        self.was_refused = self.was_struck = False
        self.can_be_undone = True
        self.calls = []  # What FUSE was asked meanwhile.

    def path(self, name):
        return f"{self.directory}\\{name}".rstrip("\\")

    def open(self, name, disposition=Disposition.OPEN, options=0, **how):
        how = {"access": Access.ALL, "options": options | OPEN_REPARSE_POINT, **how}
        self.opens.append(self.tree.open(self.path(name), disposition=disposition, **how))
        return self.opens[-1]

    def call(self, request):
        self.tree.call(request).check()

    def prepare(self, tree):
        self.tree = tree
        if self.command.opens is not None:
            self.file = self.open(self.command.opens, options=self.command.options)
        self.command.prepare(self)

    def act(self):
        try:
            self.result = self.command.act(self)
        except StatusError as error:
            self.errors.append(error.status)
            self.was_refused = True

    def _send(self, request):
        if status := self.tree.call(request).status:
            self.errors.append(status)

    def flush(self):
        for file in self.opens:
            self._send(requests.flush(file.id))

    def close(self):
        while self.opens:
            self._send(requests.close(self.opens.pop().id))


class Command(NamedTuple):
    act: Callable
    opens: str | None = "file"
    options: int = 0
    prepare: Callable = lambda trial: None
    # A file system cannot take back data that it has written in part.
    is_atomic: bool = True
    owes_write_time: bool = True


def blank(data, *ranges):
    """`data` without the parts that differ from one copy of a file to the next."""
    data = bytearray(data)
    for start, end in ranges:
        data[start:end] = bytes(len(data[start:end]))
    return bytes(data)


ACCESS_AND_CHANGE_TIMES = (8, 16), (24, 32)


def query(info_class, *varying, kind=InfoType.FILE):
    return Command(lambda t: blank(t.file.query(kind, info_class), *varying))


def names(trial, pattern="*"):
    entries = fi.listing(trial.tree, trial.directory, pattern).items()
    return {name: (it.size, it.ea_size, it.basic.attributes) for name, it in entries}


def open_other(trial):
    trial.other = trial.open("other")
    trial.key = fi.control(trial.other, fi.REQUEST_RESUME_KEY)[:24]


def make_sparse(trial):
    fi.control(trial.file, fi.SET_SPARSE)
    zero(trial)
    fi.set_size(trial.file, 4 * len(OLD))


def make_point(trial):
    fi.control(trial.file, fi.SET_REPARSE_POINT, POINT)


def make_large_stream(trial):
    trial.file.write(LARGE)


def zero(trial):
    fi.control(trial.file, fi.SET_ZERO_DATA, struct.pack("<qq", 4 * KIB, 20 * KIB))


def copy_chunk(trial):
    chunks = struct.pack("<I4xqqI4x", 1, 0, len(OLD) - 100, len(NEW))
    return fi.control(trial.file, fi.COPYCHUNK, trial.key + chunks)


def clone(trial):
    fi.control(trial.file, fi.DUPLICATE_EXTENTS, trial.other.id + struct.pack("<qqq", 0, 0, 8192))


def offload(trial):
    return offload_write(trial.file, offload_read(trial.other, 0, 8192).token, 0, 8192)


def link(trial, name, replace=False):
    name = utf16(trial.path(name))
    trial.file.set(InfoType.FILE, LINK, struct.pack("<?15xI", replace, len(name)) + name)


def delete(trial):
    trial.file.set(InfoType.FILE, DISPOSITION, b"\1")


def write(trial, flags=0):
    trial.call(requests.write(trial.file.id, NEW, len(OLD) - 4 * KIB, flags))


def write_and_flush(trial):
    write(trial)
    trial.call(requests.flush(trial.file.id))


def writing(act=write, **how):
    return Command(act, is_atomic=False, **how)


def creating(name, disposition, **how):
    # The reply has the action, and then the size and the attributes.
    return Command(lambda t: t.open(name, disposition, **how).created.fields("<4xI40xqI"), None)


FURNISHED = {
    "attributes": HIDDEN,
    "contexts": {
        b"AlSi": struct.pack("<q", 256 * KIB),
        b"ExtA": ea_list({b"OLD": b"changed", b"NEW": bytes(2000)}),
    },
}

READS = {
    "open": creating("FILE", Disposition.OPEN),
    "open a stream": creating("file:OLD", Disposition.OPEN),
    "read": Command(lambda t: t.file.read(MIB)),
    "read directly": Command(lambda t: t.file.read(64 * KIB), options=Option.NO_BUFFERING),
    "read a stream": Command(lambda t: t.file.read(KIB), "file:old"),
    "read a large stream": Command(lambda t: t.file.read(MIB), "file:old", 0, make_large_stream),
    "list": Command(names, None),
    "list one name": Command(lambda t: names(t, "FILE"), None),
    "lock": Command(lambda t: t.call(requests.lock(t.file.id, 0, 1, EXCLUSIVE_LOCK))),
    "query basic": query(fi.BASIC, *ACCESS_AND_CHANGE_TIMES),
    "query standard": query(fi.STANDARD),
    "query internal": query(fi.INTERNAL, (0, 8)),
    "query EA size": query(7),
    "query EAs": query(fi.FULL_EA),
    "query all": query(fi.ALL, *ACCESS_AND_CHANGE_TIMES, (64, 72), (96, KIB)),
    "query streams": query(fi.STREAMS),
    "query compression": query(28),
    "query network open": query(34, *ACCESS_AND_CHANGE_TIMES),
    "query attribute tag": query(35),
    "query id": query(59, (8, 24)),
    "query volume": query(1, kind=InfoType.FILESYSTEM),
    "query volume size": query(3, (0, 16), kind=InfoType.FILESYSTEM),
    "query volume attributes": query(5, kind=InfoType.FILESYSTEM),
    "query volume full size": query(7, (0, 24), kind=InfoType.FILESYSTEM),
    "query security": Command(lambda t: t.file.query(InfoType.SECURITY, 0, 7)),
    "query object id": Command(lambda t: len(fi.control(t.file, GET_OBJECT_ID))),
    "query ranges": Command(lambda t: fi.allocated_ranges(t.file, MIB), prepare=make_sparse),
    "get reparse point": Command(
        lambda t: fi.control(t.file, fi.GET_REPARSE_POINT), prepare=make_point
    ),
}

# Those that free space come last, so that a full disk is still full for the others.
CHANGES = {
    "write": writing(),
    "write through": writing(lambda t: write(t, WRITE_THROUGH)),
    "write directly": writing(options=Option.NO_BUFFERING),
    "write and flush": writing(write_and_flush),
    "write at a fixed time": writing(prepare=lambda t: fi.set_basic(t.file, write=-1)),
    "write a stream": writing(lambda t: t.file.write(NEW[:2000]), opens="file:old"),
    "write a large stream": writing(make_large_stream, opens="file:old"),
    "copy a chunk": writing(copy_chunk, prepare=open_other),
    "create": creating("new", Disposition.CREATE),
    "create furnished": creating("new", Disposition.CREATE, **FURNISHED),
    "create a stream": creating("file:new", Disposition.CREATE),
    "make a directory": creating("new", Disposition.CREATE, options=Option.DIRECTORY),
    "allocate": Command(lambda t: fi.set_size(t.file, 256 * KIB, fi.ALLOCATION)),
    "extend": Command(lambda t: fi.set_size(t.file, 64 * KIB)),
    "set valid data": Command(lambda t: fi.set_size(t.file, len(OLD), VALID_DATA_LENGTH)),
    "set basic": Command(lambda t: fi.set_basic(t.file, write=EARLIER, attributes=HIDDEN)),
    "set EAs": Command(
        lambda t: t.file.set(InfoType.FILE, fi.FULL_EA, ea_list({b"OLD": b"", b"NEW": bytes(2000)}))
    ),
    "set security": Command(
        lambda t: t.file.set(InfoType.SECURITY, 0, descriptors.encode(ACL), descriptors.DACL)
    ),
    "set reparse point": Command(make_point),
    "set sparse": Command(lambda t: fi.control(t.file, fi.SET_SPARSE)),
    "clear sparse": Command(
        lambda t: fi.control(t.file, fi.SET_SPARSE, b"\0"), prepare=make_sparse
    ),
    "link": Command(lambda t: link(t, "new")),
    "rename": Command(lambda t: fi.rename(t.file, t.path("new"))),
    "rename a stream": Command(
        lambda t: fi.rename(t.file, ":new"), "file:old", owes_write_time=False
    ),
    "overwrite furnished": creating("file", Disposition.OVERWRITE_IF, **FURNISHED),
    "clone": writing(clone, prepare=open_other),
    "offload": writing(offload, prepare=open_other),
    "zero": writing(zero),
    "trim": writing(
        lambda t: fi.control(t.file, FILE_LEVEL_TRIM, struct.pack("<IIqq", 0, 1, 4096, 8192))
    ),
    "delete reparse point": Command(
        lambda t: fi.control(t.file, fi.DELETE_REPARSE_POINT, NO_POINT), prepare=make_point
    ),
    "truncate": Command(lambda t: fi.set_size(t.file, 100)),
    "truncate a stream": Command(lambda t: fi.set_size(t.file, 2), "file:old"),
    "overwrite": creating("file", Disposition.OVERWRITE),
    "supersede": creating("file", Disposition.SUPERSEDE),
    "overwrite a stream": creating("file:old", Disposition.OVERWRITE),
    "link over a file": Command(lambda t: link(t, "other", replace=True)),
    "rename over a file": Command(lambda t: fi.rename(t.file, t.path("other"), replace=True)),
    "delete": Command(delete),
    "delete on close": Command(lambda t: None, options=Option.DELETE_ON_CLOSE),
    "delete a stream": Command(delete, "file:old"),
    "delete a directory": Command(delete, "empty"),
}


def inspect(tree, path, *queries):
    """The output or the status of each query, or None if there is no such file."""
    opening = requests.create(path, Access.READ, Disposition.OPEN, OPEN_REPARSE_POINT)
    opened, *replies, _ = tree.compound(*related(opening, *queries, requests.close(NO_FILE)))
    if opened.status == Status.OBJECT_NAME_NOT_FOUND:
        return None
    opened.check()
    return [reply.status or reply.body for reply in replies]


def describe(trial, tree):
    """All that a client can see of the trial's directory, with no time that means "now"."""
    read, found = requests.read(NO_FILE, 128 * KIB), {}
    classes = {"EAs": fi.FULL_EA, "streams": fi.STREAMS}
    queries = {
        "data": read,
        "security": requests.query_info(NO_FILE, InfoType.SECURITY, 0, 7),
        **{it: requests.query_info(NO_FILE, InfoType.FILE, classes[it]) for it in classes},
    }
    for name, entry in fi.listing(tree, trial.directory).items():
        found[name, "attributes"] = entry.basic.attributes
        for time in ("creation", "write"):
            value = getattr(entry.basic, time)
            found[name, time] = value if value in (EARLIER, LATER) else "now"
        if name == "empty":
            continue
        answers = dict(
            zip(queries, inspect(tree, trial.path(name), *queries.values()), strict=True)
        )
        for kind, layout in ("EAs", ea_names_and_values), ("streams", stream_names):
            answers[kind] = layout(answers[kind][8:]) if isinstance(answers[kind], bytes) else []
        found |= {(name, kind): answer for kind, answer in answers.items()}
        for stream in answers["streams"]:
            found[name, stream] = inspect(tree, trial.path(name + stream), read)
        if entry.basic.attributes & fi.REPARSE_POINT:
            found[name, "reparse tag"] = entry.ea_size
    return found


def ea_names_and_values(data):
    lengths = ((entry, *struct.unpack_from("<5xBH", entry)) for entry in fi.chained(data))
    return sorted(entry[8 : 9 + name + value] for entry, name, value in lengths)


def stream_names(data):
    found = (fi.text(it, 24, struct.unpack_from("<4xI", it)[0]) for it in fi.chained(data))
    return sorted(name for name in found if name != "::$DATA")
