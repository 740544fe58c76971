# SPDX-License-Identifier: GPL-2.0
"""The RDMA devices of a guest: where the server's are, and from where its clients reach them."""

from collections.abc import Mapping
from ipaddress import ip_address

from labkit.machine import Dma, kernel_checks_itself
from labkit.network import Guest

CONTROLS = "/sys/kernel/debug/emulated_adapter"
CLIENTS_NAMESPACE = "/run/netns/clients"
ENTER_CLIENTS = f"nsenter --net={CLIENTS_NAMESPACE}"

LOAD_ADAPTERS = """
    cd /usr/lib/emulated_adapter
    modprobe -a veth $(modinfo -F depends *.ko | tr , '\\n' | grep -vx emulated_adapter)
    for module in emulated_adapter rdma_rxe siw; do insmod $module.ko; done
    ip netns add clients
    ip -n clients link set lo up
    # DMA_API_DEBUG would report only its first finding.
    [ ! -e /sys/kernel/debug/dma-api ] || echo 1 >/sys/kernel/debug/dma-api/all_errors
"""
SHOW_DOMAINS = """
    for function in $(grep -lx 0x0005 /sys/bus/pci/devices/*/device); do
        cat ${function%/*}/iommu_group/type
    done
"""


def assign(address: str, interface: str) -> str:
    """A line for `ip -batch`."""
    if ip_address(address).version == 4:
        return f"address add {address}/24 dev {interface}\n"
    return f"address add {address}/64 dev {interface} nodad\n"


def add_link(name: str, interface: str) -> str:
    """The command that adds a device. Its name starts with that of its driver."""
    return f"rdma link add {name} type {name[:3]} netdev {interface}"


class Fabric:
    """The kernel's own rxe and siw, which do no DMA. Server and clients share each device."""

    # Where clients start their RDMA connections, unless that is beside the server.
    clients_namespace = ""
    load_drivers = "modprobe -a rdma_rxe siw"

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        guest.run(self.load_drivers)

    def add_device(self, name: str, interface: str, *addresses: str, veth: bool = False) -> None:
        """Makes an interface with an RDMA device. Only a veth has a link speed."""
        link = f"link add {interface} mtu 9000 up type dummy\n"
        if veth:
            link = f"link add {interface} up type veth peer far-{name}\nlink set far-{name} up\n"
        batch = link + "".join(assign(address, interface) for address in addresses)
        self.guest.run(f"ip -batch - <<<'{batch}'; {add_link(name, interface)}")

    def enter_clients(self, address: str) -> str:
        """What to put before a command that connects to this address."""
        return ""

    def assert_in_force(self, name: str) -> None:
        """Checks the guest's DMA mode by a RoCE device, whose connection manager keeps mappings."""
        assert self.guest.dma is None


class RealDmaFabric(Fabric):
    """The server's devices do real DMA; see tools/testing/emulated_adapter.

    Each is on a veth. The other end has the next address and a plain device, in the clients'
    network namespace, so the clients' memory is not bounced and they meet no adapter's limits.
    """

    clients_namespace = CLIENTS_NAMESPACE
    load_drivers = LOAD_ADAPTERS

    def __init__(self, guest: Guest) -> None:
        super().__init__(guest)
        self._adapters: list[str] = []
        self._addresses: set[str] = set()

    def controls(self, name: str) -> str:
        """The directory that steers the device of this name."""
        if name not in self._adapters:
            self._adapters.append(name)
        return f"{CONTROLS}/{self._adapters.index(name)}"

    def emulate(self, name: str, settings: Mapping[str, int] | None = None) -> str:
        """The commands that make an adapter of every device that is added under this name."""
        controls = self.controls(name)
        lines = [f"echo {name} >{controls}/name\n"]
        for setting, value in (settings or {}).items():
            lines.append(f"echo {value:d} >{controls}/profile/{setting}\n")
        return "".join(lines)

    def add_interface(self, name: str, interface: str, *addresses: str) -> None:
        """Makes the veth and the clients' device, for a server's device of this name."""
        far = f"far-{name}"
        here = f"link add {interface} mtu 9000 up type veth peer {far} mtu 9000 netns clients\n"
        here += "".join(assign(address, interface) for address in addresses)
        there = f"link set {far} up\n"
        there += "".join(assign(str(ip_address(address) + 1), far) for address in addresses)
        self.guest.run(f"""
            ip -batch - <<<'{here}'
            {ENTER_CLIENTS} ip -batch - <<<'{there}'
            {ENTER_CLIENTS} {add_link(f"{name}-client", far)}
        """)
        self._addresses.update(addresses)

    def add_device(self, name: str, interface: str, *addresses: str, veth: bool = True) -> None:
        self.add_interface(name, interface, *addresses)
        self.guest.run(self.emulate(name) + add_link(name, interface))

    def enter_clients(self, address: str) -> str:
        return ENTER_CLIENTS if address in self._addresses else ""

    def mappings(self, name: str) -> int:
        return int(self.guest.run(f"cat {self.controls(name)}/mappings"))

    def assert_in_force(self, name: str) -> None:
        mappings = self.mappings(name)
        assert mappings, f"{name} does no DMA"
        if self.guest.dma is Dma.BOUNCE:
            used = int(self.guest.run("cat /sys/kernel/debug/swiotlb/io_tlb_used"))
            assert used >= mappings, f"{mappings} mappings use {used} bounce slots"
        else:
            # A domain that unmaps lazily is DMA-FQ.
            assert set(self.guest.run(SHOW_DOMAINS).split()) == {"DMA"}
        if kernel_checks_itself():
            assert self.guest.run("cat /sys/kernel/debug/dma-api/disabled") == "N\n"
