# SPDX-License-Identifier: GPL-2.0
"""Kernels that cannot have the module, made by editing a copy of the stock kernel's headers."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from system import RELEASE, run


@pytest.fixture
def headers(tmp_path):
    run("cp", "-aH", f"/lib/modules/{RELEASE}/build", tmp_path / "headers")
    return tmp_path / "headers"


@pytest.fixture
def source(tmp_path):
    """As much of the matching source as is looked at before it is configured."""
    real = Path(os.environ["KSRC"])
    run("install", "-D", "-t", tmp_path / "source", real / "Makefile")
    run("install", "-D", "-t", tmp_path / "source/include/linux", real / "include/linux/fs.h")
    return tmp_path / "source"


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), flags=re.MULTILINE)
    assert count
    path.write_text(text)


def refusal(headers, source=""):
    cache = headers.parent / "cache"
    result = subprocess.run(
        ["/src/scripts/prepare-kernel", headers, cache],
        env={**os.environ, "KSRC": str(source)},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert not list(cache.glob("*/build"))
    [message] = result.stderr.splitlines()
    return message


def test_no_headers(tmp_path):
    assert "Install linux-headers" in refusal(tmp_path / "missing")


@pytest.mark.parametrize("release", ["6.12.48+deb13-amd64", "7.1.13"])
def test_too_old(headers, release):
    edit(headers / "include/generated/utsrelease.h", '".*"', f'"{release}"')
    assert f"Linux {release}: it is too old. Install Linux 7.2 or later" in refusal(headers)


def test_no_rust(headers):
    edit(headers / ".config", "^CONFIG_RUST=y", "# CONFIG_RUST is not set")
    assert "Install a kernel with CONFIG_RUST=y" in refusal(headers)


@pytest.mark.parametrize("has_metadata", [False, True])
def test_another_rustc(headers, has_metadata):
    if has_metadata:
        run("install", "-D", "/dev/null", headers / "rust/libkernel.rmeta")
    edit(headers / ".config", r'TEXT="rustc [\d.]+', 'TEXT="rustc 1.91.0')
    assert "Install rustc and rust-src 1.91.0" in refusal(headers)


def test_no_source(headers):
    assert "is missing. Install linux-source-" in refusal(headers)


def test_source_of_another_version(headers, source):
    edit(source / "Makefile", "^SUBLEVEL = .*", "SUBLEVEL = 999")
    assert re.search(r"source of Linux 7\.\d+\.999\. Install", refusal(headers, source))


def test_source_with_another_struct_layout(headers, source):
    edit(source / "include/linux/fs.h", "^struct inode {", "struct inode { long more;")
    assert "include/linux/fs.h is different" in refusal(headers, source)


def test_tools_that_change_the_configuration(headers):
    edit(headers / ".config", "^CONFIG_GCC_VERSION=.*", "CONFIG_GCC_VERSION=990100")
    assert "configure it differently (GCC_VERSION)" in refusal(headers, os.environ["KSRC"])
