# SPDX-License-Identifier: GPL-2.0
"""The guest test of `make check`: each transport and each kind of command, once."""

import pytest

from winclient import Protection, Status, requests
from winclient.constants import MIB
from windows_site import round_trip


@pytest.mark.parametrize("protection", Protection)
def test_a_windows_client_moves_data_and_meets_a_share_mode(server, protection):
    with server.client(protection) as client:
        tree = client.tree("share")
        with tree.open("file", share=0) as file:
            round_trip(file, MIB)
            assert tree.call(requests.create("file")).status == Status.SHARING_VIOLATION


@pytest.mark.parametrize("transport", ["", "rdma"], ids=["tcp", "rdma"])
def test_linux_copies_renames_lists_and_deletes(server, guest, transport):
    with server.mount(transport) as mount:
        listing = guest.run(f"""
            head -c 2M /dev/urandom >/tmp/original
            mkdir {mount}/folder; cp /tmp/original {mount}/first
            mv {mount}/first {mount}/folder/second
            cmp /tmp/original /srv/share/folder/second
            dd if={mount}/folder/second iflag=direct bs=1M status=none | cmp - /tmp/original
            ls {mount}/folder; rm -r {mount}/folder /tmp/original; ls /srv/share
        """)
    assert listing.split() == ["second"]
