# SPDX-License-Identifier: GPL-2.0
"""ocf:rsmbd:group, called as Pacemaker calls it. test_failover.py has it in a cluster."""

import shlex

import pytest

AGENT = "/usr/lib/ocf/resource.d/rsmbd/group"
SUCCESS, ERR_GENERIC, ERR_UNIMPLEMENTED, ERR_INSTALLED, ERR_CONFIGURED = 0, 1, 3, 5, 6
NOT_RUNNING = 7
SHARES = """
    [moving]
    path = /srv/share
    continuous availability = yes
    cluster group = first
    cluster addresses = 198.18.0.220
"""


def command(action, name="first", grace=0):
    return f"OCF_RESKEY_name={shlex.quote(name)} OCF_RESKEY_grace={grace} {AGENT} {action}"


@pytest.fixture
def agent(server):
    server.configure(shares=SHARES)
    yield lambda *args, **more: server.guest.attempt(command(*args, **more)).status
    server.guest.run(command("stop"))


def test_it_passes_ocf_tester(agent, guest):
    assert "passed all tests" in guest.run(f"ocf-tester -n first -o name=first {AGENT}")


def test_a_node_without_a_server_holds_nothing(agent, guest):
    guest.run("rsmbctl stop")
    assert [agent(it) for it in ("monitor", "stop", "validate-all")] == [NOT_RUNNING, 0, 0]
    refusal = guest.attempt(command("start"))
    assert refusal.status == ERR_GENERIC and refusal.output.startswith("ocf-exit-reason:")
    assert agent("monitor") == NOT_RUNNING


def test_a_node_without_the_disk_holds_nothing(agent, guest):
    guest.run("rmdir /srv/share")
    assert [agent(it) for it in ("monitor", "start", "stop")] == [NOT_RUNNING, ERR_GENERIC, 0]


def test_a_node_without_rsmbctl_holds_nothing(agent, guest):
    guest.run("chmod -x /usr/sbin/rsmbctl")
    statuses = [agent(it) for it in ("monitor", "start", "stop")]
    guest.run("chmod +x /usr/sbin/rsmbctl")
    assert statuses == [NOT_RUNNING, ERR_INSTALLED, SUCCESS]


def test_a_node_that_loses_rsmbctl_does_not_claim_to_have_stopped(agent, guest):
    assert agent("start") == SUCCESS
    guest.run("chmod -x /usr/sbin/rsmbctl")
    statuses = [agent(it) for it in ("monitor", "stop")]
    guest.run("chmod +x /usr/sbin/rsmbctl")
    assert statuses == [ERR_GENERIC, ERR_GENERIC]


def test_wrong_parameters_fail_the_start_and_never_the_stop(agent):
    for wrong, status in [
        ({"name": ""}, ERR_CONFIGURED),
        ({"name": "../first"}, ERR_CONFIGURED),
        ({"name": "x" * 64}, ERR_CONFIGURED),
        ({"grace": "1m"}, ERR_CONFIGURED),
        ({"name": "unknown"}, ERR_GENERIC),
    ]:
        statuses = [agent(it, **wrong) for it in ("start", "monitor", "stop")]
        assert statuses == [status, NOT_RUNNING, SUCCESS], wrong
    assert agent("promote") == ERR_UNIMPLEMENTED


def test_the_monitor_waits_for_a_restart(agent, guest):
    assert agent("start") == SUCCESS
    guest.run(f"""
        rsmbctl stop
        {command("monitor", grace=200)} &
        sleep 3
        kill -0 $!
        rsmbctl serve --detach
        wait $!
    """)


def test_a_server_that_stays_away_is_a_failure(agent, guest):
    assert agent("start") == SUCCESS
    guest.run("rsmbctl stop")
    assert agent("monitor", grace=2) == ERR_GENERIC
    assert agent("stop") == SUCCESS
    # By now another node has the disk.
    guest.run("rsmbctl serve --detach")
    assert agent("monitor") == NOT_RUNNING
