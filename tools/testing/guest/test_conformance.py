# SPDX-License-Identifier: GPL-2.0
"""The smbtorture tests that rsmbd is known to pass, as far as they fit the time."""

import re

import pytest

import conformance
from conformance import lists
from conformance.setups import SETUPS, setup_of
from labkit.machine import kernel_checks_itself

# These take long, or need the guest to themselves. `make conformance` runs them.
SLOW = set(lists.names("slow.txt"))
OVER_RDMA = r"smb2\.(connect|read\.|rw\.|compound\.related|lock\.async|lease\.break$|notify\.file)"
TESTS = [test for test in lists.expected() if test not in SLOW]
BUSY = (
    r"smb2\.(acls-with-sysacl\.(INHERITFLAGS|SDFLAGSVSCHOWN)|credits\.\w*max_"
    r"|dir\.(1kfiles_rename|large-files|many|sorted)"
    r"|session\.expire|persistent-open\.(deleteonclose|timeout_5))"
)
TOO_BUSY = pytest.mark.skipif(
    kernel_checks_itself(), reason="it would outlast its own time limit on this kernel"
)
CASES = [pytest.param("tcp", it, marks=[TOO_BUSY] if re.match(BUSY, it) else []) for it in TESTS]
CASES += [pytest.param("rdma", it) for it in TESTS if re.match(OVER_RDMA, it)]


@pytest.fixture(scope="module")
def results(request, shared_server):
    """The chosen tests run together, since most of their time is waiting."""
    items = (it for it in request.session.items if "results" in it.fixturenames)
    items = (it for it in items if not (kernel_checks_itself() and it.get_closest_marker("skipif")))
    chosen = [(it.callspec.params["transport"], it.callspec.params["test"]) for it in items]
    shared_server.reset()
    return {
        transport: conformance.run(shared_server, tests, over_rdma=transport == "rdma")
        for transport in ("tcp", "rdma")
        if (tests := [test for over, test in chosen if over == transport])
    }


@pytest.mark.timeout(2400)
@pytest.mark.parametrize(("transport", "test"), CASES)
def test_no_regression(results, transport, test):
    result = results[transport][test]
    assert result.verdict == "success", result.reason()


@pytest.mark.parametrize("row", [1, 9])
def test_others_contend_for_a_persistent_open_whose_owner_is_away(shared_server, row):
    """Single rows of two tables that are too long to run here."""
    suite = "smb2.persistent-open-reconnect-contended.reconnect-contended"
    settings = {"single": "yes", "subtest": str(row)}
    results = conformance.run(shared_server, [suite, f"{suite}-two"], settings=settings)
    for result in results.values():
        assert result.verdict == "success", result.reason()


def test_each_test_that_is_not_passed_has_its_reason():
    explained = [test for test, reason in lists.rows("misses.tsv") if reason]
    assert sorted(explained + lists.expected()) == sorted(lists.peers())


def test_each_set_up_has_a_test():
    used = [setup_of(test) for test in lists.peers()]
    assert [it.tests for it in SETUPS if it not in used] == []
