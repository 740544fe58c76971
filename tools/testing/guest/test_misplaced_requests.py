# SPDX-License-Identifier: GPL-2.0
"""Requests that are well formed but make no sense get Windows' status, and change nothing."""

import struct

import pytest

import file_information as fi
from winclient import Command, Status, requests
from winclient.message import Request
from winclient.requests import InfoType

NO_OPLOCK, LEVEL_II, EXCLUSIVE, BATCH, LEASE = 0, 1, 8, 9, 0xFF
NAME, OBJECT_ID, QUOTA, SHORT_NAME, SFIO_RESERVE = 9, 29, 32, 40, 44
FS_LABEL = 2


@pytest.fixture
def tree(server):
    with fi.connect(server) as tree:
        yield tree


def test_classes_that_cannot_be_queried(tree):
    def status(info_class, kind=InfoType.FILE):
        return tree.call(requests.query_info(file.id, kind, info_class)).status

    file = fi.create(tree, "file")
    for info_class in (fi.ID_BOTH_DIRECTORY, fi.RENAME, fi.END_OF_FILE):
        assert status(info_class) == Status.INVALID_INFO_CLASS
    assert status(NAME) == Status.NOT_SUPPORTED
    assert status(QUOTA) == Status.INVALID_PARAMETER
    assert status(FS_LABEL, InfoType.FILESYSTEM) == Status.INVALID_INFO_CLASS


def test_classes_that_cannot_be_set(tree):
    def status(info_class, data):
        return tree.call(requests.set_info(file.id, InfoType.FILE, info_class, data)).status

    file = fi.create(tree, "file")
    before = fi.basic(file)
    assert status(OBJECT_ID, bytes(72)) == status(SFIO_RESERVE, bytes(20)) == Status.NOT_SUPPORTED
    assert status(SHORT_NAME, struct.pack("<I4s", 2, b"A")) == Status.INVALID_PARAMETER
    assert status(fi.BASIC, struct.pack("<32xH", fi.HIDDEN)) == Status.INFO_LENGTH_MISMATCH
    assert fi.basic(file) == before


def acknowledge(file, level):
    body = struct.pack("<HB5x16s", 24, level, file.id)
    return file.tree.call(Request(Command.OPLOCK_BREAK, body)).status


@pytest.mark.parametrize(
    ("held", "level", "status"),
    [
        (NO_OPLOCK, NO_OPLOCK, Status.INVALID_DEVICE_STATE),
        (LEVEL_II, NO_OPLOCK, Status.INVALID_DEVICE_STATE),
        (LEVEL_II, LEVEL_II, Status.INVALID_OPLOCK_PROTOCOL),
        (BATCH, LEVEL_II, Status.INVALID_DEVICE_STATE),
        (BATCH, EXCLUSIVE, Status.INVALID_OPLOCK_PROTOCOL),
        (BATCH, LEASE, Status.INVALID_PARAMETER),
    ],
)
def test_an_answer_to_no_break(tree, held, level, status):
    file = fi.create(tree, "file", oplock=held)
    assert file.created.fields("<2xB") == (held,)
    # The second would differ if the first had cost the oplock.
    assert [acknowledge(file, level), acknowledge(file, level)] == [status, status]
