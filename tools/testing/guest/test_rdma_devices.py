# SPDX-License-Identifier: GPL-2.0
"""Devices that cannot serve, cannot listen or leave, beside ones that work."""

import pytest

from harness import IWARP_ADDRESS, ROCE_ADDRESS
from rdma_network import ADDRESS, GROUP


def add_flawed(network, names):
    """See tools/testing/flawed_rdma. Returns the address of each device."""
    addresses = {name: f"198.18.{111 + number}.1" for number, name in enumerate(names)}
    for name, address in addresses.items():
        network.guest.run(f"""
            ip link add {name} group {GROUP} up type dummy
            ip address add {address}/24 dev {name}
        """)
    network.guest.run("insmod /usr/lib/flawed_rdma.ko")
    return addresses


def test_each_flaw_is_named_and_the_other_devices_serve(network):
    flaws = {
        "nocm": "no-connection-manager",
        "nofastreg": "no-fast-registration",
        "nolength": "no-registration-length",
    }
    addresses = add_flawed(network, flaws)
    for name, reason in flaws.items():
        network.await_entry(addresses[name], reason=reason, device=name, rdma=False, listed=True)
    ports = {port["device"]: port for port in network.report()["ports"]}
    assert {name: ports[name]["reason"] for name in flaws} == flaws
    assert "other RDMA headers" in ports["nolength"]["explanation"]
    assert any("nolength port 1: max_fast_reg_page_list_len" in line for line in network.log())
    assert not {address for address, _ in network.listeners()} & set(addresses.values())
    network.assert_serves(ROCE_ADDRESS)


def test_a_device_that_fails_the_wildcard_listen_does_not_stop_the_others(network):
    network.guest.run("rsmbctl stop")
    address = add_flawed(network, ["halfcm"])["halfcm"]
    network.server.configure()
    assert network.entry(address)["reason"] == "no-connection-manager"
    listeners = network.listeners()
    assert (ROCE_ADDRESS, 445) in listeners and ("0.0.0.0", 445) not in listeners
    network.assert_serves(ROCE_ADDRESS)
    network.guest.run("rmmod flawed_rdma")
    network.await_reason(address, "no-device")
    listeners = network.listeners()
    assert (ROCE_ADDRESS, 445) not in listeners and ("0.0.0.0", 445) in listeners
    network.assert_serves(ROCE_ADDRESS)


def test_a_port_that_another_program_holds_is_reported_and_taken_later(network):
    network.guest.run(f"ip address add {ADDRESS}/24 dev port")
    holder = network.guest.run(f"""
        socat TCP-LISTEN:5445,bind={ADDRESS} - </dev/null &>/dev/null &
        echo $!
        until ss -Hltn | grep -q {ADDRESS}:5445; do sleep 0.1; done
        rdma link add device type siw netdev port
    """)
    try:
        entry = network.await_entry(ADDRESS, reason="listen-failed", rdma=False)
    finally:
        network.guest.run(f"kill {holder}")
    assert "Address already in use" in entry["explanation"]
    assert network.entry(IWARP_ADDRESS)["rdma"]
    network.await_reason(ADDRESS, "ready")


def test_an_adapter_and_the_hosts_programs_do_not_take_each_others_port(network):
    """The adapter does not use the host's TCP, which therefore sees no conflict."""
    holder = network.guest.run("""
        socat TCP-LISTEN:5445,bind=198.18.111.1,ip-freebind,reuseaddr - </dev/null &>/dev/null &
        echo $!
        until ss -Hltn | grep -q 198.18.111.1:5445; do sleep 0.1; done
    """)
    try:
        address = add_flawed(network, ["offload"])["offload"]
        entry = network.await_entry(address, reason="listen-failed", rdma=False)
    finally:
        network.guest.run(f"kill {holder}")
    assert "Address already in use" in entry["explanation"]
    network.await_entry(address, reason="ready", listen_port=5445)
    late = network.guest.attempt(f"timeout 20 socat TCP-LISTEN:5445,bind={address},reuseaddr -")
    assert "Address already in use" in late.output


def test_a_listener_that_stays_on_a_mapped_port_is_not_offered(network):
    address = add_flawed(network, ["remapped"])["remapped"]
    entry = network.await_entry(address, reason="port-mapped", listen_port=40000, rdma=False)
    assert "iwpmd" in entry["remedy"]
    assert not network.offered()[address].rdma
    assert {port for at, port in network.listeners() if at == address} == {40000}
    moved = "no RDMA: the iWARP port mapper has moved the listener to port 40000"
    assert network.log().count(f"{address} on remapped: {moved}") == 1


def test_a_device_is_not_offered_from_a_fatal_error_until_its_reset(network):
    address = add_flawed(network, ["offload"])["offload"]
    network.await_reason(address, "ready")
    network.guest.run("echo offload >/sys/module/flawed_rdma/parameters/fatal")
    network.await_entry(address, reason="device-failed", rdma=False)
    assert not network.port("offload")["usable"]
    assert not network.offered()[address].rdma
    network.guest.run("rmmod flawed_rdma; insmod /usr/lib/flawed_rdma.ko")
    network.await_reason(address, "ready")


def test_an_active_port_that_the_connection_manager_does_not_find_is_explained(network):
    addresses = add_flawed(network, ["nolisten", "nogid"])
    network.await_entry(addresses["nolisten"], reason="not-managed", device="nolisten", rdma=False)
    network.await_entry(addresses["nogid"], reason="no-gid", device="nogid", rdma=False)
    assert network.port("nolisten")["reason"] == "not-managed"
    network.assert_serves(ROCE_ADDRESS)


def test_soft_roce_is_not_offered_once_it_takes_no_more_requests(network):
    network.serve_on_port()
    network.guest.run("ip link set port down; ip link set port up")
    queue_pairs = network.guest.run("rdma resource show qp link device")
    if "type GSI state ERR" not in queue_pairs:
        pytest.skip("this kernel's soft-RoCE recovers by itself")
    network.await_entry(ADDRESS, reason="connection-manager-failed", rdma=False)
    network.guest.run("rdma link delete device; rdma link add device type rxe netdev port")
    network.await_reason(ADDRESS, "ready")
    network.assert_serves(ADDRESS)


def test_a_listener_follows_its_address_to_another_interface_of_the_port(network):
    network.guest.run("rsmbctl stop")
    add_flawed(network, ["halfcm"])
    network.guest.run(f"ip link add link port name tagged group {GROUP} up type vlan id 7")
    network.server.configure()
    network.serve_on_port()
    assert (ADDRESS, 445) in network.listeners()
    network.guest.run(f"""
        ip address add {ADDRESS}/24 dev tagged
        ip address delete {ADDRESS}/24 dev port
    """)
    network.await_entry(ADDRESS, reason="ready", interface="tagged")
    network.assert_serves(ADDRESS)


@pytest.mark.parametrize("driver", ["rxe", "siw"])
def test_a_device_leaves_while_file_io_is_stuck(network, driver):
    network.serve_on_port(driver)
    with network.server.mount("rdma,hard,cache=none", ADDRESS) as mount:
        network.guest.run(f"""
            head -c 2M /dev/urandom >/tmp/data
            exec 3>{mount}/data
            fsfreeze --freeze /srv
            trap 'fsfreeze --unfreeze /srv' EXIT
            cat /tmp/data >&3 &
            until ps -eo stat,wchan:40 | grep -q '^D.*percpu_rwsem'; do sleep 0.1; done
            timeout --signal=KILL 60 rdma link delete device
            rdma link add device type {driver} netdev port
            trap - EXIT
            fsfreeze --unfreeze /srv
            wait $!
            cmp /tmp/data /srv/share/data
        """)


def test_a_leaving_device_outlives_the_gid_of_a_connection(network):
    """See tools/testing/flawed_rdma/late_gid.c. The kernel's log has the verdict."""
    network.serve_on_port("siw")
    with network.server.mount("rdma", ADDRESS):
        stalls = network.guest.run("""
            rmmod late_gid
            insmod /usr/lib/late_gid.ko stall=1
            trap 'rmmod late_gid; insmod /usr/lib/late_gid.ko' EXIT
            rdma link delete device
            sleep 2
            cat /sys/module/late_gid/parameters/stalls
        """)
        # Unmounting waits for a reconnection.
        network.guest.run("rdma link add device type siw netdev port")
    assert int(stalls) >= 2


def test_a_device_that_leaves_slowly_is_no_longer_offered(network):
    """The server hears of it first, while the connection manager still names the device."""
    network.guest.run("rsmbctl stop; rsmbctl serve --detach")
    network.serve_on_port("rxe")
    network.guest.run("""
        echo 1 >/sys/module/late_gid/parameters/dawdle
        trap 'echo 0 >/sys/module/late_gid/parameters/dawdle' EXIT
        rdma link delete device
    """)
    network.await_entry(ADDRESS, reason="no-device", rdma=False)
