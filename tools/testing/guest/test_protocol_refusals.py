# SPDX-License-Identifier: GPL-2.0
"""Each command is refused without its right, on a read-only share, with others' ids, unsigned."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import pytest

from winclient import (
    Access,
    Command,
    Disposition,
    Option,
    Protection,
    Request,
    Status,
    Tree,
    log_on,
    requests,
)
from winclient.requests import InfoType, utf16
from windows_site import OTHER_USER, USER

pytestmark = pytest.mark.usefixtures("bystander")

READS = Access.READ_DATA | Access.EXECUTE
WRITES = Access.WRITE_DATA | Access.APPEND_DATA
EVERYONE = bytes.fromhex("010100000000000100000000")
OWNED_BY_EVERYONE = struct.pack("<BxHI12x", 1, 0x8000, 20) + EVERYONE
NULL_DACL = struct.pack("<BxH16x", 1, 0x8004)
NEW_NAME = struct.pack("<B15xI", 1, 14) + utf16("renamed")
ONE_EA = struct.pack("<IBBH", 0, 0, 1, 1) + b"A\0v"


class Case(NamedTuple):
    build: Callable[[bytes], Request]
    needs: int = 0  # The open must have one of these rights.
    directory: bool = False


def set_file(info_class, data):
    return lambda file: requests.set_info(file, InfoType.FILE, info_class, data)


def set_security(part, data):
    return lambda file: requests.set_info(file, InfoType.SECURITY, 0, data, part)


def query_file(info_class):
    return lambda file: requests.query_info(file, InfoType.FILE, info_class)


def fsctl(code, data):
    return lambda file: requests.ioctl(file, code, data)


CHANGES = {
    "write": Case(lambda file: requests.write(file, b"forged"), WRITES),
    "flush": Case(requests.flush, WRITES),
    "set-times": Case(
        set_file(4, struct.pack("<4QI4x", *[1 << 56] * 4, 2)), Access.WRITE_ATTRIBUTES
    ),
    "rename": Case(set_file(10, NEW_NAME), Access.DELETE),
    "delete": Case(set_file(13, b"\1"), Access.DELETE),
    "set-ea": Case(set_file(15, ONE_EA), Access.WRITE_EA),
    "set-allocation": Case(set_file(19, bytes(8)), Access.WRITE_DATA),
    "truncate": Case(set_file(20, bytes(8)), Access.WRITE_DATA),
    "set-owner": Case(set_security(1, OWNED_BY_EVERYONE), Access.WRITE_OWNER),
    "set-dacl": Case(set_security(4, NULL_DACL), Access.WRITE_DAC),
    "set-sparse": Case(fsctl(0x0009_00C4, b"\1"), WRITES | Access.WRITE_ATTRIBUTES),
    "zero-data": Case(fsctl(0x0009_80C8, struct.pack("<QQ", 0, 4)), Access.WRITE_DATA),
}
LOOKS = {
    "read": Case(lambda file: requests.read(file, 6), READS),
    "lock": Case(lambda file: requests.lock(file, 0, 1, 0x12), READS | WRITES),
    "query-times": Case(query_file(4), Access.READ_ATTRIBUTES),
    "query-ea": Case(query_file(15), Access.READ_EA),
    "query-dacl": Case(
        lambda file: requests.query_info(file, InfoType.SECURITY, 0, 4), Access.READ_CONTROL
    ),
    "allocated-ranges": Case(fsctl(0x0009_40CF, struct.pack("<QQ", 0, 4)), Access.READ_DATA),
    "list": Case(lambda file: requests.query_directory(file, 1), Access.READ_DATA, True),
    "notify": Case(lambda file: requests.change_notify(file, 1), Access.READ_DATA, True),
}
ON_FILES = CHANGES | LOOKS | {"close": Case(requests.close)}
ON_TREES = ON_FILES | {
    "create": Case(lambda _: requests.create("guarded", disposition=Disposition.OVERWRITE)),
    "tree-disconnect": Case(lambda _: requests.empty(Command.TREE_DISCONNECT)),
}
ON_SESSIONS = ON_TREES | {
    "tree-connect": Case(lambda _: requests.tree_connect(r"\\server\share")),
    "logoff": Case(lambda _: requests.empty(Command.LOGOFF)),
}


def target(tree, case, access=Access.ALL):
    name = "guarded-directory" if case.directory else "guarded"
    return tree.open(name, access=access, disposition=Disposition.OPEN)


@pytest.fixture(scope="module")
def owner(site, bystanders_files):
    with site.client() as client:
        tree = client.tree("share")
        tree.open("guarded-directory", options=Option.DIRECTORY).close()
        with tree.open("guarded", disposition=Disposition.OVERWRITE_IF) as file:
            file.write(b"before")
        yield tree


@pytest.fixture(autouse=True)
def nothing_changes(owner):
    def state():
        with owner.open("guarded", access=Access.READ, disposition=Disposition.OPEN) as file:
            basic = file.query(InfoType.FILE, 4)
            return file.read(99), basic[:8], basic[16:], file.query(InfoType.SECURITY, 0, 7)

    before = state()
    yield
    assert state() == before


@pytest.mark.parametrize("name", CHANGES | LOOKS)
def test_without_the_needed_right(owner, name):
    case = ON_FILES[name]
    with target(owner, case, Access.ALL & ~case.needs) as file:
        assert owner.call(case.build(file.id)).status == Status.ACCESS_DENIED


@pytest.mark.parametrize("name", CHANGES | {"link": None})
def test_on_a_read_only_share(owner, name):
    case = CHANGES.get(name, Case(set_file(11, NEW_NAME)))
    tree = Tree.connect(owner.channel, "readonly")
    with target(tree, case, Access.MAXIMUM_ALLOWED) as file:
        assert tree.call(case.build(file.id)).status == Status.ACCESS_DENIED


@pytest.mark.parametrize(
    ("path", "how"),
    [
        ("new", {"disposition": Disposition.CREATE}),
        ("new", {"disposition": Disposition.OPEN_IF}),
        ("new", {"disposition": Disposition.CREATE, "options": Option.DIRECTORY}),
        ("guarded:stream", {"disposition": Disposition.OPEN_IF}),
        ("guarded", {"disposition": Disposition.OVERWRITE}),
        ("guarded", {"disposition": Disposition.SUPERSEDE}),
        ("guarded", {"options": Option.DELETE_ON_CLOSE, "access": Access.DELETE}),
        ("guarded", {"options": Option.DELETE_ON_CLOSE, "access": Access.MAXIMUM_ALLOWED}),
    ],
)
def test_creating_on_a_read_only_share(owner, path, how):
    request = requests.create(path, **({"access": Access.READ} | how))
    assert Tree.connect(owner.channel, "readonly").call(request).status == Status.ACCESS_DENIED


@pytest.fixture(scope="module")
def neighbour(owner):
    """Another user on the owner's connection."""
    return Tree.connect(log_on(owner.channel.connection, OTHER_USER), "share")


@pytest.mark.parametrize("name", ON_FILES)
def test_with_the_file_id_of_another_session_or_tree(owner, neighbour, name):
    case = ON_FILES[name]
    with target(owner, case) as file:
        for tree in (neighbour, Tree.connect(owner.channel, "readonly")):
            assert tree.call(case.build(file.id)).status == Status.FILE_CLOSED


@pytest.fixture(scope="module")
def stranger(site):
    """A session with no tree, on a connection of its own."""
    with site.client(Protection.PLAIN, credentials=USER) as client:
        yield client.tcp


@pytest.mark.parametrize("name", ON_TREES)
def test_with_the_tree_id_of_another_session(owner, stranger, name):
    case = ON_TREES[name]
    with target(owner, case) as file:
        assert owner.via(stranger).call(case.build(file.id)).status == Status.NETWORK_NAME_DELETED


@pytest.mark.parametrize("name", ON_SESSIONS)
def test_with_the_session_id_of_another_connection(owner, stranger, name):
    case = ON_SESSIONS[name]
    with target(owner, case) as file:
        request = case.build(file.id).but(session_id=owner.channel.session.id)
        status = owner.via(stranger).call(request).status
        assert status in (Status.USER_SESSION_DELETED, Status.ACCESS_DENIED)


@pytest.mark.parametrize("name", ON_SESSIONS)
def test_unsigned_where_signing_is_required(owner, name):
    case = ON_SESSIONS[name]
    with target(owner, case) as file:
        unsigned = owner.via(owner.channel.using(Protection.PLAIN))
        assert unsigned.call(case.build(file.id)).status == Status.ACCESS_DENIED


@pytest.mark.parametrize("name", ON_TREES)
def test_unencrypted_where_the_share_requires_encryption(owner, name):
    case = ON_TREES[name]
    tree = Tree.connect(owner.channel, "sealed")
    with target(tree, case) as file:
        assert tree.via(owner.channel).call(case.build(file.id)).status == Status.ACCESS_DENIED
