# SPDX-License-Identifier: GPL-2.0
"""The documentation, in Sphinx."""

from pathlib import Path

from system import run


def test_every_page_builds_without_a_warning():
    assert run("/src/scripts/lab.d/command.sh", "docs") == ""
    for page in Path("/src/Documentation").rglob("*.rst"):
        name = page.relative_to("/src/Documentation").with_suffix(".html")
        assert (Path("/src/build/html") / name).exists()
