# SPDX-License-Identifier: GPL-2.0
"""The options for names, new files and connecting that Samba's users have in their files."""

import struct

import pytest

from administration import afterwards
from harness import PASSWORD, USER
from users import listing, open_directory, read, rename, share_with, try_open, write
from winclient import Access, Disposition, Status, Tree
from winclient.requests import InfoType

FILE_BASIC_INFORMATION, HIDDEN = 4, 0x2


@pytest.fixture
def connect(either, tree_of):
    def with_options(options):
        either.configure(shares=share_with(options))
        return tree_of(USER)

    return with_options


def delete_directory(server, name):
    return server.smbclient(f"rmdir {name}").stdout


def test_inherit_permissions(connect, local):
    local(f"mkdir -m 2750 team; chown {USER}:daemon team")
    tree = connect("inherit permissions = yes\nvfs objects =\nmap archive = no")
    write(tree, r"team\file")
    open_directory(tree, r"team\folder").close()
    assert local("stat -c '%a %G' team/file; stat -c '%G' team/folder") == "640 daemon\ndaemon"
    assert local("stat -c %a team/folder").endswith("750")


def test_inherit_acls(connect, local):
    local("mkdir -m 777 team; setfacl -dm u::rwx,g::-,o::rx,u:bob:rwx team")
    masks = "create mask = 0770\nforce create mode = 0004\ndirectory mask = 0751"
    tree = connect(f"inherit acls = yes\nvfs objects =\n{masks}")
    write(tree, r"team\file")
    open_directory(tree, r"team\folder").close()
    assert local("stat -c %a team/file team/folder") == "770\n751"
    local("setpriv --reuid bob --regid bob --clear-groups sh -c ': >team/file'")


def test_hide_files_and_special_files(either, connect, local):
    local("touch Thumbs.DB other; mkfifo pipe")
    tree = connect("hide files = /thumbs.db/*.ini/\nhide special files = yes")
    assert listing(tree) == {"Thumbs.DB", "other"}
    for name, expected in [("Thumbs.DB", HIDDEN), ("other", 0)]:
        with tree.open(name, access=Access.READ, disposition=Disposition.OPEN) as file:
            [attributes] = struct.unpack_from(
                "<32xI", file.query(InfoType.FILE, FILE_BASIC_INFORMATION)
            )
        assert attributes & HIDDEN == expected
    listed = dict(line.split()[:2] for line in either.smbclient("ls").stdout.splitlines()[:4])
    assert "H" in listed["Thumbs.DB"] and "H" not in listed["other"]


def test_veto_oplock_files(connect):
    tree, batch = connect("veto oplock files = /*.lck/"), 9
    levels = [tree.open(name, oplock=batch).created.fields("<2xB")[0] for name in ("a.LCK", "a")]
    assert levels == [0, batch]


def test_delete_veto_files(either, connect, local):
    local(f"""
        mkdir -p gone/.meta/deep kept/.meta
        touch gone/Thumbs.db gone/.meta/deep/file kept/.meta/file kept/listed
        chown -R {USER} gone kept
    """)
    connect("veto files = /Thumbs.db/.meta/")
    assert "DIRECTORY_NOT_EMPTY" in delete_directory(either, "gone")
    connect("veto files = /Thumbs.db/.meta/\ndelete veto files = yes")
    assert delete_directory(either, "gone") == ""
    assert "DIRECTORY_NOT_EMPTY" in delete_directory(either, "kept")
    assert local("find . -type f | sort") == "./kept/.meta/file\n./kept/listed"


def test_vetoed_files_go_all_or_none_and_no_link_is_followed(server, local):
    local(f"""
        mkdir -p foreign/.meta/root deep/.meta/$(seq -s / 20) linked/.meta target
        touch foreign/.meta/own foreign/.meta/root/file deep/.meta/own target/file
        ln -s ../../target linked/.meta/link
        chown -hR {USER} .
        chown root foreign/.meta/root
    """)
    server.configure(shares=share_with("veto files = /.meta/\ndelete veto files = yes"))
    before = local("find . -type f | sort")
    assert "DIRECTORY_NOT_EMPTY" in delete_directory(server, "foreign")
    assert "DIRECTORY_NOT_EMPTY" in delete_directory(server, "deep")
    assert delete_directory(server, "linked") == ""
    assert local("find . -type f | sort; ! test -e linked") == before


def test_case_sensitive(either, connect):
    tree = connect("case sensitive = yes")
    write(tree, "frame.exr", b"small")
    write(tree, "FRAME.EXR", b"large")
    assert (read(tree, "frame.exr"), read(tree, "FRAME.EXR")) == (b"small", b"large")
    assert try_open(tree, "Frame.exr") == Status.OBJECT_NAME_NOT_FOUND
    write(tree, "third")
    rename(tree, "third", "Frame.exr")
    either.smbclient("del *.EXR")
    assert listing(tree) == {"frame.exr", "Frame.exr"}


def test_csc_policy(either, tree_of):
    policies = {"manual": 0, "documents": 0x10, "programs": 0x20, "disable": 0x30}
    section = "[{0}]\npath = /srv/share\ncsc policy = {0}\n"
    either.configure(shares="".join(map(section.format, policies)))
    channel = tree_of(USER, "manual").channel
    assert {it: Tree.attempt(channel, it).fields("<4xI")[0] & 0x30 for it in policies} == policies


def test_catia_maps_what_windows_forbids(connect, local):
    local("echo data >'what?'")
    tree = connect("vfs objects = catia fruit streams_xattr\nfruit:encoding = native")
    assert listing(tree) == {"what\uf025"} and read(tree, "what\uf025") == b"data\n"


def test_a_recycle_bin_by_its_whole_path(either, connect, local):
    write(connect("vfs objects = recycle\nrecycle:repository = /srv/share/bin/%U"), "file")
    assert either.smbclient("del file").stdout == ""
    assert local("find . -type f") == f"./bin/{USER}/file"


def test_acl_allow_execute_always(connect, local):
    local("touch setup.exe; touch secret.exe; chmod 600 secret.exe")
    assert try_open(connect(""), "setup.exe", Access.EXECUTE) == Status.ACCESS_DENIED
    tree = connect("acl allow execute always = yes")
    assert try_open(tree, "setup.exe", Access.EXECUTE) == Status.SUCCESS
    assert try_open(tree, "secret.exe", Access.EXECUTE) == Status.ACCESS_DENIED


def test_root_preexec_and_the_name_of_the_machine(either, local):
    local("""echo 'install -d -o $1 "$2"; test $1 = alice' >prepare""")
    options = "root preexec = sh /srv/share/prepare %U '%P'\nroot preexec close = yes"
    either.configure(shares=share_with(options, "/srv/share/%U-%m"))
    assert either.smbclient("mkdir made", "--netbiosname=PC-7").returncode == 0
    assert local("stat -c %U alice-pc-7/made") == USER
    assert "ACCESS_DENIED" in either.smbclient("pwd", user=f"bob%{PASSWORD}").stdout


def test_a_root_preexec_that_hangs_is_killed(server, guest):
    server.configure("ipc timeout = 6", share_with("root preexec = sleep 600"))
    with afterwards(guest, "rsmbctl stop"):
        assert server.smbclient("pwd").returncode == 0
        assert guest.attempt("pgrep -f '^sleep 600'").status == 1
