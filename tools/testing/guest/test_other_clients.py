# SPDX-License-Identifier: GPL-2.0
"""Other people's clients, with their defaults and ours. The server's disk shows what they did."""

import hashlib
import os
import shlex
from unicodedata import normalize

import pytest

import other_clients
from harness import PASSWORD, USER

DIRECTORY, OTHER_DIRECTORY = "Fotos für 東京 #1", ".[old] 100% & more"
BEYOND_16_BITS = "🦀 crab 👩\u200d👩\u200d👧.txt"
NAMES = [
    " two  spaces .txt",
    normalize("NFC", "café Ångström"),
    normalize("NFD", "café Ångström"),
    "日本語 한국어 中文.txt",
    "☕ tea.txt",
    BEYOND_16_BITS,
    ".hidden",
    "..two dots",
    "#%&+;=[]'",
    "%41%20b",
    # The longest that ext4 holds.
    "n" * 255,
    "長" * 85,
]
# More than one request carries. Impacket's requests are shorter, and it signs them slowly.
LARGE, LARGE_FOR_IMPACKET = (8 << 20) + 1, (1 << 20) + 1


def sample_files(client):
    files = {it: os.urandom(1000 + number) for number, it in enumerate(NAMES)}
    if client == "impacket":
        # It takes a name's length for two bytes a character, and so cuts this one short.
        del files[BEYOND_16_BITS]
    large = LARGE_FOR_IMPACKET if client == "impacket" else LARGE
    return files | {"empty": b"", "large": os.urandom(large)}


def digest(data):
    return hashlib.md5(data).hexdigest()


def on_disk(server):
    """The digest of each file in the share, and None for each directory."""
    lines = server.guest.run("""
        cd /srv/share
        find . -mindepth 1 -type d -printf '%p\\n' -o -exec md5sum {} +
    """).splitlines()
    return {path: sum.strip() or None for sum, _, path in (it.partition("./") for it in lines)}


def tree(directory, files):
    return {directory: None} | {f"{directory}/{name}": digest(files[name]) for name in files}


@pytest.mark.parametrize("name", other_clients.NAMES)
def test_lists_copies_renames_and_deletes(either, name, tmp_path):
    files = sample_files(name)
    target = other_clients.Target(either.address, "share", USER, PASSWORD)
    local = tmp_path / "file"
    with other_clients.connect(name, target, tmp_path) as client:
        client.make_directory(DIRECTORY)
        for it, data in files.items():
            local.write_bytes(data)
            client.upload(str(local), f"{DIRECTORY}/{it}")
        assert on_disk(either) == tree(DIRECTORY, files)

        assert client.list("") == {DIRECTORY: None}
        assert client.list(DIRECTORY) == {it: len(data) for it, data in files.items()}
        for it, data in files.items():
            local.unlink()
            client.download(f"{DIRECTORY}/{it}", str(local))
            assert digest(local.read_bytes()) == digest(data), it

        # Each file takes the name of the next, in a directory that the server's side has made.
        either.guest.run(f"mkdir -m 777 /srv/share/{shlex.quote(OTHER_DIRECTORY)}")
        old = list(files)
        new = old[1:] + old[:1]
        for before, after in zip(old, new, strict=True):
            client.rename(f"{DIRECTORY}/{before}", f"{OTHER_DIRECTORY}/{after}")
        renamed = dict(zip(new, files.values(), strict=True))
        assert on_disk(either) == tree(DIRECTORY, {}) | tree(OTHER_DIRECTORY, renamed)

        for it in renamed:
            client.delete(f"{OTHER_DIRECTORY}/{it}")
        client.remove_directory(DIRECTORY)
        client.remove_directory(OTHER_DIRECTORY)
        assert on_disk(either) == {}
        assert client.list("") == {}


@pytest.mark.parametrize("name", [it for it in other_clients.NAMES if it != "smbprotocol"])
def test_lists_the_shares(server, name, tmp_path):
    # 60 take two fragments of DCE/RPC, and libsmb2 asks only for the first.
    count = 20 if name == "libsmb2" else 60
    shares = {"share", "Büro 東京", *(f"one of many {number}" for number in range(count))}
    server.configure(shares="".join(f"[{it}]\npath = /srv/share\n" for it in shares))
    target = other_clients.Target(server.address, "share", USER, PASSWORD)
    with other_clients.connect(name, target, tmp_path) as client:
        assert set(client.shares()) - {"IPC$"} == shares
