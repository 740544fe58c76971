# SPDX-License-Identifier: GPL-2.0
"""The POSIX extensions, with Linux's client."""

import shlex

import pytest

from winclient import Access, Disposition, Offer, Status, requests
from winclient.negotiation import POSIX_TAG
from windows_site import refused

POSIX = {POSIX_TAG: b"\xff\xff\0\0"}
SHARED, EXCLUSIVE, UNLOCK, IMMEDIATELY = 1, 2, 4, 0x10


@pytest.fixture(params=["posix", "posix,rdma"])
def options(request):
    return request.param


@pytest.fixture
def run(server, options):
    """Runs a script as alice in a POSIX mount, and returns the words that it prints."""
    with server.mount(f"{options},noperm,file_mode=0644,actimeo=0") as mount:
        as_alice = f"cd {mount}; setpriv --reuid alice --regid alice --init-groups bash -ec"
        yield lambda script: server.guest.run(
            f"export HOME=/tmp; {as_alice} {shlex.quote(script)}"
        ).split()


def test_names_modes_and_special_files(server, run):
    run("""
        echo lower >name; echo upper >NAME; echo odd >'a:b*?.'
        mkdir -m 750 dir; chmod 4751 name
        mkfifo fifo; ln -s dir/../name link; ln -s dir dirlink; ln NAME hard
    """)
    server.guest.run("cd /srv/share; ln -s NAME local; mkfifo pipe; chown -h bob local")
    assert run("cat name NAME 'a:b*?.' link local; readlink dirlink") == [
        *("lower", "upper", "odd", "lower", "upper", "dir")
    ]
    assert server.guest.run("cd /srv/share; stat -c %a name dir; cat 'a:b*?.'").split() == [
        "751",
        "750",
        "odd",
    ]
    assert run("sleep 1.1; stat -c %A:%U:%h dir hard fifo pipe; stat -c %U local") == [
        *(
            "drwxr-x---:alice:2",
            "-rw-r--r--:alice:2",
            "prw-r--r--:alice:1",
            "prw-r--r--:root:1",
            "bob",
        )
    ]
    assert run("find . -type l | sort; rm -rf *; ls -A") == ["./dirlink", "./link", "./local"]


def test_unlink_and_rename_do_not_mind_opens(server, run):
    assert run("""
        echo one >a; echo two >b; mkdir -p dir/sub empty; echo three >dir/sub/c; chmod 444 b
        exec 3<a 4<b 5<dir/sub/c
        rm a; echo new >a
        mv -f a b
        mv -T dir empty
        cat - b <&3; cat <&4; cat <&5; ls -A /srv/share
    """) == ["one", "new", "two", "three", "b", "empty"]


def test_git_clones_and_builds(server, run):
    assert run(r"""
        origin=$(mktemp -d); git -C $origin init -q
        (cd $origin; mkdir src; echo 'int main(void) { return 0; }' >src/main.c
         printf '#!/bin/sh\nexec cc -o $1 $2\n' >compile; chmod +x compile; ln -s src/main.c main.c
         printf 'app: main.c\n\t./compile $@ $<\n' >Makefile
         echo app >.gitignore; echo x >makefile.X
         git add -A; git -c user.name=test -c user.email=test@localhost commit -qm first)
        git config --global safe.directory '*'
        git clone -q $origin clone; cd clone
        make -s; ./app
        git status --porcelain; git fsck; git config core.filemode; git config core.symlinks || true
        readlink main.c
    """) == ["true", "src/main.c"]


WRITER = """
import sqlite3, sys
uri = f"file:{sys.argv[1]}/db?vfs=unix-dotfile"
database = sqlite3.connect(uri, uri=True, timeout=200, isolation_level=None)
database.execute("create table if not exists counts (n)")
for _ in range(15):
    database.executescript(
        "begin immediate; insert into counts select count(*) from counts; commit"
    )
"""


def test_sqlite_with_two_writers(server, options):
    with server.mount(options, at="/mnt/a"), server.mount(options, at="/mnt/b"):
        result = server.guest.run(f"""
            python3 -c {shlex.quote(WRITER)} /mnt/a & first=$!
            python3 -c {shlex.quote(WRITER)} /mnt/b
            wait $first
            python3 -c 'import sqlite3; print(*sqlite3.connect("/srv/share/db").execute(
                "select count(distinct n), integrity_check from counts, pragma_integrity_check"))'
        """)
    assert result == "(30, 'ok')\n"


def test_random_io_matches_a_local_file(server, options):
    with server.mount(options) as mount:
        server.guest.run(
            f"python3 /src/tools/testing/exercise.py 1 200 {mount}/file /tmp/reference"
        )
    server.guest.run("cmp /srv/share/file /tmp/reference")


def test_a_clients_link_leads_nobody_out(server, run):
    server.guest.run("echo secret >/srv/secret")
    run("ln -s /srv/secret absolute; ln -s .. up")
    assert server.guest.run("find /srv/share -type l") == ""
    with server.client() as client:
        for path in ("absolute", r"up\secret"):
            request = requests.create(path, Access.READ, Disposition.OPEN)
            assert client.tree("share").call(request).status != Status.SUCCESS


def test_locks_are_advisory_and_replace_their_owners(server):
    with server.client(offer=Offer(posix=True)) as client:
        tree = client.tree("share")
        own, other = (tree.open("file", contexts=POSIX) for _ in range(2))

        def lock(file, offset, length, flags):
            flags |= IMMEDIATELY * (flags != UNLOCK)
            return tree.call(requests.lock(file.id, offset, length, flags)).status == Status.SUCCESS

        assert lock(own, 0, 30, SHARED) and lock(own, 10, 10, EXCLUSIVE) and other.write(bytes(30))
        assert [lock(other, at, 1, SHARED) for at in (9, 10, 19, 20)] == [True, False, False, True]
        assert lock(own, 5, 10, UNLOCK) and lock(own, 100, 1, UNLOCK)
        assert [lock(other, at, 1, EXCLUSIVE) for at in (4, 5, 14, 15)] == [
            False,
            True,
            True,
            False,
        ]


def test_a_share_can_refuse_them(server):
    server.configure("smb3 unix extensions = no")
    with server.client(offer=Offer(posix=True)) as client, refused(Status.NOT_SUPPORTED):
        client.tree("share").open("file", contexts=POSIX)
