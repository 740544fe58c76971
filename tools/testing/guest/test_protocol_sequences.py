# SPDX-License-Identifier: GPL-2.0
"""Seeded sequences of valid and damaged requests. RSMBD_LAB_SEEDS=FIRST:LAST runs others."""

import os

import pytest

from winclient import Command, Status, Tcp
from winclient.driver import Driver
from windows_site import ROCE, USER

FIRST, LAST = map(int, os.environ.get("RSMBD_LAB_SEEDS", "1:1").split(":"))
STEPS = 1200


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
@pytest.mark.parametrize("transport", ["tcp", "rdma"])
def test_the_server_answers_or_disconnects(site, bystander, transport, seed):
    def connect():
        return Tcp(site.guest.address) if transport == "tcp" else site.direct(ROCE).negotiate()

    site.guest.run("find /srv/small -mindepth 1 -delete")
    driver = Driver(2 * seed + (transport == "rdma"), connect, USER, "small")
    driver.run(STEPS)
    succeeded = {command for command, status in driver.outcomes if status == Status.SUCCESS}
    assert succeeded >= {Command.CREATE, Command.WRITE, Command.QUERY_INFO, Command.SET_INFO}
    assert driver.outcomes[Command.CREATE, Status.INVALID_PARAMETER]
