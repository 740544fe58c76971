# SPDX-License-Identifier: GPL-2.0
"""The KUnit tests of rust/kapi, which only the soak kernel can run."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from labkit.machine import kernel_checks_itself
from labkit.network import Guest


@pytest.mark.skipif(not kernel_checks_itself(), reason="Debian's kernel has no KUnit")
def test_every_kunit_case_passes():
    sources = "".join(file.read_text() for file in Path("/src/rust/kapi").rglob("*.rs"))
    cases = re.findall(r"#\[test\]\s+fn (\w+)", sources)
    with closing(Guest(cmdline="kunit.enable=1 kunit.autorun=1")) as guest:
        results = guest.run("modprobe rsmbd; cat /sys/kernel/debug/kunit/rsmbd_*/results")
        passed = re.findall(r"^ +ok \d+ (\w+)$", results, re.MULTILINE)
        assert cases and sorted(passed) == sorted(cases), results + guest.log()[-8000:]
        guest.run("rmmod rsmbd")
        assert not guest.kernel_report()
