# SPDX-License-Identifier: GPL-2.0
"""The test client against a server written by others, wherever that has the feature."""

import hashlib
import os
import struct

import pytest

from labkit.network import Guest
from winclient import (
    ANONYMOUS,
    CLIENT_PROFILES,
    Cipher,
    Connection,
    Credentials,
    Dialect,
    Offer,
    Parameters,
    Placement,
    Protection,
    Tcp,
    Transform,
    Tree,
    WindowsClient,
    log_on,
    requests,
    windows,
)
from winclient.connection import related
from winclient.constants import KIB, MIB
from winclient.direct import AGENT_PORT, IWARP_PORT, ROCE_PORT
from winclient.logon import IS_GUEST, IS_NULL
from winclient.tree import read_data

USER = Credentials("peer", "Secret-1")
ROCE, IWARP = ("198.19.0.1", ROCE_PORT), ("198.19.1.1", IWARP_PORT)


@pytest.fixture(scope="module")
def ksmbd():
    guest = Guest(memory_mib=1024)
    try:
        guest.run(f"""
            modprobe -a dummy rdma_rxe siw rdma_ucm ksmbd
            for link in 0:rxe 1:siw; do
                n=${{link%:*}}
                ip link add d$n mtu 9000 up type dummy
                ip address add 198.19.$n.1/24 dev d$n
                rdma link add r$n type ${{link#*:}} netdev d$n
            done
            useradd {USER.user}
            mkdir -p /etc/ksmbd /srv/share
            mount -t tmpfs tmpfs /srv/share
            printf '%s\\n' '[global]' 'server multi channel support = yes' \\
                'server signing = auto' 'max ip connections = 64' \\
                '[share]' 'path = /srv/share' 'read only = no' >/etc/ksmbd/ksmbd.conf
            ksmbd.adduser -a -p {USER.password} {USER.user}
            ksmbd.mountd
            until ss -Hltn | grep -q ':445 '; do sleep 0.2; done
            winclient agent {guest.address} {AGENT_PORT}
            winclient relay {guest.address} 4450 {ROCE[0]} {ROCE[1]}
        """)
        yield guest
    finally:
        guest.close()


def digest_on_server(guest, name):
    return guest.run(f"sha256sum /srv/share/{name}").split()[0]


def round_trip(file, size):
    data = os.urandom(size)
    assert windows.write(file, data) == size
    assert windows.read(file, size) == data
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("dialect", list(Dialect)[1:], ids=lambda dialect: dialect.name)
def test_signs_in_each_of_its_dialects(ksmbd, dialect):
    with WindowsClient(ksmbd.address, USER, offer=Offer(dialects=[dialect])) as client:
        assert client.tcp.connection.terms.dialect == dialect
        round_trip(client.tree("share").open("dialect"), 5000)


def test_compounds(ksmbd):
    with WindowsClient(ksmbd.address, USER) as client:
        replies = client.tree("share").compound(
            *related(
                requests.create("compound", contexts={b"MxAc": b"", b"QFid": b""}),
                requests.write(requests.NO_FILE, b"abc"),
                requests.close(requests.NO_FILE),
            )
        )
        assert [reply.status for reply in replies] == [0, 0, 0]
        file = client.tree("share").open("compound")
        assert read_data(file.tree.call(requests.read(file.id, 9))) == b"abc"


def test_anonymous(ksmbd):
    with Connection(Tcp(ksmbd.address)) as connection:
        assert log_on(connection, ANONYMOUS).session.flags & (IS_GUEST | IS_NULL)


@pytest.mark.parametrize("place", [ROCE, IWARP], ids=["roce", "iwarp"])
def test_binds_two_rdma_channels_and_places_data(ksmbd, place):
    with WindowsClient(ksmbd.address, USER, Protection.PLAIN) as client:
        file = client.tree("share").open("placed")
        for channel in client.go_direct([place[0]], place[1]):
            assert round_trip(file.via(channel), MIB) == digest_on_server(ksmbd, "placed")


@pytest.mark.parametrize("profile", CLIENT_PROFILES, ids=lambda profile: profile.name)
def test_each_version_of_windows_places_a_mebibyte(ksmbd, profile):
    with WindowsClient.of(profile, ksmbd.address, USER, Protection.PLAIN) as client:
        file = client.tree("share").open("version")
        _, channel = client.go_direct([ROCE[0]])
        assert round_trip(file.via(channel), MIB) == digest_on_server(ksmbd, "version")


def test_a_client_that_never_reads_by_rdma(ksmbd):
    parameters = Parameters(private_data=struct.pack(">II", 16, 0), outgoing_reads=0)
    with WindowsClient(ksmbd.address, USER, Protection.PLAIN) as client:
        (channel,) = client.bind(client.connect_rdma(*IWARP, parameters))
        round_trip(client.tree("share").open("no-reads").via(channel), 64 * KIB)


@pytest.mark.parametrize("lengths", [[0xFFFC0, 0x40], [100, 5000, 1, 70000]], ids=str)
def test_descriptor_lists(ksmbd, lengths):
    with WindowsClient(ksmbd.address, USER, Protection.PLAIN) as client:
        (channel,) = client.bind(client.connect_rdma(*ROCE))
        file = client.tree("share").open("scattered").via(channel)
        data = os.urandom(sum(lengths))
        Placement(file).write(data, lengths=lengths)
        assert file.via(client.tcp).read(len(data)) == data
        assert Placement(file).read(len(data), lengths=lengths) == data


@pytest.mark.parametrize("cipher", Cipher, ids=lambda cipher: cipher.name)
def test_encryption_transform(ksmbd, cipher):
    offer = Offer(ciphers=[cipher])
    with WindowsClient(ksmbd.address, USER, Protection.ENCRYPTED, offer) as client:
        (channel,) = client.bind(client.connect_rdma(*ROCE))
        assert channel.connection.terms.transforms == [Transform.ENCRYPTION]
        file = client.tree("share").open("sealed").via(channel)
        data = os.urandom(70001)
        Placement(file).write(data)
        assert file.via(client.tcp).read(len(data)) == data
        assert Placement(file).read(len(data)) == data


@pytest.mark.parametrize("early_send", [False, True])
def test_fragments_signed_data(ksmbd, early_send):
    with WindowsClient(ksmbd.address, USER) as client:
        connection = client.connect_rdma(*ROCE, Parameters(early_send=early_send))
        (channel,) = client.bind(connection)
        round_trip(client.tree("share").open("inline").via(channel), 100 * KIB)
        connection.transport.ping()
        assert connection.transport.counts().fragments_received > 12


def test_relay(ksmbd):
    with Connection(Tcp(ksmbd.address, 4450)) as connection:
        file = Tree.connect(log_on(connection, USER), "share").open("relayed")
        round_trip(file, 100 * KIB)
        assert "RTS" in ksmbd.run("rdma resource show qp")
