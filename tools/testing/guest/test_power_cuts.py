# SPDX-License-Identifier: GPL-2.0
"""The server's guest is killed at a random moment, and boots again with nothing but its disk.

Four applications in another guest work through that, and through planned restarts: Windows' and
Linux's, over TCP and RDMA.
"""

import random
import time
from contextlib import ExitStack, closing

import pytest

from applications import RDMA, Share, Workload, prepare_client
from harness import CONFIG_PATH, PASSWORD, USER
from labkit.network import Guest
from persistence import SHARES
from winclient import Status

# A server that is starting gives these for a moment, and Windows tries again.
STARTING = (Status.NO_LOGON_SERVERS, Status.BAD_NETWORK_NAME)
FIRST_BOOT = f"""
    modprobe ext4; useradd {USER}
    mkfs.ext4 -q -E nodiscard,lazy_itable_init,lazy_journal_init /dev/vda
    mount -o noinit_itable /dev/vda /srv; mkdir -m 777 /srv/share
    echo {PASSWORD} | rsmbctl user add {USER} --password-stdin
    echo '{SHARES}' >{CONFIG_PATH}
    cp -a /etc/rsmbd /srv; sync
"""


def later_boot(number):
    """Every other time, the disk has another device number, as it has on another machine."""
    return f"""
        modprobe -a ext4 loop; useradd {USER}
        mount -o noinit_itable{",loop" * (number % 2)} /dev/vda /srv; cp -a /srv/rsmbd /etc
    """


@pytest.mark.timeout(4 * 3600)
def test_applications_work_through_restarts_and_power_cuts(rounds, record_property):
    with ExitStack() as stack:
        server, client = (stack.enter_context(closing(Guest(1, 768))) for _ in range(2))
        server.run(f"{FIRST_BOOT}{RDMA}rsmbctl serve --detach")
        prepare_client(client)
        share = Share(server.address, "available", "/srv/share", STARTING)
        workload = stack.enter_context(Workload.of_all_four(share, client))
        workload.await_progress()
        workload.check(server, through="share")
        opens = workload.lasting_opens(server)

        def check():
            workload.await_progress()
            workload.check(server, through="share")
            assert workload.lasting_opens(server) == opens

        for planned_stop in ("rsmbctl stop", "rsmbctl stop; rmmod rsmbd"):
            server.run(f"{planned_stop}; rsmbctl serve --detach")
            check()
        for number in rounds(2, 50):
            time.sleep(random.uniform(0, 2))
            server.cut_power()
            # It spares the wait for their keepalives.
            for application in workload.windows:
                application.client.close()
            server.power_on()
            server.run(f"{later_boot(number)}{RDMA}rsmbctl serve --detach")
            check()
        workload.finish()
        assert not (report := server.kernel_report() or client.kernel_report()), report
        record_property("steps of each application", workload.steps())
        record_property("requests that Windows replayed", workload.replays())
