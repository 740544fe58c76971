# SPDX-License-Identifier: GPL-2.0
"""Symbolic links, local ones and those that clients make: what follows them, and what does not."""

import struct

import pytest

import file_information as fi
from file_information import DIRECTORY, OPEN_REPARSE_POINT, REPARSE_POINT, connect, existing
from users import read, rename, try_open
from winclient import Access, Dialect, Disposition, Flag, Offer, Option, Status, requests
from winclient.requests import utf16
from windows_site import refused

TAG_SYMLINK, RELATIVE = 0xA000_000C, 1
STOPPED_ON_SYMLINK = 0x8000_002D
# What DeleteFile and RemoveDirectory ask for.
TO_DELETE = Access.DELETE | Access.READ_ATTRIBUTES | Access.SYNCHRONIZE

# Whichever of `first` and `last` goes first, a link to it is left dangling for a while.
TREE_WITH_LINKS = """
    mkdir -p keep/sub gone/first gone/last gone/deep
    printf data | tee keep/file keep/sub/file gone/file >/dev/null
    ln -s ../keep gone/link; ln -s /srv/share/keep/sub gone/deep/absolute
    ln -s ../keep/file gone/to-file; ln -s file gone/to-own-file
    ln -s first gone/to-first; ln -s last gone/before-last
    ln -s missing gone/dangling
    chown -hR alice keep gone
"""
KEPT = ["./keep", "./keep/file", "./keep/sub", "./keep/sub/file"]


def everything(local):
    return local("find . -mindepth 1 | sort").split()


def delete(tree, path, options=0):
    existing(tree, path, TO_DELETE, options=options | Option.DELETE_ON_CLOSE).close()


def remove_tree_like_windows(tree, path):
    """Descends into directories, unless they are reparse points."""
    for name, entry in fi.listing(tree, path).items():
        kind = entry.basic.attributes & (DIRECTORY | REPARSE_POINT)
        if kind == DIRECTORY:
            remove_tree_like_windows(tree, rf"{path}\{name}")
        else:
            option = Option.DIRECTORY if kind & DIRECTORY else Option.NON_DIRECTORY
            delete(tree, rf"{path}\{name}", option | OPEN_REPARSE_POINT)
    delete(tree, path, Option.DIRECTORY | OPEN_REPARSE_POINT)


def target_of(data):
    """The substitute name and the flags in the data of a link's reparse point."""
    offset, length, flags = struct.unpack_from("<HH4xI", data)
    return fi.text(data, 12 + offset, length), flags


def make_link(tree, name, target, options=0):
    """As mklink does."""
    text = utf16(target)
    data = struct.pack("<4HI", 0, len(text), len(text), len(text), RELATIVE) + text + text
    how = {"disposition": Disposition.CREATE, "options": options | OPEN_REPARSE_POINT}
    with tree.open(name, access=Access.ALL, **how) as file:
        fi.control(file, fi.SET_REPARSE_POINT, struct.pack("<IH2x", TAG_SYMLINK, len(data)) + data)


def stop(reply, dialect):
    """The target and the unparsed length of a symbolic link error response."""
    assert reply.status == STOPPED_ON_SYMLINK
    contexts, count = reply.fields("<2xBxI")
    data = reply.body[8 : 8 + count]
    assert (contexts, len(data)) == (dialect == Dialect.SMB311, count)
    if contexts:
        assert struct.unpack_from("<II", data) == (count - 8, 0)
        data = data[8:]
    *fixed, unparsed = struct.unpack_from("<I4sIHH", data)
    assert fixed == [len(data) - 4, b"SYML", TAG_SYMLINK, len(data) - 16]
    target, flags = target_of(data[16:])
    assert flags == RELATIVE
    return target, unparsed


def test_deltree_removes_links_and_not_their_targets(server, local):
    local(TREE_WITH_LINKS)
    output = server.smbclient("deltree gone").stdout
    assert everything(local) == KEPT
    assert "NT_STATUS" not in output


@pytest.mark.parametrize("options", ["actimeo=0", "vers=2.1", "posix"])
def test_rm_on_a_mount_removes_links_and_not_their_targets(server, local, options):
    local(TREE_WITH_LINKS + "ln -s keep named")
    with server.mount(options) as mount:
        through = f"cd {mount}; cat gone/link/file gone/link/sub/file; ls named/"
        assert server.guest.run(through).split() == ["datadatafile", "sub"]
        server.guest.run(f"cd {mount}; rm -r named gone")
    assert everything(local) == KEPT


def test_a_windows_program_removes_links_and_not_their_targets(alice, local):
    local(TREE_WITH_LINKS)
    remove_tree_like_windows(alice, "gone")
    assert everything(local) == KEPT


def test_a_link_to_a_directory_is_shown_as_one_and_still_followed(server, alice, local):
    local(TREE_WITH_LINKS)
    entries = fi.listing(alice, "gone")
    link = entries["link"]
    assert (link.basic.attributes, link.ea_size) == (DIRECTORY | REPARSE_POINT, TAG_SYMLINK)
    assert (entries["to-file"].basic.attributes, entries["to-file"].size) == (fi.ARCHIVE, 4)
    assert fi.listing(alice, r"gone\link").keys() == {"file", "sub"}
    assert read(alice, r"gone\deep\absolute\file") == b"data"
    for path, target in [(r"gone\link", r"..\keep"), (r"gone\deep\absolute", r"..\..\keep\sub")]:
        with existing(alice, path, options=OPEN_REPARSE_POINT) as itself:
            assert fi.basic(itself).attributes == DIRECTORY | REPARSE_POINT
            assert target_of(fi.control(itself, fi.GET_REPARSE_POINT)[8:]) == (target, RELATIVE)
    output = server.smbclient("cd gone/link; ls sub/*; get file /dev/stdout").stdout
    assert "NT_STATUS" not in output and " file " in output and "data" in output


def test_dangling_links_stay_while_their_directory_holds_more(server, alice, local):
    local("mkdir d; ln -s missing d/dangling; ln -s loop d/loop; touch d/f; chown -hR alice d")
    assert "NT_STATUS_DIRECTORY_NOT_EMPTY" in server.smbclient("rmdir d").stdout
    assert local("ls d").split() == ["dangling", "f", "loop"]
    assert "NT_STATUS" not in server.smbclient("del d/f; rmdir d").stdout
    assert everything(local) == []


def test_a_link_out_of_the_share_keeps_its_directory(server, local):
    local("mkdir d; ln -s missing d/dangling; ln -s /etc d/outside; chown -hR alice d")
    assert "NT_STATUS_DIRECTORY_NOT_EMPTY" in server.smbclient("rmdir d").stdout
    assert local("ls d").split() == ["dangling", "outside"]


def test_dangling_links_stay_if_the_user_may_not_delete_them(server, local):
    local("mkdir -m 755 d; ln -s missing d/dangling")
    assert "NT_STATUS_" in server.smbclient("rmdir d").stdout
    assert everything(local) == ["./d", "./d/dangling"]


def test_the_right_to_delete_a_link_is_not_its_targets(alice, local):
    local("mkdir -m 777 open; mkdir -m 755 closed; touch closed/f")
    with fi.create(alice, r"open\own") as file:
        fi.set_basic(file, attributes=fi.READONLY)
    local("ln -s ../closed/f open/a; ln -s own open/b; ln -s ../open/own closed/c")
    delete(alice, r"open\a")
    delete(alice, r"open\b")
    assert try_open(alice, r"closed\c", TO_DELETE) == Status.ACCESS_DENIED
    assert local("ls closed open").split() == ["closed:", "c", "f", "open:", "own"]


def test_a_link_is_renamed_but_not_over_its_target(alice, local):
    local("mkdir d; printf data >f; ln -s d directory; ln -s f file; chown -h alice *")
    rename(alice, "directory", "renamed")
    with existing(alice, "file", TO_DELETE) as link, refused(Status.ACCESS_DENIED):
        fi.rename(link, "f", replace=True)
    assert local("readlink renamed file; cat f").split() == ["d", "f", "data"]


@pytest.mark.parametrize("dialect", [Dialect.SMB210, Dialect.SMB311])
def test_an_open_stops_at_a_clients_link(either, dialect):
    # Samba leaves links to clients only if it follows none itself.
    either.configure("follow symlinks = no")
    with either.client(offer=Offer(dialects=[dialect])) as client:
        tree = client.tree("share")
        make_link(tree, "link", r"d\target")
        reply = tree.call(requests.create("LINK", Access.READ, Disposition.OPEN))
        assert stop(reply, dialect) == (r"d\target", 0)


def test_an_open_stops_at_a_clients_link_anywhere_in_its_path(server, local):
    with connect(server) as tree:
        tree.open("d", options=Option.DIRECTORY).close()
        make_link(tree, r"d\directory", r"..\elsewhere", Option.DIRECTORY)
        make_link(tree, r"d\file", "other")
        for link, rest, target, how in [
            (r"d\directory", "", r"..\elsewhere", {"options": Option.NON_DIRECTORY}),
            (r"d\directory", r"\new", r"..\elsewhere", {"disposition": Disposition.CREATE}),
            (r"d\directory", r"\a\b:stream", r"..\elsewhere", {}),
            (r"d\file", "", "other", {"disposition": Disposition.OVERWRITE_IF}),
            (r"d\file", r"\a", "other", {}),
        ]:
            reply = tree.call(requests.create(link + rest, **how))
            assert stop(reply, Dialect.SMB311) == (target, len(utf16(rest))), link + rest
        close = requests.close(requests.NO_FILE).but(flags=Flag.RELATED)
        opened, closed = tree.compound(requests.create(r"d\file"), close)
        assert stop(opened, Dialect.SMB311) == ("other", 0)
        assert closed.status == STOPPED_ON_SYMLINK
        with fi.create(tree, "plain") as file, refused(Status.OBJECT_PATH_NOT_FOUND):
            fi.rename(file, r"d\directory\plain")
    assert "NT_STATUS" not in server.smbclient("deltree d").stdout
    assert everything(local) == ["./plain"]


@pytest.mark.parametrize("options", ["vers=3.1.1", "vers=3.0", "posix"])
def test_a_mount_follows_its_own_links(server, local, options):
    with server.mount(options) as mount:
        server.guest.run(f"cd {mount}; mkdir d; echo data >d/f; ln -s d/f file; ln -s d directory")
    with server.mount(options) as mount:
        output = server.guest.run(f"""
            cd {mount}
            readlink file; cat file directory/f; stat -c %F file directory
            mv file moved; rm moved directory
        """)
    assert output.splitlines() == ["d/f", "data", "data", "symbolic link", "symbolic link"]
    assert everything(local) == ["./d", "./d/f"]
