# SPDX-License-Identifier: GPL-2.0
"""What `rsmbctl rdma` says of refusals, of adapters and of a lossy path."""

from harness import PASSWORD, ROCE_ADDRESS, USER
from rdma_network import ADDRESS
from windows_site import wait_until


def test_a_refusal_is_recorded(network):
    network.server.configure("interfaces = roce0;rdma=no")
    before = network.server.counters()["rdma_failures"]
    network.assert_refuses(ROCE_ADDRESS)
    records = [it for it in network.report()["failures"] if it["number"] > before]
    assert ("rxe0", "address not served by RDMA") in [(it["device"], it["cause"]) for it in records]


def test_a_ports_failures_outlast_a_reset_of_its_device(network):
    network.serve_on_port()
    before = network.port("device")["failures"]
    network.guest.attempt(f"timeout 30 rping -c -a {ADDRESS} -p 445 -C 1")
    wait_until(lambda: network.port("device")["failures"] > before)
    network.guest.run("rdma link delete device")
    network.await_reason(ADDRESS, "no-device")
    network.guest.run("rdma link add device type rxe netdev port")
    network.await_reason(ADDRESS, "ready")
    assert network.port("device")["failures"] == before + 1


def test_adapters_are_described(network):
    network.guest.run("ip link set port mtu 4200")
    network.serve_on_port()
    ports = {port["device"]: port["adapter"] for port in network.report()["ports"]}
    expected = {"driver": "rxe", "interface": "port", "mtu": 4200, "gid_types": ["RoCE v2"]}
    assert ports["device"].items() >= {**expected, "counts_losses": True}.items()
    assert ports["device"]["rate"].startswith("10 Gb/sec")
    expected = {"driver": "siw", "interface": "iwarp0", "mtu": 9000, "counts_losses": False}
    assert ports["siw0"].items() >= expected.items()
    assert "siw0/1 may lose packets without counting them" in network.guest.run("rsmbctl rdma")


def test_lost_packets_show_in_plain_words(network):
    network.serve_on_port()
    network.add_peer_device()
    options = f"user={USER},password={PASSWORD},ip={ADDRESS},nosharesock,cache=none,rdma"
    # Of 1000 packets, some are lost for certain.
    network.guest.run(f"""
        head -c 1M /dev/urandom >/srv/share/data
        mkdir -p /mnt/smb
        nsenter --net=/run/netns/peer mount -t cifs //server/share /mnt/smb -o {options}
        tc qdisc add dev port root netem loss 2% limit 10000
        cat /mnt/smb/data >/tmp/data
        tc qdisc delete dev port root
        umount /mnt/smb
        cmp /tmp/data /srv/share/data
    """)
    symptoms = {it["counter"]: it for it in network.port("device")["adapter"]["symptoms"]}
    resent = symptoms["completer_retry_err"]
    counter = "/sys/class/infiniband/device/ports/1/hw_counters/completer_retry_err"
    assert 0 < resent["value"] <= int(network.guest.run(f"cat {counter}"))
    assert resent["sign"] == symptoms["rcvd_seq_err"]["sign"] == "loss"
    text = network.guest.run("rsmbctl rdma")
    assert "times that packets were sent again" in text
    assert "Lost packets slow RDMA" in text
