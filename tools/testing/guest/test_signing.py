# SPDX-License-Identifier: GPL-2.0
"""Which sessions are signed, and that no key meets a nonce twice."""

import os
from collections import defaultdict

import pytest

from harness import PASSWORD, USER
from winclient import (
    Capability,
    Connection,
    Credentials,
    Dialect,
    Disposition,
    Logon,
    Offer,
    Protection,
    Signing,
    Status,
    Tcp,
    Tree,
    log_on,
    requests,
)
from winclient.keys import Sealer, Signer
from winclient.message import SIGNATURE
from winclient.negotiation import SIGNING_REQUIRED, Terms, multi_protocol

CREDENTIALS = Credentials(USER, PASSWORD)
ONE_CHANNEL = sum(Capability) & ~Capability.MULTI_CHANNEL
OLD_DIALECTS = [dialect for dialect in Dialect if dialect < Dialect.SMB311]


@pytest.fixture
def gmac_uses(monkeypatch):
    """The messages of either side that were signed under each GMAC key and nonce."""
    uses, mac = defaultdict(set), Signer.mac

    def recording(signer, nonce, data):
        if signer.algorithm == Signing.GMAC:
            uses[signer.key, nonce].add(data)
        return mac(signer, nonce, data)

    monkeypatch.setattr(Signer, "mac", recording)
    return uses


def repeated(uses):
    return [nonce.hex() for (_, nonce), messages in uses.items() if len(messages) > 1]


def work(tree):
    """Gets a success, an error, an interim reply and a cancelled one, and logs on again."""
    channel = tree.channel
    with tree.open("f") as file:
        file.write(b"data")
    assert tree.call(requests.create("absent", disposition=Disposition.OPEN)).verified
    with tree.open("", disposition=Disposition.OPEN) as directory:
        sent = tree.submit(requests.change_notify(directory.id, 0x100))
        interim = channel.connection.wait_interim(sent)
        assert interim.interim and not any(interim.raw[SIGNATURE])
        channel.cancel(sent, interim.async_id)
        assert channel.wait(sent).verified
    Logon(channel.connection, CREDENTIALS).renew(channel)


def test_binding_channels_repeats_no_nonce(server, gmac_uses):
    with server.client() as client:
        tree = client.tree("share")
        for channel in [client.tcp, *client.bind(client.connect_tcp(), client.connect_tcp())]:
            work(tree.via(channel))
        assert repeated(gmac_uses) == []
        assert client.tcp.connection.terms.signing == Signing.CMAC


@pytest.mark.parametrize(
    ("options", "offer"),
    [
        ("", Offer(capabilities=ONE_CHANNEL)),
        ("", Offer(signing=[Signing.GMAC])),
        ("server multi channel support = no", Offer()),
    ],
    ids=["client-has-one-channel", "client-has-only-gmac", "server-has-one-channel"],
)
def test_a_gmac_key_stays_on_its_connection(server, gmac_uses, options, offer):
    server.configure(options)
    with server.client(offer=offer) as client:
        terms, tree = client.tcp.connection.terms, client.tree("share")
        assert terms.signing == Signing.GMAC
        assert Capability.MULTI_CHANNEL not in terms.capabilities
        work(tree)
        assert len(gmac_uses) > 20 and repeated(gmac_uses) == []

        other, sent = client.connect_tcp(), []
        Logon(other, CREDENTIALS, bind_to=client.tcp.session).send(lambda it: sent.append(it) or it)
        refusal = other.wait(other.next_id - 1)
        assert refusal.status == Status.NOT_SUPPORTED
        assert refusal.raw[SIGNATURE] in (bytes(16), sent[0][SIGNATURE])
        tree.open("f").close()


def test_sessions_with_one_logon_key_share_no_encryption_nonce(server, monkeypatch):
    uses, decrypt, urandom = [], Sealer.decrypt, os.urandom

    def recording(sealer, nonce, *rest):
        uses.append(nonce)
        return decrypt(sealer, nonce, *rest)

    monkeypatch.setattr(Sealer, "decrypt", recording)
    # NTLM lets the client choose the key, and 3.0 mixes nothing else into its own.
    monkeypatch.setattr(os, "urandom", lambda size: b"k" * 16 if size == 16 else urandom(size))
    keys = set()
    for _ in range(2):
        with server.client(Protection.ENCRYPTED, Offer(dialects=[Dialect.SMB302])) as client:
            client.tree("share").open("f").close()
            keys.add(client.tcp.signer.key)
    assert len(keys) == 1
    assert len(set(uses)) == len(uses) >= 6


def unsigned_tree_connect(server, dialect):
    """Whether the server asks for signing, and its answer to one who has relayed a logon."""
    with Connection(Tcp(server.address), Offer(dialects=[dialect])) as connection:
        channel = log_on(connection, CREDENTIALS, Protection.PLAIN)
        status = channel.call(requests.tree_connect(r"\\server\share")).status
        assert Tree.attempt(channel, "share").status == Status.SUCCESS
        return bool(connection.terms.security_mode & SIGNING_REQUIRED), status


def test_a_dialect_below_3_1_1_is_signed_unasked(server):
    for dialect in OLD_DIALECTS:
        assert unsigned_tree_connect(server, dialect) == (True, Status.ACCESS_DENIED), dialect
    with Connection(Tcp(server.address)) as connection:
        connection.transport.send(multi_protocol(["NT LM 0.12", "SMB 2.002"]))
        reply = connection.wait(connection.number(requests.echo()))
        assert Terms(reply.check()).security_mode & SIGNING_REQUIRED


def test_signing_can_be_left_to_the_client(server):
    server.configure("server signing = disabled")
    assert unsigned_tree_connect(server, Dialect.SMB302) == (False, Status.SUCCESS)


def test_linux_and_samba_clients_work_on_a_signed_old_dialect(server):
    for version in ("2.0", "2.1", "3.0", "3.02"):
        with server.mount(f"vers={version}") as mount:
            assert (
                server.guest.run(f"echo {version} >{mount}/f; cat /srv/share/f").strip() == version
            )
            assert [session["signed"] for session in server.status()["sessions"]][-1]
    assert "NT_STATUS" not in server.smbclient("ls", "-m", "SMB2_10").stdout


def test_a_guest_gets_in_on_an_old_dialect(server):
    server.configure("map to guest = bad user", "[share]\npath = /srv/share\nguest ok = yes\n")
    for user in ("%", "stranger%none"):
        assert "blocks available" in server.smbclient("ls", "-m", "SMB3_00", user=user).stdout
