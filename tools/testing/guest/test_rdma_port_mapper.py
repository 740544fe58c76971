# SPDX-License-Identifier: GPL-2.0
"""An iWARP adapter serves port 5445 whenever rdma-core's port mapper starts or stops."""

from contextlib import contextmanager

from adapter_profiles import PROFILES
from winclient.direct import IWARP_PORT
from windows_site import round_trip

PROFILE = next(it for it in PROFILES if it.protocol == "iwarp" and it.port_mapper)


@contextmanager
def port_mapper(guest):
    process = guest.run("""
        socat -u UNIX-RECVFROM:/tmp/iwpmd-ready OPEN:/dev/null &
        notified=$!
        until [ -S /tmp/iwpmd-ready ]; do sleep 0.1; done
        NOTIFY_SOCKET=/tmp/iwpmd-ready iwpmd --systemd &>/dev/null &
        echo $!
        wait $notified
    """).strip()
    try:
        yield
    finally:
        guest.run(f"""
            kill {process}
            while ps -o stat= {process} | grep -qv Z; do sleep 0.1; done
        """)


def served_ports(site, device):
    """Moves data through each port on which the adapter listens, as a client without a mapper."""
    entries = site.report("rdma")["addresses"]
    (entry,) = (it for it in entries if it["address"] == device.address)
    assert (entry["reason"], entry["listen_port"]) == ("ready", IWARP_PORT)
    sockets = site.guest.run(f"ss -Hltn src {device.address}").splitlines()
    ports = {int(line.split()[3].rpartition(":")[2]) for line in sockets}
    for port in ports | {IWARP_PORT}:
        with site.placement(device._replace(port=port)) as placement:
            round_trip(placement.file, 9000)
    return ports


def test_the_well_known_port_serves_beside_the_mapped_one(dma_site):
    guest = dma_site.guest
    with port_mapper(guest), dma_site.adapter(PROFILE) as device:
        (mapped,) = served_ports(dma_site, device) - {IWARP_PORT}
        assert "iwpmd" in guest.run(f"ss -Htnp --bound-inactive sport = {mapped}")


def test_the_port_mapper_may_start_stop_and_restart_at_any_time(dma_site):
    guest = dma_site.guest
    with dma_site.adapter(PROFILE) as device:
        address = f"{device.address}/24 dev {device.interface}"
        with port_mapper(guest):
            assert served_ports(dma_site, device) == {IWARP_PORT}
            guest.run(f"ip address delete {address}")
            dma_site.await_reason(device, None)
            guest.run(f"ip address add {address}")
            dma_site.await_reason(device, "ready")
        ports = served_ports(dma_site, device)
        assert len(ports) == 2
        with port_mapper(guest):
            assert served_ports(dma_site, device) == ports
