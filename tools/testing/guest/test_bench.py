# SPDX-License-Identifier: GPL-2.0
"""The benchmark for real machines, with the guest as both of them."""


def test_it_measures_storage_link_and_smb_and_leaves_nothing(server):
    with server.mount() as mount:
        output = server.guest.run(f"""
            cd /src/tools/testing
            python3 -m bench.pair 'sh -c' {server.address} /srv/share {mount} --scale 1
        """)
    stages = [line.split()[0] for line in output.splitlines()]
    assert stages == ["storage"] * 4 + ["link"] + ["SMB"] * 4
    assert server.guest.run("ls /srv/share") == ""
