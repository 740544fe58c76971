# SPDX-License-Identifier: GPL-2.0
"""The smbtorture tests that rsmbd is known to pass, as far as they fit the time."""

import re

import pytest

import conformance
from labkit.machine import kernel_checks_itself

# These take 45 seconds or more each. `make conformance` runs them.
SLOW = set(conformance.names("slow.txt"))
OVER_RDMA = r"smb2\.(connect|read\.|rw\.|compound\.related|lock\.async|lease\.break$|notify\.file)"
TESTS = [test for test in conformance.expected() if test not in SLOW]
BUSY = (
    r"smb2\.(acls-with-sysacl\.(INHERITFLAGS|SDFLAGSVSCHOWN)|credits\.\w*max_"
    r"|dir\.(1kfiles_rename|large-files|many|sorted))"
)
TOO_BUSY = pytest.mark.skipif(
    kernel_checks_itself(), reason="thousands of requests outlast their time limit on this kernel"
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


def test_each_test_that_only_a_peer_passes_has_its_reason():
    peers_pass = {test for test, verdicts in conformance.peers().items() if "success" in verdicts}
    explained = {test for test, reason in conformance.rows("misses.tsv") if reason}
    assert peers_pass - set(conformance.expected()) == explained
