# SPDX-License-Identifier: GPL-2.0
"""Samba's client in every dialect, signing algorithm and cipher."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from harness import PASSWORD, USER

DIALECTS = {
    "SMB2_02": "2.0.2",
    "SMB2_10": "2.1",
    "SMB3_00": "3.0",
    "SMB3_02": "3.0.2",
    "SMB3_11": "3.1.1",
}


@contextmanager
def connected(server, *options):
    """An smbclient that has logged on and waits for commands on its input."""
    command = ["smbclient", f"//{server.address}/share", "-U", f"{USER}%{PASSWORD}", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["stdbuf", "-oL", *command], text=True, **pipes) as client:
        client.stdin.write("pwd\n")
        client.stdin.flush()
        seen = ""
        while "Current directory" not in seen:
            line = client.stdout.readline()
            assert line, seen
            seen += line
        yield client


def round_trip(server, tmp_path, *options):
    """Moves a file there and back, and returns the status of its connection and session."""
    data = os.urandom(300_001)
    (tmp_path / "out").write_bytes(data)
    with connected(server, *options) as client:
        status = server.status()
        commands = f"put {tmp_path}/out file\nget file {tmp_path}/back\n"
        output, _ = client.communicate(commands, timeout=120)
    assert "NT_STATUS" not in output
    assert (tmp_path / "back").read_bytes() == data
    return status["connections"][-1], status["sessions"][-1]


@pytest.mark.parametrize("protection", ["off", "sign"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(server, tmp_path, dialect, protection):
    options = ("-m", dialect, f"--client-protection={protection}")
    connection, session = round_trip(server, tmp_path, *options)
    assert connection["dialect"] == DIALECTS[dialect]
    assert session["signed"] == (protection == "sign" or dialect != "SMB3_11")


# Samba has dropped AES-GMAC, so only the Windows-like client tests that.
@pytest.mark.parametrize("algorithm", ["HMAC-SHA256", "AES-128-CMAC"])
def test_signing_algorithms(server, tmp_path, algorithm):
    choice = f"--option=client smb3 signing algorithms = {algorithm}"
    connection, _ = round_trip(server, tmp_path, "--client-protection=sign", choice)
    assert algorithm.split("-")[-1].lower() in connection["signing"].lower()


@pytest.mark.parametrize(
    ("dialect", "cipher"),
    [
        ("SMB3_00", "AES-128-CCM"),
        ("SMB3_02", "AES-128-CCM"),
        *(("SMB3_11", f"AES-{bits}-{mode}") for bits in (128, 256) for mode in ("CCM", "GCM")),
    ],
)
def test_ciphers(server, tmp_path, dialect, cipher):
    choice = f"--option=client smb3 encryption algorithms = {cipher}"
    options = ("-m", dialect, "--client-protection=encrypt", choice)
    connection, _ = round_trip(server, tmp_path, *options)
    assert connection["cipher"].upper() == cipher


@pytest.mark.parametrize("highest", ["SMB2_02", "SMB3_11"])
def test_multi_protocol_negotiate(server, tmp_path, highest):
    options = ("-m", highest, "--option=client min protocol = NT1")
    assert round_trip(server, tmp_path, *options)[0]["dialect"] == DIALECTS[highest]


def test_smb1_alone_is_refused(server):
    result = server.smbclient("ls", "-m", "NT1", "--option=client min protocol = NT1")
    assert "NT_STATUS_CONNECTION_DISCONNECTED" in result.stdout


def test_ipv6(server):
    assert server.smbclient("ls", "-I", server.guest.address6).returncode == 0


def test_lists_shares(server):
    listing = subprocess.check_output(
        ["smbclient", "-gL", server.address, "-U", f"{USER}%{PASSWORD}"], text=True
    )
    shares = {tuple(line.split("|")[:2]) for line in listing.splitlines() if "|" in line}
    assert shares == {("Disk", "share"), ("Disk", "readonly"), ("IPC", "IPC$")}


def test_the_server_can_demand_signing_and_encryption(server, tmp_path):
    server.configure("server signing = mandatory")
    assert round_trip(server, tmp_path)[1]["signed"]
    server.configure("smb3 encryption = mandatory")
    assert round_trip(server, tmp_path)[1]["encrypted"]
    assert "NT_STATUS_ACCESS_DENIED" in server.smbclient("ls", "-m", "SMB2_10").stdout


def test_another_port(server):
    server.configure("tcp port = 4455")
    assert server.smbclient("ls", "-p", "4455").returncode == 0
    assert "NT_STATUS_CONNECTION_REFUSED" in server.smbclient("ls", "-p", "445").stdout


def test_algorithms_can_be_excluded(server, tmp_path):
    server.configure("""
        server smb3 signing algorithms = HMAC-SHA256
        server smb3 encryption algorithms = AES-256-CCM
    """)
    connection, _ = round_trip(server, tmp_path, "--client-protection=encrypt")
    assert (connection["signing"].upper(), connection["cipher"].upper()) == (
        "HMAC-SHA256",
        "AES-256-CCM",
    )
    assert "NT_STATUS_NOT_SUPPORTED" in server.smbclient("ls", "-m", "SMB3_02").stdout
