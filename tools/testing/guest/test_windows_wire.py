# SPDX-License-Identifier: GPL-2.0
"""What Windows does to get onto RDMA, and cifs.ko does not. Placement and idling have own files."""

import itertools
import json
import os
import struct
import threading
import time

import pytest

from winclient import (
    ANONYMOUS,
    Capability,
    Channel,
    Cipher,
    Credentials,
    Dialect,
    Disconnected,
    Disposition,
    Logon,
    Offer,
    Parameters,
    Placement,
    Protection,
    Session,
    Signing,
    Status,
    StatusError,
    interfaces,
    requests,
    windows,
)
from winclient.constants import KIB, MIB
from winclient.keys import Signer
from winclient.negotiation import Context, Terms, multi_protocol
from winclient.tree import read_data
from windows_site import (
    IWARP,
    OTHER_USER,
    ROCE,
    STEADY,
    STEADY_ADDRESS6,
    USER,
    by_name,
    refused,
    round_trip,
)

pytestmark = pytest.mark.usefixtures("bystander")
on_each_device = pytest.mark.parametrize("device", [ROCE, IWARP], ids=by_name)


@on_each_device
@pytest.mark.parametrize("protection", Protection, ids=by_name)
def test_first_contact_on_tcp_then_one_session_over_tcp_and_rdma(site, device, protection):
    with site.client(protection) as client:
        file = client.tree("share").open("first-contact")
        for channel in client.go_direct([device.address], device.port):
            data = os.urandom(200 * KIB)
            windows.write(file.via(channel), data)
            assert file.read(len(data)) == data
            assert windows.read(file.via(channel), len(data)) == data


def test_first_contact_of_a_client_with_only_smb_2_0_2(connect_tcp):
    connection = connect_tcp()
    connection.transport.send(multi_protocol(["NT LM 0.12", "SMB 2.002"]))
    reply = connection.wait(connection.number(requests.echo()))
    assert Terms(reply.check()).dialect == Dialect.SMB202


def test_when_it_switches_more_than_8_requests_can_be_outstanding_after_logon(site):
    with site.client() as client:
        assert client.tcp.connection.credits > 8
        file = client.tree("share").open("switch")
        assert client.tcp.connection.credits > 8 * MIB // (64 * KIB)
        round_trip(file, 100)


def test_guests_cannot_bind(site):
    with site.client(credentials=ANONYMOUS) as client:
        session = client.tcp.session
        # Without a key the request cannot be signed, which is a second reason to refuse it.
        with refused(Status.NOT_SUPPORTED, Status.INVALID_PARAMETER):
            Logon(client.connect_rdma(*ROCE.place), USER, bind_to=session).run()


def test_interface_choice_has_the_true_speed_and_puts_rdma_first(site):
    with site.client() as client:
        ranked = interfaces.ranked(client.interfaces())
    by_address = {str(entry.address): entry for entry in ranked}
    megabits = int(site.guest.run(f"cat /sys/class/net/{STEADY.interface}/speed"))
    assert by_address[STEADY.address].speed == megabits * 10**6
    assert ranked[0].rdma
    assert not by_address[site.guest.address].rdma


def test_interface_choice_two_queue_pairs_carry_data_at_once(site):
    with site.client() as client:
        file = client.tree("share").open("two-pairs")
        placements = [Placement(file.via(channel)) for channel in client.go_direct([ROCE.address])]
        blocks = [os.urandom(64 * KIB) for _ in range(16)]
        writes = [
            (placement, placement.prepare_write(block, number * len(block)))
            for number, (block, placement) in enumerate(zip(blocks, itertools.cycle(placements)))
        ]
        sent = [placement.file.tree.submit(transfer.request) for placement, transfer in writes]
        for (placement, transfer), request in zip(writes, sent, strict=True):
            placement.finish_write(transfer, placement.channel.wait(request))
        assert file.read(MIB) == b"".join(blocks)


def test_interface_list_has_one_entry_for_each_address(site):
    configured = {
        address["local"]: link["ifindex"]
        for link in json.loads(site.guest.run("ip -json address show up scope global"))
        for address in link.get("addr_info", [])
        if address
    }
    with site.client() as client:
        listed = client.interfaces()
    assert sorted((str(e.address), e.index) for e in listed) == sorted(configured.items())
    assert {ROCE.address, STEADY_ADDRESS6, IWARP.address} <= {
        str(e.address) for e in listed if e.rdma
    }


def test_interface_list_each_rdma_address_takes_tcp_and_rdma(site):
    with site.client() as client:
        file = client.tree("share").open("each-address")
        for address in (STEADY.address, STEADY_ADDRESS6):
            for channel in client.bind(client.connect_tcp(address), client.connect_rdma(address)):
                round_trip(file.via(channel), 8 * KIB)


@pytest.mark.parametrize("dialect", [Dialect.SMB300, Dialect.SMB302, Dialect.SMB311], ids=by_name)
def test_concurrent_binds_each_get_their_own_key(site, dialect):
    with site.client(offer=Offer(dialects=[dialect])) as client:
        file = client.tree("share").open("concurrent")
        rdma = [client.connect_rdma(*device.place) for device in (ROCE, ROCE, IWARP)]
        channels = client.bind(*rdma, client.connect_tcp(), client.connect_tcp())
        assert len({channel.signer for channel in [client.tcp, *channels]}) == 6
        for channel in channels:
            round_trip(file.via(channel), 8 * KIB)


def test_concurrent_binds_a_failed_one_spoils_neither_session_nor_channels(site):
    with site.client() as client:
        file, session = client.tree("share").open("failed-bind"), client.tcp.session
        good = Logon(client.connect_tcp(), USER, bind_to=session)
        good.send()
        wrong_key = Session(session.id, 0, Signer(Signing.CMAC, bytes(16)), None)
        for credentials, bind_to, *statuses in [
            (OTHER_USER, session, Status.NOT_SUPPORTED, Status.ACCESS_DENIED),
            (Credentials(USER.user, "wrong"), session, Status.LOGON_FAILURE),
            (USER, wrong_key, Status.ACCESS_DENIED),
            (
                USER,
                Session(session.id, 0, None, None),
                Status.INVALID_PARAMETER,
                Status.ACCESS_DENIED,
            ),
        ]:
            connection = client.connect_tcp()
            with refused(*statuses):
                Logon(connection, credentials, bind_to=bind_to).run()
            unbound = Channel(session, connection, session.signer, Protection.SIGNED)
            with pytest.raises((Disconnected, StatusError)):
                file.via(unbound).write(b"forged")
        good.receive()
        round_trip(file.via(good.run()), 100)
        round_trip(file, 100)


@pytest.mark.parametrize(("device", "other"), [(ROCE, IWARP), (IWARP, ROCE)], ids=by_name)
def test_ports_445_on_roce_and_5445_on_iwarp_only(site, device, other):
    assert (ROCE.port, IWARP.port) == (445, 5445)
    assert site.direct(device).negotiate().negotiated.version == 0x0100
    with pytest.raises(Disconnected, match="REJECTED"):
        site.direct(device._replace(port=other.port))


@pytest.mark.parametrize(
    ("private_data", "layout"),
    [
        (b"", None),
        (struct.pack(">II", 4, 2), ">II"),
        (struct.pack("<II", 4, 2), "<II"),
        (struct.pack(">II", 4, 2) + b"more private data", ">II"),
    ],
    ids=["absent", "big-endian", "little-endian", "longer"],
)
def test_ird_ord_in_private_data(site, private_data, layout):
    parameters = Parameters(private_data=private_data, incoming_reads=4, outgoing_reads=2)
    with site.placement(IWARP, parameters=parameters) as placement:
        answer = placement.link.private_data
        assert (struct.unpack(layout, answer) == (4, 2)) if layout else answer == b""
        data = os.urandom(64 * KIB)
        placement.write(data, lengths=[KIB] * 64)
        assert placement.read(len(data)) == data


def test_ird_ord_a_peer_that_cannot_be_read_from_is_rejected(site):
    with pytest.raises(Disconnected, match="REJECTED"):
        site.direct(IWARP, Parameters(private_data=struct.pack(">II", 0, 4)))


@pytest.mark.parametrize(
    ("device", "private_data"),
    [
        (IWARP, struct.pack(">II", 16, 0)),
        (IWARP, struct.pack("<II", 16, 0)),
        (IWARP, bytes(8)),
        (IWARP, b""),
        (ROCE, b""),
    ],
    ids=["big-endian", "little-endian", "zeros", "absent", "roce"],
)
def test_ird_ord_a_peer_that_never_reads_is_served(site, device, private_data):
    parameters = Parameters(private_data=private_data, outgoing_reads=0)
    with site.placement(device, parameters=parameters) as placement:
        data = os.urandom(64 * KIB)
        placement.write(data, lengths=[KIB] * 64)
        assert placement.read(len(data)) == data


@on_each_device
def test_ird_ord_reads_stay_within_a_depth_of_one(site, device):
    with site.placement(device, parameters=Parameters(incoming_reads=1)) as placement:
        data = os.urandom(256 * KIB)
        placement.write(data, lengths=[4 * KIB] * 64)
        assert placement.read(len(data)) == data


def test_negotiate_sizes_for_windows(site):
    terms = site.direct(ROCE).negotiate().negotiated
    assert (terms.min_version, terms.max_version, terms.version) == (0x0100,) * 3
    assert 1364 <= terms.send_size <= 8192
    assert terms.receive_size == 1364
    assert terms.fragmented_size >= MIB
    assert terms.max_read_write == 8 * MIB
    assert 0 < terms.credits_granted <= 255


@pytest.mark.parametrize(("send", "receive"), [(128, 8192), (8192, 128), (4000, 1364)])
def test_negotiate_sizes_apply_to_each_direction_separately(site, send, receive):
    parameters = Parameters(send_size=send, receive_size=receive, fragmented_size=128 * KIB)
    with site.placement(parameters=parameters) as placement:
        terms = placement.link.negotiated
        assert terms.receive_size <= send and terms.send_size <= receive
        data = os.urandom(20 * KIB)
        placement.file.write(data)
        assert placement.file.read(len(data)) == data
        assert placement.link.counts().largest_received > terms.send_size - 8


def test_small_io_of_4_kib_goes_inline(site):
    with site.placement() as placement:
        before = placement.link.counts()
        round_trip(placement.file, 4 * KIB)
        after = placement.link.counts()
        assert after.fragments_sent - before.fragments_sent == 4 + 1
        assert after.fragments_received - before.fragments_received <= 1 + 4


@pytest.mark.parametrize("protection", [Protection.SIGNED, Protection.ENCRYPTED], ids=by_name)
def test_no_transform_a_mib_travels_as_small_sends(site, protection):
    with site.placement(protection=protection, offer=Offer(transforms=())) as placement:
        file, data = placement.file, os.urandom(MIB)
        assert Context.RDMA_TRANSFORM not in file.tree.channel.connection.terms.contexts
        assert windows.write(file, data) == MIB
        assert placement.link.counts().fragments_sent > 783
        # With its header the reply would exceed what Windows reassembles, so it takes two.
        most = MIB - 4096
        assert windows.read(file, most) + windows.read(file, most, most) == data


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [(Offer().signing, Signing.CMAC), ([9], Signing.CMAC), ([], Signing.CMAC)]
    + [([9, algorithm], algorithm) for algorithm in Signing],
)
def test_signing_algorithm(site, offered, chosen):
    with site.client(offer=Offer(signing=offered)) as client:
        assert client.tcp.connection.terms.signing == chosen
        directory = client.tree("share").open("", disposition=Disposition.OPEN)
        # The GMAC nonce of a CANCEL differs from that of the request with the same id.
        sent = directory.tree.submit(requests.change_notify(directory.id, 0x100))
        client.tcp.cancel(sent, client.tcp.connection.wait_interim(sent).async_id)
        reply = client.tcp.wait(sent)
        assert (reply.status, reply.verified) == (Status.CANCELLED, True)


@on_each_device
@pytest.mark.parametrize("credits", [1, 2, 3])
def test_transport_credits_very_few_suffice(site, device, credits):
    with site.placement(device, parameters=Parameters(credits=credits)) as placement:
        file, data = placement.file, os.urandom(40 * KIB)
        file.write(data)
        duplex = [requests.read(file.id, len(data)), requests.write(file.id, data, MIB)] * 2
        replies = [placement.channel.wait(sent) for sent in list(map(file.tree.submit, duplex))]
        assert [read_data(reply) for reply in replies[::2]] == [data, data]
        assert placement.read(len(data), MIB) == data
        # Two sides that answer each other's grants would never fall silent.
        placement.link.ping()
        before = placement.link.counts().empty_received
        time.sleep(0.3)
        assert placement.link.counts().empty_received - before <= 2


def test_keepalive_is_answered_while_file_io_is_stuck(site):
    with site.placement() as placement:
        file = placement.file
        with site.frozen():
            stuck = [file.tree.submit(requests.write(file.id, b"x", n)) for n in range(32)]
            for _ in range(3):
                placement.link.ping()
            placement.channel.call(requests.echo()).check()
        for sent in stuck:
            placement.channel.wait(sent).check()


def test_early_receive_before_the_established_event(site):
    with site.placement(parameters=Parameters(early_send=True)) as placement:
        round_trip(placement.file, 8 * KIB)


@pytest.mark.parametrize("dialect", Dialect, ids=by_name)
def test_smb2_negotiate_sizes_and_capabilities(connect_tcp, dialect):
    terms = connect_tcp(Offer(dialects=[dialect])).negotiate(smb1_first=True).terms
    assert min(terms.max_read, terms.max_write, terms.max_transact) >= 64 * KIB
    has = terms.capabilities.__contains__
    assert has(Capability.ENCRYPTION) == (dialect in (Dialect.SMB300, Dialect.SMB302))
    assert has(Capability.MULTI_CHANNEL) == (dialect >= Dialect.SMB300)
    assert has(Capability.LARGE_MTU) == (dialect >= Dialect.SMB210)
    assert not has(Capability.PERSISTENT_HANDLES)
    unasked = connect_tcp(Offer(dialects=[dialect], capabilities=0)).negotiate().terms
    assert not unasked.capabilities & (Capability.ENCRYPTION | Capability.MULTI_CHANNEL)


@pytest.mark.parametrize(("offered", "chosen"), [([9], 0), ([9, 3], Cipher.AES256_CCM)])
def test_smb2_negotiate_always_answers_the_cipher_context(connect_tcp, offered, chosen):
    terms = connect_tcp(Offer(ciphers=offered)).negotiate().terms
    assert terms.ids(Context.ENCRYPTION) == [chosen]


def test_smb2_credits_8000_in_use_are_slowed_and_not_dropped(site):
    with site.client(Protection.PLAIN) as client:
        file, connection = client.tree("share").open("credits"), client.tcp.connection
        data = os.urandom(MIB)
        file.write(data)
        for _ in range(32):
            client.tcp.call(requests.echo().but(credits=8192))
        assert connection.credits > 8000
        lengths = [MIB] * 400 + [1] * (connection.credits - 400 * 16)
        reads = [requests.read(file.id, length).but(tree_id=file.tree.id) for length in lengths]
        sent = [client.tcp.prepare(read) for read in reads]
        messages = [request.encode(chained=False) for request in sent]
        sender = threading.Thread(target=lambda: list(map(connection.transport.send, messages)))
        sender.start()
        time.sleep(1)
        for request, length in zip(sent, lengths, strict=True):
            assert read_data(client.tcp.wait(request)) == data[:length]
        sender.join()
