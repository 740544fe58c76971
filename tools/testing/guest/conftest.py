# SPDX-License-Identifier: GPL-2.0
"""The guest that tests share. A warning, oops or hung task in any guest fails the test."""

import os
from contextlib import closing

import pytest

from control import Samba
from harness import Server
from labkit.machine import Dma, Machine
from labkit.network import Guest
from rdma_network import Network

# What the tests of `network` call the devices that they add.
TEMPORARY_DEVICE = "device"


def pytest_configure(config):
    # Parallel workers give their guests the same addresses, so each needs its own network.
    if hasattr(config, "workerinput"):
        os.unshare(os.CLONE_NEWNET)


def pytest_addoption(parser):
    parser.addoption("--all-rounds", action="store_true", help="repeat the stress tests in full")
    parser.addoption(
        "--dma", type=Dma, choices=list(Dma), help="make the server's RDMA devices do real DMA"
    )


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            terminalreporter.line(f"{name}: {value}")


pytest_plugins = ["scheduling", "users", "windows_site", "adapters", "file_systems"]


@pytest.fixture(scope="session")
def shared_server(request):
    with closing(Guest(dma=request.config.getoption("dma"))) as guest:
        server = Server(guest)
        if guest.dma:
            guest.run(server.fabric.emulate(TEMPORARY_DEVICE))
        yield server
        server.unload()


@pytest.fixture
def server(shared_server):
    """rsmbd on its default configuration: `share` and `readonly` on an empty /srv/share."""
    shared_server.reset()
    return shared_server


@pytest.fixture
def samba(server):
    """Samba in rsmbd's place, with the same shares and accounts."""
    with closing(Samba(server)) as samba:
        samba.configure()
        yield samba


@pytest.fixture(params=["rsmbd", "samba"])
def either(request, server):
    """rsmbd, and then Samba as the control."""
    return request.getfixturevalue("samba") if request.param == "samba" else server


@pytest.fixture
def rounds(request):
    """Counts to `short`, or with --all-rounds to `full`."""
    return lambda short, full: range(full if request.config.getoption("all_rounds") else short)


@pytest.fixture
def guest(server):
    return server.guest


@pytest.fixture
def network(server):
    with closing(Network(server)) as network:
        yield network


@pytest.fixture(autouse=True)
def clean_kernel_logs():
    yield
    reports = [machine.kernel_report() for machine in Machine.running]
    assert not any(reports), "\n".join(filter(None, reports))
