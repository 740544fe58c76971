# SPDX-License-Identifier: GPL-2.0
"""The recycle bin."""

import pytest

import descriptors
import scratch
from descriptors import ALLOW, DENY, EVERYONE, Ace
from harness import OTHER_USER, USER
from users import listing, open_directory, read, try_open, write
from winclient import Access, Status
from windows_site import refused

OLD_EXAMPLE = """recycle:repository = .recycle/%U
    recycle:directory_mode = 0777
    recycle:keeptree = yes
    recycle:versions = yes"""
each_setting = pytest.mark.parametrize("options", ["", OLD_EXAMPLE], ids=["default", "mode 0777"])


def serve(server, options=""):
    server.configure(
        shares=f"[share]\npath = /srv/share\nread only = no\n"
        f"vfs objects = recycle fruit streams_xattr acl_xattr\n{options}"
    )


def create(server, **files):
    script = "".join(
        f"mkdir -p $(dirname '{name}'); printf {text} >'{name}'\n" for name, text in files.items()
    )
    server.guest.run(f"cd /srv/share; {script} chown -R alice .")


def delete(server, *paths):
    assert server.smbclient("".join(f'del "{path}";' for path in paths)).stdout == ""


def files(server):
    listing = server.guest.run("cd /srv/share; grep -ra '' . || true")
    return dict(line[2:].split(":", 1) for line in listing.splitlines())


def test_a_file_goes_to_the_bin_and_from_there_for_good(server):
    serve(server)
    create(server, **{"dir/file": "text"})
    delete(server, "dir/file")
    assert files(server) == {".recycle/alice/file": "text"}
    assert server.guest.run("stat -c '%a %U' /srv/share/.recycle/alice") == "700 alice\n"
    delete(server, ".RECYCLE/alice/file")
    assert files(server) == {}


@each_setting
def test_every_version_of_every_user_is_kept(server, tree_of, options):
    serve(server, options)
    trees, expected = {user: tree_of(user) for user in (USER, OTHER_USER)}, {}
    for version in range(7):
        for user, tree in trees.items():
            write(tree, "file", f"{user}{version}".encode())
            scratch.delete(tree, "file")
            name = f"Copy #{version} of file" if version else "file"
            expected[f".recycle/{user}/{name}"] = f"{user}{version}"
    assert files(server) == expected


def test_without_versions_the_newer_file_replaces_the_older(server):
    serve(server, "recycle:versions = no")
    for text in ("old", "new"):
        create(server, file=text)
        delete(server, "file")
    assert files(server) == {".recycle/alice/file": "new"}


@each_setting
def test_nobody_gains_access_through_the_bin(server, tree_of, local, options):
    serve(server, options)
    create(server, **{"closed/secret": "a"})
    local("chmod 700 closed; install -dm 777 -o alice .recycle .recycle/alice")
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    scratch.delete(alice, r"closed\secret")
    (kept,) = files(server)
    assert try_open(bob, kept.replace("/", "\\")) == Status.ACCESS_DENIED
    with refused(Status.ACCESS_DENIED):
        listing(bob, r".recycle\alice")
    assert local(f"runuser -u {OTHER_USER} -- find . -name secret 2>/dev/null || true") == ""
    # To delete a file is not to be allowed to read it.
    write(alice, "denied")
    denial = Ace(DENY, f"S-1-22-1-{local(f'id -u {OTHER_USER}')}", Access.READ_DATA)
    descriptors.put(alice, "denied", [denial, Ace(ALLOW, EVERYONE, Access.ALL)])
    scratch.delete(bob, "denied")
    assert try_open(bob, r".recycle\bob\denied") == Status.ACCESS_DENIED


@pytest.mark.parametrize(
    "obstacle",
    [
        "install -dm 700 -o bob .recycle",
        "install -dm 777 -o bob .recycle .recycle/alice",
        "mkdir -pm 777 /srv/outside; ln -s ../outside .recycle",
    ],
    ids=["private repository", "another's directory", "link"],
)
def test_a_user_who_has_no_place_in_the_repository_gets_one_beside_it(server, local, obstacle):
    serve(server)
    create(server, file="a")
    local(obstacle)
    delete(server, "file")
    assert files(server) == {f".recycle-{local('id -u alice')}/file": "a"}


@each_setting
def test_a_file_that_cannot_be_kept_is_not_deleted(server, tree_of, options):
    serve(server, options)
    create(server, **{"dir/file": "a"})
    tree = tree_of(USER)
    with scratch.immutable(server, "."):
        assert "NT_STATUS_ACCESS_DENIED" in server.smbclient("del dir/file").stdout
        with scratch.open_to_delete(tree, r"dir\file") as file, refused(Status.ACCESS_DENIED):
            scratch.doom(file)
    file = scratch.open_to_delete(tree, r"dir\file")
    scratch.doom(file)
    shelf = ".recycle/alice/dir" if options else ".recycle/alice"
    with scratch.immutable(server, shelf), refused(Status.ACCESS_DENIED):
        file.close()
    assert files(server) == {"dir/file": "a"}


@pytest.mark.parametrize(
    ("mkfs", "options"), [("mkfs.ext4 -qF", "defaults"), ("mkfs.exfat", "umask=0")]
)
def test_a_nested_mount_has_its_own_bin(server, local, mkfs, options):
    serve(server)
    with scratch.mounted(server, mkfs, options, "/srv/share/nested"):
        local("printf a >nested/file; chmod 666 nested/file")
        delete(server, "nested/file")
        assert files(server) == {"nested/.recycle/alice/file": "a"}


def test_on_nfs_with_root_squash(server, tree_of):
    with scratch.exported(server):
        serve(server)
        for user in (USER, OTHER_USER):
            tree = tree_of(user)
            write(tree, "file", user.encode())
            scratch.delete(tree, "file")
            assert read(tree, rf".recycle\{user}\file") == user.encode()
        assert try_open(tree, rf".recycle\{USER}\file") == Status.ACCESS_DENIED


def test_a_directory_can_follow_a_deleted_file_of_its_name(server, tree_of):
    serve(server, "recycle:keeptree = yes")
    tree = tree_of(USER)
    write(tree, "name")
    scratch.delete(tree, "name")
    open_directory(tree, "name").close()
    for name in "ab":
        write(tree, rf"name\{name}")
        scratch.delete(tree, rf"name\{name}")
    assert listing(tree, r".recycle\alice") == {"name", "Copy #1 of name"}
    assert listing(tree, r".recycle\alice\Copy #1 of name") == {"a", "b"}


def test_trees_versions_and_modes(server):
    serve(
        server,
        """recycle:repository = bin/%U
        recycle:keeptree = yes
        recycle:versions = yes
        recycle:noversions = *.log
        recycle:directory_mode = 0777
        recycle:subdir_mode = 0750""",
    )
    for text in "123":
        create(server, **{"a/b/file": text, "a/x.log": text})
        delete(server, "a/b/file", "a/x.log")
    assert files(server) == {
        "bin/alice/a/b/file": "1",
        "bin/alice/a/b/Copy #1 of file": "2",
        "bin/alice/a/b/Copy #2 of file": "3",
        "bin/alice/a/x.log": "3",
    }
    modes = server.guest.run("cd /srv/share; stat -c %a bin bin/alice bin/alice/a")
    assert modes.split() == ["755", "700", "750"]


def test_what_is_excluded_is_deleted(server):
    serve(
        server,
        """recycle:exclude = *.tmp, ~$*
        recycle:exclude_dir = /cache
        recycle:minsize = 2
        recycle:maxsize = 4""",
    )
    names = {"a.TMP": "abc", "~$a": "abc", "x/cache/a": "abc", "small": "a", "large": "abcde"}
    create(server, kept="abcd", **names)
    delete(server, "kept", *names)
    assert files(server) == {".recycle/alice/kept": "abcd"}


@pytest.mark.parametrize(("option", "old"), [("touch", "Y"), ("touch_mtime", "")])
def test_touching(server, option, old):
    serve(server, f"recycle:{option} = yes")
    create(server, file="a")
    server.guest.run("touch -d @1000 /srv/share/file")
    delete(server, "file")
    times = server.guest.run("stat -c 'X%X Y%Y' /srv/share/.recycle/alice/file").split()
    assert "".join(time[0] for time in times if time[1:] == "1000") == old


def test_a_resource_fork_goes_along(server):
    serve(server)
    with server.client() as client, client.tree("share").open("file:AFP_Resource") as fork:
        fork.write(b"fork")
    delete(server, "file")
    with server.client() as client:
        assert client.tree("share").open(r".recycle\alice\file:AFP_Resource").read(9) == b"fork"
    assert server.guest.run("ls -A /srv/share") == ".recycle\n"


def test_a_bin_outside_the_share_is_an_error(server):
    outcome = server.guest.attempt(r"""
        printf '[a]\npath = /srv\nvfs objects = recycle\nrecycle:repository = ../x\n' >/tmp/conf
        rsmbctl check --config /tmp/conf
    """)
    assert outcome.status != 0 and "conf:4" in outcome.output and "below" in outcome.output
