# SPDX-License-Identifier: GPL-2.0
"""The server keeps within what a peer has agreed to, and what the machine can spare."""

import os
import struct
from contextlib import ExitStack, closing

import pytest

from adapter_profiles import PROFILES
from labkit.machine import Dma
from winclient import Disconnected, Parameters, Protection
from winclient.constants import KIB, MIB
from windows_site import ROCE, wait_until

RECEIVE_BUFFERS, POOL_SHARE = 72, 24 * MIB


def test_connections_leave_most_bounce_buffers_to_the_disks(dma_site):
    def connect():
        link = stack.enter_context(closing(dma_site.direct(ROCE, Parameters(send_size=8 * KIB))))
        return link.negotiate()

    fitting = POOL_SHARE // (RECEIVE_BUFFERS * 8 * KIB)
    with dma_site.placement(ROCE, Protection.PLAIN) as placement, ExitStack() as stack:
        for _ in range(fitting):
            connect()
        if dma_site.guest.dma == Dma.BOUNCE:
            with pytest.raises(Disconnected):
                connect()
        else:
            connect()
        data = os.urandom(MIB)
        assert placement.write(data) == MIB
        assert placement.read(MIB) == data
    wait_until(lambda: not dma_site.report("status")["connections"])


def test_reads_stay_within_a_depth_that_the_adapter_does_not_keep(dma_site):
    profile = next(it for it in PROFILES if not it.keeps_read_depth and it.protocol == "iwarp")
    peer = Parameters(incoming_reads=2, private_data=struct.pack(">II", 2, 2))
    with (
        dma_site.adapter(profile) as device,
        dma_site.placement(device, Protection.PLAIN, parameters=peer) as placement,
    ):
        data = os.urandom(512 * KIB)
        assert placement.write(data, lengths=[16 * KIB] * 32) == len(data)
        assert placement.file.via(placement.tcp).read(len(data)) == data
