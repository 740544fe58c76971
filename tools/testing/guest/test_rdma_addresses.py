# SPDX-License-Identifier: GPL-2.0
"""Which addresses are advertised for RDMA, as links are stacked, changed and configured."""

import pytest

from harness import IWARP_ADDRESS, ROCE_ADDRESS
from rdma_network import ADDRESS, ADDRESS6, GROUP, PEER_ADDRESS, SECOND_ADDRESS


def test_every_usable_address_of_a_port_is_offered_and_no_other(network):
    network.guest.run(f"""
        ip address add {SECOND_ADDRESS}/24 dev port
        ip address add {ADDRESS6}/64 dev port nodad
        ip address add fe80::110/64 dev port nodad
    """)
    index = network.serve_on_port()["ifindex"]
    network.await_reason(ADDRESS6, "ready")
    offered = network.offered()
    on_port = {address: entry.rdma for address, entry in offered.items() if entry.index == index}
    assert on_port == {ADDRESS: True, SECOND_ADDRESS: True, ADDRESS6: True}
    assert not offered[network.server.address].rdma
    reasons = {entry["address"]: entry["reason"] for entry in network.report()["addresses"]}
    assert reasons["fe80::110"] == "link-local"
    assert reasons["127.0.0.1"] == reasons["::1"] == "loopback"
    assert reasons[network.server.address] == "no-device"
    assert not {"127.0.0.1", "::1"} & offered.keys()


def test_linux_opens_four_channels_beside_a_link_local_address(network):
    network.guest.run("ip address add fe80::110/64 dev port nodad")
    network.serve_on_port()
    network.server.configure("interfaces = port eth0\nbind interfaces only = yes")
    with network.server.mount("rdma,multichannel,max_channels=4", ADDRESS):
        network.guest.run("""
            for try in {1..30}; do
                ! grep -q 'Allocated channels: 4' /proc/fs/cifs/DebugData || break
                sleep 0.5
            done
        """)
        status = network.server.status()
    ends = {each["id"]: each["local"] for each in status["connections"]}
    channels = [ends[each] for each in status["sessions"][-1]["channels"]]
    assert channels == [{"address": ADDRESS, "port": 445, "transport": "rdma"}] * 4


def stack(kind, name, lower):
    if kind == "vlan":
        return f"ip link add link {lower} name {name} group {GROUP} up type vlan id 7"
    mode = "mode active-backup" if kind == "bond" else ""
    return f"""
        ip link add {name} group {GROUP} up type {kind} {mode}
        ip link set {lower} down
        ip link set {lower} master {name}
        ip link set {lower} up
    """


@pytest.mark.parametrize(
    ("layers", "device_on", "carries"),
    [
        (["vlan"], "port", True),
        (["bridge"], "top", True),
        (["bond"], "top", True),
        # Soft-RoCE takes no packets from a peer through these.
        (["bond"], "port", False),
        (["bond", "vlan", "bridge"], "port", False),
    ],
    ids=["vlan", "bridge", "bond", "port-of-bond", "bridge-on-vlan-on-bond"],
)
def test_stacked_links(network, layers, device_on, carries):
    names = ["port", *(f"layer{depth}" for depth in range(1, len(layers))), "top"]
    for kind, name, lower in zip(layers, names[1:], names[:-1], strict=True):
        network.guest.run(stack(kind, name, lower))
    network.guest.run(f"""
        rdma link add device type rxe netdev {device_on}
        ip address add {ADDRESS}/24 dev top
    """)
    network.await_entry(ADDRESS, reason="ready", device="device", has_connected=False)
    assert network.offered()[ADDRESS].rdma
    if carries:
        tagged = "ip -n peer link add link far name tagged up type vlan id 7"
        network.guest.run(f"""
            {tagged if "vlan" in layers else ""}
            ip -n peer address add {PEER_ADDRESS}/24 dev {"tagged" if "vlan" in layers else "far"}
            nsenter --net=/run/netns/peer rdma link add client type rxe netdev far
        """)
        network.assert_serves(ADDRESS, from_peer=True)
        assert network.entry(ADDRESS)["has_connected"]


@pytest.mark.parametrize(("driver", "port"), [("rxe", 445), ("siw", 5445)])
def test_devices_links_and_addresses_come_and_go(network, driver, port):
    assert network.serve_on_port(driver)["listen_port"] == port
    for change, expected in [
        ("ip -n peer link set far down", {"reason": "link-down", "listed": False}),
        # Soft-RoCE does not always recover from a loss of carrier.
        (
            "ip -n peer link set far up",
            {"reason": "ready"} if driver == "siw" else {"listed": True},
        ),
        ("rdma link delete device", {"reason": "no-device", "listed": True, "rdma": False}),
        (f"rdma link add device type {driver} netdev port", {"reason": "ready"}),
        (f"ip address delete {ADDRESS}/24 dev port", {"reason": None}),
        (f"ip address add {ADDRESS}/24 dev port", {"reason": "ready"}),
        ("ip link set port name renamed", {"reason": "ready", "interface": "renamed"}),
        ("rdma dev set device name other", {"reason": "ready", "device": "other"}),
    ]:
        network.guest.run(change)
        network.await_entry(ADDRESS, **expected)
    network.assert_serves(ADDRESS)
    network.guest.run(f"ip address delete {ADDRESS}/24 dev renamed")
    network.await_reason(ADDRESS, None)
    assert (ADDRESS, port) not in network.listeners()


def test_an_address_is_offered_once_it_is_confirmed(network):
    network.serve_on_port("siw")
    network.guest.run(f"""
        ip -n peer address add fd00:110::2/64 dev far nodad
        ip address add fd00:110::2/64 dev port
        ip address add {ADDRESS6}/64 dev port
    """)
    network.await_entry(ADDRESS6, reason="ready", listen_port=5445)
    network.await_entry("fd00:110::2", reason="tentative", listed=False)


def test_the_log_has_one_line_for_each_change(network):
    network.guest.run("rdma link add device type rxe netdev port")
    network.guest.run(f"ip address add {ADDRESS}/24 dev port")
    network.await_reason(ADDRESS, "ready")
    network.guest.run(f"ip link set port mtu 1400; ip address add {SECOND_ADDRESS}/16 dev port")
    network.await_reason(SECOND_ADDRESS, "ready")
    network.guest.run(f"ip address delete {ADDRESS}/24 dev port")
    network.await_reason(ADDRESS, None)
    assert [line for line in network.log() if line.startswith(ADDRESS)] == [
        f"{ADDRESS} on port: offers RDMA through device port 1",
        f"{ADDRESS} on port: gone",
    ]
    assert network.log().count("device port 1: ready") == 1


def test_rss_and_speed_come_from_the_bottom_of_the_stack(network):
    network.guest.run(f"""
        ip link add wide group {GROUP} numrxqueues 4 numtxqueues 4 up type veth peer wide-far
        ip link set wide-far up
        {stack("vlan", "top", "wide")}
        rdma link add wide type rxe netdev wide
        ip address add {SECOND_ADDRESS}/24 dev top
        {stack("bond", "narrow", "port")}
        ip address add {ADDRESS}/24 dev narrow
    """)
    network.await_reason(SECOND_ADDRESS, "ready")
    network.await_reason(ADDRESS, "no-device")
    offered = network.offered()
    facts = [(offered[a].rdma, offered[a].rss, offered[a].speed) for a in (SECOND_ADDRESS, ADDRESS)]
    assert facts == [(True, True, 10**10), (False, False, 10**10)]


def test_overrides(network):
    network.server.configure("interfaces = eth0;rdma=yes;rss=yes;speed=25G roce0;rdma=no")
    offered = network.offered()
    forced = offered[network.server.address]
    assert (forced.rdma, forced.rss, forced.speed) == (True, True, 25 * 10**9)
    assert network.entry(network.server.address)["reason"] == "forced-on"
    assert network.entry(ROCE_ADDRESS)["reason"] == "forced-off"
    assert not offered[ROCE_ADDRESS].rdma and offered[IWARP_ADDRESS].rdma
    network.assert_refuses(ROCE_ADDRESS)
    network.assert_serves(ROCE_ADDRESS, options="")


def test_only_served_interfaces_take_connections(network):
    network.server.configure("interfaces = eth0 iwarp0\nbind interfaces only = yes")
    assert network.entry(ROCE_ADDRESS)["reason"] == "not-served"
    assert ROCE_ADDRESS not in network.offered()
    network.assert_refuses(ROCE_ADDRESS)
    network.assert_refuses(ROCE_ADDRESS, options="")
    network.assert_serves(IWARP_ADDRESS)


def test_smb_direct_is_switched_off_and_on_by_reload(network):
    network.server.configure("smb direct = no")
    assert network.listeners() == set()
    assert network.entry(ROCE_ADDRESS)["reason"] == "disabled"
    assert not any(entry.rdma for entry in network.offered().values())
    network.server.configure()
    assert network.listeners() >= {("0.0.0.0", 445), ("::", 445), (IWARP_ADDRESS, 5445)}
