# SPDX-License-Identifier: GPL-2.0
"""The timers of SMB Direct. These tests run last: their clients idle from the start of `site`."""

from windows_site import round_trip, wait_until


def test_a_peer_that_never_negotiates_is_dropped_after_5_seconds(idlers):
    assert 3 < idlers.mute.result() < 60


def test_keepalive_drops_a_peer_that_does_not_answer(idlers):
    assert 120 < idlers.deaf.result() < 180


def test_keepalive_keeps_a_peer_that_answers(idlers):
    idlers.deaf.result()
    link = idlers.answering.tree.channel.connection.transport
    wait_until(lambda: link.counts().keepalives_received)
    round_trip(idlers.answering, 9000)
