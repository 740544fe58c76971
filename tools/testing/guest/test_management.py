# SPDX-License-Identifier: GPL-2.0
"""The calls of Computer Management's Shared Folders, made with Samba's clients."""

import re
import struct
import time
import uuid

import pytest

from administration import LOG, afterwards, listed_shares, rpcclient, run
from harness import OTHER_USER, PASSWORD, USER
from users import share_with
from winclient import Access, Disposition, Status, requests
from winclient.requests import utf16

ADMINISTRATOR, OTHER = f"{USER}%{PASSWORD}", f"{OTHER_USER}%{PASSWORD}"
EXCLUSIVE_LOCK, PIPE_TRANSCEIVE = 0x12, 0x11C017


@pytest.fixture(scope="module", autouse=True)
def administrator(shared_server):
    guest, store = shared_server.guest, "/etc/rsmbd/accounts.json"
    guest.run(f"cp -p {store} {store}.before; rsmbctl group add Administrators {USER}")
    with afterwards(guest, f"mv {store}.before {store}; rsmbctl reload 2>/dev/null || true"):
        yield


def net(server, *arguments, user=ADMINISTRATOR):
    return run("net", "rpc", *arguments, "-I", server.address, "-S", server.address, "-U", user)


def decoded(server, command, structure):
    """The fields of each `structure` in the answer, as Samba's decoder prints them."""
    output = run("rpcclient", "-d10", server.address, "-U", ADMINISTRATOR, "-c", command)
    found = []
    for text in output.split(f": struct srvsvc_{structure}\n")[1:]:
        fields = re.findall(r"^ +(\w+) +: (?:'(.*)'|0x\w+ \((\d+)\))$", text, re.M)
        found.append({name: int(number) if number else text for name, text, number in fields})
    return found


def open_files(server, *arguments):
    """By their paths: the id, the user, the permissions and the number of locks."""
    rows = re.findall(
        r"^(\d+) +(\S+) +0x(\w+) +(\d+) +(.*)$", net(server, "file", *arguments), re.M
    )
    return {
        path: (int(id), user, int(mask, 16), int(locks)) for id, user, mask, locks, path in rows
    }


def call_srvsvc(tree, operation, stub):
    """For a call that Samba's clients do not make. Returns the stub of the answer."""

    def exchange(kind, body):
        header = struct.pack("<4BIHHI", 5, 0, kind, 3, 0x10, 16 + len(body), 0, 1)
        return tree.ioctl(PIPE_TRANSCEIVE, header + body, pipe.id)

    interface = uuid.UUID("4b324fc8-1670-01d3-1278-5a47bf6ee188").bytes_le + struct.pack("<I", 3)
    encoding = uuid.UUID("8a885d04-1ceb-11c9-9fe8-08002b104860").bytes_le + struct.pack("<I", 2)
    with tree.open("srvsvc", disposition=Disposition.OPEN) as pipe:
        exchange(11, struct.pack("<HHIIHH", 4280, 4280, 0, 1, 0, 1) + interface + encoding)
        return exchange(0, struct.pack("<IHH", len(stub), 0, operation) + stub)[24:]


def test_open_files_are_listed_and_closed(server, alice, bob, tree_of, local):
    local("mkdir -m 777 Bücher; touch read")
    held, kept = bob.open(r"Bücher\a b"), alice.open("read", access=Access.READ)
    bob.call(requests.lock(held.id, 0, 1, EXCLUSIVE_LOCK)).check()
    path, files = r"C:\srv\share\Bücher\a b", open_files(server)
    assert {path: rest for path, (_, *rest) in files.items()} == {
        path: [OTHER_USER, 3, 1],
        r"C:\srv\share\read": [USER, 1, 0],
    }
    assert list(open_files(server, "user", OTHER_USER)) == [path]

    number, pipes = files[path][0], tree_of(USER, "IPC$")
    answer = call_srvsvc(pipes, 10, struct.pack("<3I", 0, number, 3))
    assert struct.unpack_from("<8x3I", answer) == (number, 3, 1) and utf16(path) in answer
    below = utf16("c:\\srv\\share\\bücher\0")
    below = struct.pack("<4I", 4, len(below) // 2, 0, len(below) // 2) + below
    asking = bytes(4) + below + struct.pack("<8I", 0, 2, 2, 4, 0, 0, 0xFFFF_FFFF, 0)
    assert call_srvsvc(pipes, 9, asking)[-16:] == struct.pack("<4I", number, 1, 0, 0)

    net(server, "file", "close", str(number))
    assert bob.call(requests.write(held.id, b"late")).status == Status.FILE_CLOSED
    assert list(open_files(server)) == [r"C:\srv\share\read"]
    assert call_srvsvc(pipes, 11, struct.pack("<2I", 0, number)) == struct.pack("<I", 2314)
    assert f"{USER} from " in server.guest.run(f"grep 'closes \"Bücher/a b\"' {LOG}")
    kept.close()


def test_sessions_and_connections_are_listed_and_ended(server, alice, bob):
    held = bob.open("f")
    time.sleep(1)
    listed = decoded(server, "netsessenum", "NetSessInfo1")
    [session] = [it for it in listed if it["user"] == OTHER_USER]
    [address] = {it["peer"]["address"] for it in server.status()["connections"]}
    assert (session["client"], session["num_open"], session["user_flags"]) == (address, 1, 0)
    assert session["idle_time"] <= session["time"] and session["time"] in range(1, 300)
    computer = f"\\\\\\\\{address}"
    for level in (0, 1, 2, 10, 502):
        found = decoded(
            server, f"netsessenum {computer} {OTHER_USER} {level}", f"NetSessInfo{level}"
        )
        assert [it["client"] for it in found] == [address]
    assert found[0]["transport"] == "tcp"
    assert "USERNOTFOUND" in rpcclient(server, f"netsessenum {computer} ghost")

    connections = decoded(server, "netconnenum 1 SHARE", "NetConnInfo1")
    seen = {it["user"]: (it["num_open"], it["share"]) for it in connections}
    assert seen == {USER: (0, address), OTHER_USER: (1, address)}
    connections = decoded(server, f"netconnenum 1 {computer}", "NetConnInfo1")
    assert {it["share"] for it in connections} == {"share", "IPC$"}

    assert "CLIENTNAMENOTFOUND" in rpcclient(server, rf"netsessdel \\\\192.0.2.1 {OTHER_USER}")
    assert rpcclient(server, f"netsessdel {computer} {OTHER_USER}") == ""
    assert bob.call(requests.write(held.id, b"late")).status == Status.USER_SESSION_DELETED
    alice.open("g").close()


def test_others_see_and_close_nothing(server, alice):
    with alice.open("f") as held:
        [(number, *_)] = open_files(server).values()
        [address] = {it["peer"]["address"] for it in server.status()["connections"]}
        for call in (
            "netsessenum",
            "netfileenum",
            "netconnenum",
            rf"netsessdel \\\\{address} {USER}",
        ):
            assert "ACCESS_DENIED" in rpcclient(server, call, OTHER), call
        net(server, "file", "close", str(number), user=OTHER)
        held.write(b"still open")


def test_an_administrator_sees_all_shares_with_their_use_and_permissions(server, bob, tree_of):
    acl = "S-1-5-21-7-8-9-1104:DENIED/FULL S-1-5-11:ALLOWED/CHANGE"
    hidden = f"[hidden]\npath = /srv\nbrowseable = no\nvalid users = {OTHER_USER}\n"
    server.configure(shares=share_with(f"share acl = {acl}") + hidden)
    tree_of(OTHER_USER, "hidden")
    shares = decoded(server, "netshareenumall 2", "NetShareInfo2")
    [listed] = [it for it in shares if it["name"] == "hidden"]
    assert (listed["path"], listed["current_users"]) == (r"C:\srv", 1)
    assert "hidden" not in rpcclient(server, "netshareenumall 2", OTHER)
    assert list(listed_shares(server)) == ["share"]

    shown = rpcclient(server, "netsharegetinfo share 502")
    entries = re.findall(r"type: ACCESS (\w+).*?Permissions: (\w+).*?SID: (\S+)", shown, re.S)
    expected = [("DENIED", "0x1f01ff", "S-1-5-21-7-8-9-1104"), ("ALLOWED", "0x1301ff", "S-1-5-11")]
    assert entries == expected
    command = ["rpcclient", "-d10", server.address, "-U", ADMINISTRATOR, "-c"]
    output = run(*command, "netsharegetinfo share 1501; netsharegetinfo hidden 1501")
    assert re.findall(r"trustee +: (\S+)", output) == [*(it[2] for it in expected), "S-1-1-0"]


def test_the_server_says_what_kind_of_machine_it_is(server):
    assert "GUEST" in rpcclient(server, "srvinfo 102")
    key = r"HKLM\SYSTEM\CurrentControlSet\Control\ProductOptions"
    assert '"ServerNT"' in net(server, "registry", "getvalue", key, "ProductType")
    assert "registry_openkey failed" in net(server, "registry", "getvalue", r"HKLM\SAM", "C")
