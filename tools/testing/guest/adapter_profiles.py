# SPDX-License-Identifier: GPL-2.0
"""What the drivers of RDMA adapters report and demand, for the emulated adapter to imitate.

There is one profile for each driver and protocol. Where generations differ, it has the lowest
limits. A figure without a comment is from the driver's source in Linux 7.3.8. The others depend on
firmware, and are marked:

- published: from an adapter's published `ibv_devinfo` output;
- bound: the most that the driver takes from the firmware;
- assumed: neither was found.

The number of completion vectors depends on the machine, so each profile picks one that the driver
allows. Documentation/adapters.rst describes the drivers.
"""

from dataclasses import dataclass, replace
from typing import Literal

# What the DMA layer allows a device whose driver sets no limit.
DEFAULT_SEGMENT_SIZE = 64 << 10
UNLIMITED_SEGMENT_SIZE = (1 << 32) - 1


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The limits and the behaviour of one driver. Limits have the kernel's names."""

    name: str
    protocol: Literal["roce", "iwarp"]

    max_send_sge: int
    max_recv_sge: int
    max_sge_rd: int
    # Above so many segments, an RDMA Read is faster through a region. 0 gives no such hint.
    max_sgl_rd: int = 0
    max_fast_reg_page_list_len: int
    max_qp_rd_atom: int
    max_qp_init_rd_atom: int
    max_qp_wr: int
    max_cqe: int
    num_comp_vectors: int = 4
    max_inline_data: int
    max_segment_size: int = UNLIMITED_SEGMENT_SIZE
    # 0 keeps the page sizes of the software device.
    page_size_cap: int = 0
    # A region may have gaps between its pieces.
    sg_gaps_reg: bool = False
    # The iWARP port mapper may move a listener to another port.
    port_mapper: bool = False

    # The adapter holds back RDMA Reads beyond the depth that the connection was accepted with.
    keeps_read_depth: bool = True
    # The driver passes on the read depths of a connection request.
    states_read_depths: bool = True
    # The connection manager's events pass through a work queue, so a completion can overtake them.
    receive_before_established: bool = True

    # Whether a reset of the adapter completes the outstanding requests.
    flushes_after_reset: bool = True
    post_after_reset: Literal["flush", "refuse"] = "flush"
    # Whether a queue pair can still be moved to the error state.
    modifies_after_reset: bool = True
    # Who gets a fatal event before the device is removed: its own handlers, or each queue pair's.
    event_on_reset: Literal["device", "qp", "both", "none"] = "device"


# ConnectX-3.
MLX4 = Profile(
    name="mlx4",
    protocol="roce",
    max_send_sge=32,  # published
    max_recv_sge=32,  # published
    max_sge_rd=30,
    max_fast_reg_page_list_len=511,
    max_qp_rd_atom=16,  # published
    max_qp_init_rd_atom=128,  # published
    max_qp_wr=16351,  # published
    max_cqe=4194303,  # published
    max_inline_data=0,
    max_segment_size=1 << 30,
    post_after_reset="refuse",
    modifies_after_reset=False,
)

# ConnectX-4 and later.
MLX5 = Profile(
    name="mlx5",
    protocol="roce",
    max_send_sge=30,  # published
    max_recv_sge=32,  # published
    max_sge_rd=30,
    max_sgl_rd=3,  # assumed
    max_fast_reg_page_list_len=65536,  # assumed
    max_qp_rd_atom=16,  # published
    max_qp_init_rd_atom=16,  # published
    max_qp_wr=8192,  # published as 32768 blocks, of which the driver counts four to a request
    max_cqe=4194303,  # published
    max_inline_data=376,  # assumed: what a request of 512 bytes holds
    max_segment_size=2 << 30,
    sg_gaps_reg=True,
    post_after_reset="refuse",
)

# NetXtreme-E, with the segments of the generations before the BCM576xx and the queues of that one.
BNXT_RE = Profile(
    name="bnxt_re",
    protocol="roce",
    max_send_sge=6,
    max_recv_sge=6,
    max_sge_rd=6,
    max_fast_reg_page_list_len=512,
    max_qp_rd_atom=126,  # published
    max_qp_init_rd_atom=126,  # published
    max_qp_wr=4351,
    max_cqe=1048575,  # bound
    num_comp_vectors=1,
    max_inline_data=96,
    flushes_after_reset=False,
    modifies_after_reset=False,
    event_on_reset="qp",
)

# AMD Pensando.
IONIC = Profile(
    name="ionic",
    protocol="roce",
    max_send_sge=8,  # bound
    max_recv_sge=8,  # bound
    max_sge_rd=8,  # bound
    max_fast_reg_page_list_len=256,  # assumed
    max_qp_rd_atom=16,
    max_qp_init_rd_atom=16,
    max_qp_wr=65535,
    max_cqe=65435,
    num_comp_vectors=2,
    max_inline_data=224,  # assumed: what a request of 256 bytes holds
    max_segment_size=DEFAULT_SEGMENT_SIZE,
    modifies_after_reset=False,
)

# Intel E810.
IRDMA_ROCE = Profile(
    name="irdma-roce",
    protocol="roce",
    max_send_sge=13,
    max_recv_sge=13,
    max_sge_rd=13,
    max_fast_reg_page_list_len=262144,
    max_qp_rd_atom=127,
    max_qp_init_rd_atom=255,
    max_qp_wr=4063,
    max_cqe=1048574,
    max_inline_data=101,
    page_size_cap=0x40201000,
    event_on_reset="none",
)

# Intel X722.
IRDMA_IWARP = Profile(
    name="irdma-iwarp",
    protocol="iwarp",
    max_send_sge=3,
    max_recv_sge=3,
    max_sge_rd=1,
    max_fast_reg_page_list_len=262144,
    max_qp_rd_atom=63,
    max_qp_init_rd_atom=127,
    max_qp_wr=895,
    max_cqe=1048574,
    max_inline_data=48,
    page_size_cap=0x201000,
    port_mapper=True,
    keeps_read_depth=False,
    states_read_depths=False,
    event_on_reset="none",
)

# Chelsio, with the short registration list of the T4.
CXGB4 = Profile(
    name="cxgb4",
    protocol="iwarp",
    max_send_sge=17,
    max_recv_sge=4,
    max_sge_rd=1,
    max_fast_reg_page_list_len=32,
    max_qp_rd_atom=8,  # assumed: the driver's figure for firmware that gives none
    max_qp_init_rd_atom=8,  # assumed, likewise
    max_qp_wr=8189,
    max_cqe=65518,
    max_inline_data=280,
    page_size_cap=0xFFFF000,
    port_mapper=True,
)

# Marvell FastLinQ.
QEDR_ROCE = Profile(
    name="qedr-roce",
    protocol="roce",
    max_send_sge=4,
    max_recv_sge=4,
    max_sge_rd=4,
    max_fast_reg_page_list_len=16383,  # published as 131070 regions, of which it is an eighth
    max_qp_rd_atom=32,
    max_qp_init_rd_atom=32,
    max_qp_wr=32767,
    max_cqe=8388480,
    max_inline_data=256,
    page_size_cap=0xFFFFF000,
    flushes_after_reset=False,
    event_on_reset="none",
)

QEDR_IWARP = replace(
    QEDR_ROCE, name="qedr-iwarp", protocol="iwarp", max_inline_data=128, port_mapper=True
)

PROFILES = [MLX4, MLX5, BNXT_RE, IONIC, IRDMA_ROCE, IRDMA_IWARP, CXGB4, QEDR_ROCE, QEDR_IWARP]
