# SPDX-License-Identifier: GPL-2.0
"""The recycle bin."""

import pytest


def serve(server, options=""):
    server.configure(
        shares=f"[share]\npath = /srv/share\nread only = no\n"
        f"vfs objects = recycle fruit streams_xattr\n{options}"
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
    for text in ("old", "new"):
        create(server, **{"dir/file": text})
        delete(server, "dir/file")
        assert files(server) == {".recycle/file": text}
    assert server.guest.run("stat -c '%a %U' /srv/share/.recycle") == "700 alice\n"
    delete(server, ".RECYCLE/file")
    assert files(server) == {}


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
    assert modes.split() == ["777", "777", "750"]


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
    assert files(server) == {".recycle/kept": "abcd"}


@pytest.mark.parametrize(("option", "old"), [("touch", "Y"), ("touch_mtime", "")])
def test_touching(server, option, old):
    serve(server, f"recycle:{option} = yes")
    create(server, file="a")
    server.guest.run("touch -d @1000 /srv/share/file")
    delete(server, "file")
    times = server.guest.run("stat -c 'X%X Y%Y' /srv/share/.recycle/file").split()
    assert "".join(time[0] for time in times if time[1:] == "1000") == old


def test_the_bin_is_not_reached_through_a_link(server):
    serve(server)
    create(server, file="a")
    server.guest.run("mkdir -pm 777 /srv/outside; ln -s ../outside /srv/share/.recycle")
    delete(server, "file")
    assert files(server) == {} and server.guest.run("ls /srv/outside") == ""


def test_a_resource_fork_goes_along(server):
    serve(server)
    with server.client() as client, client.tree("share").open("file:AFP_Resource") as fork:
        fork.write(b"fork")
    delete(server, "file")
    with server.client() as client:
        assert client.tree("share").open(r".recycle\file:AFP_Resource").read(9) == b"fork"
    assert server.guest.run("ls -A /srv/share") == ".recycle\n"


def test_a_bin_outside_the_share_is_an_error(server):
    outcome = server.guest.attempt(r"""
        printf '[a]\npath = /srv\nvfs objects = recycle\nrecycle:repository = ../x\n' >/tmp/conf
        rsmbctl check --config /tmp/conf
    """)
    assert outcome.status != 0 and "conf:4" in outcome.output and "below" in outcome.output
