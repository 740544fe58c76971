# SPDX-License-Identifier: GPL-2.0
"""Guests whose server runs on emulated adapters, behind bounce buffers or a strict IOMMU."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal, NamedTuple

import pytest

from adapter_profiles import Profile
from fabric import CONTROLS
from labkit.machine import Dma
from labkit.network import Guest
from winclient.direct import IWARP_PORT, ROCE_PORT
from windows_site import Device, Site

DEVICES = {
    "roce": Device("rxe2", "adapter0", "198.19.4.1", ROCE_PORT),
    "iwarp": Device("siw2", "adapter1", "198.19.5.1", IWARP_PORT),
}
# The fields of a profile that the module takes as they are.
FIGURES = [
    *("max_send_sge", "max_recv_sge", "max_sge_rd", "max_sgl_rd", "max_fast_reg_page_list_len"),
    *("max_qp_rd_atom", "max_qp_init_rd_atom", "max_qp_wr", "max_cqe", "num_comp_vectors"),
    *("max_inline_data", "max_segment_size", "page_size_cap"),
    *("port_mapper", "receive_before_established"),
]
EVENTS_ON_RESET = {
    "none": [],
    "device": ["device-fatal"],
    "qp": ["qp-fatal"],
    "both": ["device-fatal", "qp-fatal"],
}
ALL = (1 << 32) - 1


def settings(profile: Profile) -> dict[str, int]:
    return {name: getattr(profile, name) for name in FIGURES} | {
        "hides_read_depths": not profile.states_read_depths,
        "ignores_read_depth": not profile.keeps_read_depth,
        "refuses_after_reset": profile.post_after_reset == "refuse",
        "silent_after_reset": not profile.flushes_after_reset,
        "unmodifiable_after_reset": not profile.modifies_after_reset,
    }


def reset_events(profile: Profile) -> list[str]:
    return ["reset", *EVENTS_ON_RESET[profile.event_on_reset]]


class Struck(NamedTuple):
    """How many calls an injected fault has failed, and the callers of the first."""

    count: int
    stack: list[str]


class DmaSite(Site):
    """A site where the server does real DMA on every device, and the clients on none."""

    def __init__(self, guest: Guest) -> None:
        super().__init__(guest)
        for device in DEVICES.values():
            self.fabric.add_interface(device.name, device.interface, device.address)

    @contextmanager
    def adapter(self, profile: Profile, **more: int) -> Iterator[Device]:
        """A new device with this profile and `more` settings. Each protocol has one at a time."""
        device = DEVICES[profile.protocol]
        self.guest.run(self.fabric.emulate(device.name, settings(profile) | more) + device.add)
        try:
            self.await_reason(device, "ready")
            yield device
        finally:
            self.remove(device)
        self.await_reason(device, "no-device")

    def remove(self, device: Device) -> None:
        """The kernel warns if a DMA mapping outlives the device."""
        name = device.name
        self.guest.run(f"[ ! -e /sys/class/infiniband/{name} ] || rdma link delete {name}")

    def causing(self, device: Device, *events: str) -> str:
        """The commands for events such as "device-fatal", "qp-fatal" and "cq-error"."""
        path = f"{self.fabric.controls(device.name)}/event"
        return "".join(f"echo {event} >{path}\n" for event in events)

    def cause(self, device: Device, *events: str) -> None:
        self.guest.run(self.causing(device, *events))

    def reset(self, device: Device, profile: Profile) -> None:
        """Fails the adapter as its driver reports a reset. A driver would remove it next."""
        self.cause(device, *reset_events(profile))

    def inject(
        self, kind: Literal["mapping", "allocation", "none"], skip: int = 0, count: int = ALL
    ) -> Struck:
        """Fails `count` calls after the next `skip`. Returns what the fault before this did."""
        path = f"{CONTROLS}/fault"
        struck, *stack = self.guest.run(
            f'echo "$(<{path})"; echo {kind} {skip} {count} >{path}'
        ).splitlines()
        return Struck(int(struck), stack)

    @contextmanager
    def bounce_pool_full(self, room: int = 0) -> Iterator[None]:
        """Another device holds all bounce buffers but `room` bytes."""
        self.guest.run(f"echo {room} >{CONTROLS}/bounce_room")
        try:
            yield
        finally:
            self.guest.run(f"echo -1 >{CONTROLS}/bounce_room")


@pytest.fixture(scope="session", params=list(Dma), ids=str)
def dma_site(request: pytest.FixtureRequest) -> Iterator[DmaSite]:
    with closing(Guest(memory_mib=1024, dma=request.param)) as guest:
        site = DmaSite(guest)
        yield site
        site.server.unload()
