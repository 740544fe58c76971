# SPDX-License-Identifier: GPL-2.0
"""The tests of one file go on from each other, in order, since installing takes minutes."""

from contextlib import closing

import pytest

from labkit.network import Guest
from system import SLOW, SOFT_ROCE


@pytest.fixture
def client():
    """One of the lab's own guests: the stock kernel's SMB client has no SMB Direct."""
    with closing(Guest(cpus=1)) as guest:
        guest.run(f"modprobe -a rdma_rxe cifs; {SOFT_ROCE}", SLOW)
        yield guest
