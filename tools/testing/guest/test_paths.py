# SPDX-License-Identifier: GPL-2.0
"""Names and paths: symbolic links, mounts, odd characters and case."""

import pytest

from harness import USER
from users import listing, open_directory, read, rename, share_with, try_open, write
from winclient import Access, Disposition, Status, StatusError

REFUSALS = {Status.ACCESS_DENIED, Status.OBJECT_NAME_NOT_FOUND, Status.OBJECT_PATH_NOT_FOUND}


@pytest.fixture
def outside(guest):
    """A directory beside the share, whose name begins like it, that anyone could read and write."""
    guest.run("mkdir -p -m 777 /srv/share-not; echo secret >/srv/share-not/f")
    yield "/srv/share-not"
    assert guest.run("ls /srv/share-not; rm -r /srv/share-not").split() == ["f"]


def test_links_that_stay_inside_are_followed(alice, local):
    local("""
        mkdir -p d/e; printf data >d/f
        ln -s d/f relative; ln -s /srv/share/d/f absolute; ln -s relative chained
        ln -s d directory; ln -s ../f d/e/up
    """)
    for path in ("relative", "absolute", "chained", r"directory\f", r"DIRECTORY\e\up"):
        assert read(alice, path) == b"data", path
    assert listing(alice) == {"d", "relative", "absolute", "chained", "directory"}
    assert listing(alice, "directory") == {"e", "f"}


def test_deleting_a_link_leaves_its_target(server, local):
    local("mkdir d; echo data >d/f; chmod -R a+rwX d; ln -s d/f file; ln -s d directory")
    assert "NT_STATUS" not in server.smbclient("del file; rmdir directory").stdout
    assert local("ls . d").split() == [".:", "d", "d:", "f"]


def test_links_that_leave_or_loop_are_refused(alice, local, outside):
    local(f"""
        ln -s ../share-not relative; ln -s {outside} absolute; ln -s /srv/share/../share-not around
        ln -s {outside}/f file; ln -s {outside}/new dangling; ln -s loop loop
    """)
    for path in (r"relative\f", r"absolute\f", r"around\f", "file", "loop", r"loop\f"):
        assert try_open(alice, path) in REFUSALS, path
    for path in (r"absolute\new", "dangling"):
        assert try_open(alice, path, Access.WRITE_DATA, Disposition.OVERWRITE_IF) != Status.SUCCESS
    write(alice, "own")
    with pytest.raises(StatusError):
        rename(alice, "own", r"absolute\own")


def test_links_can_be_turned_off(server, tree_of, local):
    server.configure(shares=share_with("follow symlinks = no"))
    local("mkdir d; touch d/f; ln -s d/f file; ln -s d directory")
    alice = tree_of(USER)
    assert {try_open(alice, "file"), try_open(alice, r"directory\f")} <= REFUSALS


def test_a_link_that_is_swapped_in_never_leads_out(alice, local, outside):
    swapper = local(f"""
        mkdir d; printf inside >d/f; ln -s {outside} link
        perl -e 'while (1) {{ rename "d", "t"; rename "link", "d"; rename "d", "link";
                              rename "t", "d"; select undef, undef, undef, 0.001 }}' &>/dev/null &
        echo $!
    """)
    results = set()
    try:
        for attempt in range(5000):
            try:
                results.add(read(alice, r"d\f"))
            except StatusError as error:
                results.add(error.status)
            if attempt >= 300 and b"inside" in results and results & REFUSALS:
                break
    finally:
        local(f"kill {swapper}")
    assert results - REFUSALS == {b"inside"}
    assert results & REFUSALS, "the swap was never seen"


def test_the_shares_path_may_be_a_link(server, tree_of, local):
    local("mkdir real; printf data >real/f; ln -s real link")
    server.configure(shares=share_with("", path="/srv/share/link"))
    assert read(tree_of(USER), "f") == b"data"


@pytest.mark.parametrize("cross", [True, False])
def test_mounts_are_crossed_unless_turned_off(server, tree_of, local, cross):
    local("mkdir m; mount -t tmpfs -o mode=777 tmpfs m; printf data >m/f")
    try:
        server.configure(shares=share_with(f"crossmnt = {'yes' if cross else 'no'}"))
        status = try_open(tree_of(USER), r"M\F")
        assert status == Status.SUCCESS if cross else status in REFUSALS
    finally:
        local("umount -l m")


def test_whatever_is_listed_can_be_opened(alice, local):
    names = ["a:b", "q?*", '<">|', r"back\\slash", "dot.", "space ", r"\x01", r"\xff\xfe", "🦀"]
    local("\n".join(f"printf {number} >$'{name}'" for number, name in enumerate(names)))
    assert sorted(int(read(alice, name)) for name in listing(alice)) == list(range(len(names)))


def test_case_matters_in_no_component_and_no_operation(alice, local):
    open_directory(alice, "Dir").close()
    write(alice, r"dIR\Ärger", b"first")
    write(alice, r"DIR\äRGER", b"second")
    assert try_open(alice, r"dir\ÄRGER", disposition=Disposition.CREATE) == (
        Status.OBJECT_NAME_COLLISION
    )
    assert local("printf local >Dir/Local; cat Dir/Ärger") == "second"
    assert read(alice, r"dir\LOCAL") == b"local"
    with pytest.raises(StatusError) as error:
        rename(alice, r"dir\ärger", r"DIR\lOCAL")
    assert error.value.status == Status.OBJECT_NAME_COLLISION
    rename(alice, r"dir\ärger", r"DIR\ÄRGER")
    local("mv Dir/Local Dir/Moved")
    assert try_open(alice, r"dir\local") == Status.OBJECT_NAME_NOT_FOUND
    assert (listing(alice), listing(alice, "dir")) == ({"Dir"}, {"ÄRGER", "Moved"})


def test_creating_does_not_scan_the_directory_each_time(server, alice, local):
    local("seq -f old-%g 2000 | xargs touch")
    before = server.counters()["directory_scans"]
    for number in range(100):
        write(alice, f"new-{number}")
    assert try_open(alice, "OLD-1999") == Status.SUCCESS
    assert 1 <= server.counters()["directory_scans"] - before <= 3
