# SPDX-License-Identifier: GPL-2.0
"""status, close, top and metrics."""

import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor

from administration import afterwards, session
from harness import OTHER_USER, USER
from winclient import Status, Tree, requests

LEASE, EXCLUSIVE_LOCK = 0xFF, 0x12


def test_status_shows_files_leases_and_locks(server, guest):
    name = "evil\u009b2J\u202etxt"
    lease = struct.pack("<16sI12x", os.urandom(16), 7)
    with session(server) as channel:
        file = Tree.connect(channel, "share").open(name, oplock=LEASE, contexts={b"RqLs": lease})
        file.tree.call(requests.lock(file.id, 0, 1, EXCLUSIVE_LOCK)).check()
        status = server.status()
        tables, raw_json = guest.run("rsmbctl status"), guest.run("rsmbctl status --json")

    [user], [opened] = status["sessions"], status["opens"]
    [connection] = [each for each in status["connections"] if each["id"] in user["channels"]]
    assert (user["id"], user["user"], user["signed"]) == (str(channel.session.id), USER, True)
    assert (connection["transport"], connection["dialect"]) == ("tcp", "3.1.1")
    assert (opened["session"], opened["share"]) == (user["id"], "share")
    assert (opened["path"], opened["lease"], opened["locks"]) == (name, "RWH", 1)
    for text in [
        "0.0.0.0:445",
        "198.18.0.1:",
        connection["signing"],
        "RWH",
        r"evil\u{9b}2J\u{202e}txt",
    ]:
        assert text in tables
    assert tables.isascii() and raw_json.isascii()


def test_status_shows_the_longest_path_and_a_user_in_as_many_groups_as_windows_allows(
    server, guest
):
    directory, name = "/".join(["d" * 255] * 15), "f" * 255
    guest.run(f"""
        (umask 0; cd /srv/share; mkdir -p {directory})
        cp /etc/group /etc/group.few
        for gid in $(seq 20001 21014); do echo many$gid:x:$gid:{OTHER_USER}; done >>/etc/group
    """)
    with afterwards(guest, "mv /etc/group.few /etc/group"), session(server, OTHER_USER) as channel:
        Tree.connect(channel, "share").open(f"{directory}/{name}".replace("/", "\\"))
        status = server.status()
        # Other tests leave the user in groups of theirs.
        groups = guest.run(f"id -G {OTHER_USER}").split()
    [user], [opened] = status["sessions"], status["opens"]
    assert len(user["groups"]) == len(groups) >= 1015
    assert opened["path"] == f"{directory}/{name}"


def test_close_an_open_and_a_session(server, guest):
    with session(server) as channel:
        tree = Tree.connect(channel, "share")
        first, second = tree.open("first", share=0), tree.open("second", share=0)
        ids = {each["path"]: each["id"] for each in server.status()["opens"]}
        guest.run(f"rsmbctl close open {ids['first']}")
        assert tree.call(requests.write(first.id, b"x")).status == Status.FILE_CLOSED
        assert second.write(b"x") == 1
        guest.run(f"rsmbctl close session {channel.session.id}")
        status = server.status()
        assert status["sessions"] == status["opens"] == []


def test_metrics_count_what_was_moved(server, guest):
    def written():
        lines = guest.run("rsmbctl metrics").splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        assert all(re.fullmatch(r'rsmbd_\w+(\{(\w+="[^"]*",?)+\})?', name) for name in samples)
        assert samples["rsmbd_up"] == samples["rsmbd_open_files"] == "1"
        names = ["write_bytes_tcp_total", 'share_write_bytes_tcp_total{share="share"}']
        return [int(samples[f"rsmbd_{name}"]) for name in names]

    with session(server) as channel, Tree.connect(channel, "share").open("f") as file:
        before = written()
        file.write(bytes(12345))
        assert written() == [value + 12345 for value in before]


def test_top_shows_the_busy_share_and_client(server, guest):
    with session(server) as channel, ThreadPoolExecutor() as pool:
        file = Tree.connect(channel, "share").open("f")
        top = pool.submit(guest.run, "rsmbctl top --count 1 --interval 2")
        while not top.done():
            file.write(bytes(1 << 19))
    for name in ["all", "share", f"198.18.0.1 {USER}"]:
        row = re.search(rf"^  {name} +(.*)", top.result(), re.MULTILINE)[1]
        read, write, rate, latency, *split = (float(cell.rstrip("%")) for cell in row.split())
        assert read == 0 and min(write, rate, latency) > 0
        assert 98 <= sum(split) <= 102
