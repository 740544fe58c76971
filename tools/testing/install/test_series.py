# SPDX-License-Identifier: GPL-2.0
"""`make patches`, applied to Linux as it was released."""

import os
from pathlib import Path

import pytest

from system import CONFIGURE, SLOW, System, run, verify_mount

LINUX = Path(os.environ["MAINLINE"])
AUTHOR = "Ann Author <ann@example.org>"
CODE = "fs/smb/server/rsmbd"
CONFIG = Path(__file__).with_name("small.config")
CROSS_COMPILE = {"x86_64": "", "arm64": "aarch64-linux-gnu-"}


@pytest.fixture(scope="module")
def patches():
    run("/src/scripts/lab.d/command.sh", "patches", AUTHOR)
    cover, *patches = sorted(Path("/src/dist/patches").iterdir())
    git = ["git", "-C", LINUX, "-c", "user.name=lab", "-c", "user.email=lab@localhost"]
    run(*git, "am", "--empty=drop", "--whitespace=error", cover, *patches)
    return patches


@pytest.fixture(scope="module")
def system():
    run("/src/scripts/lab.d/command.sh", "deb")
    system = System("series")
    system.install("/media/src/dist/rsmbctl_*.deb")
    system.run(CONFIGURE)
    return system


def build(arch, rsmbd, *targets):
    """Returns the output directory, which is kept from run to run."""
    output = Path(f"{LINUX}-{arch}")
    output.mkdir(exist_ok=True)
    (output / "wanted").write_text(CONFIG.read_text().replace("RSMBD=m", f"RSMBD={rsmbd}"))
    make = ["make", "-s", "-C", LINUX, f"O={output}", f"-j{os.cpu_count()}", f"ARCH={arch}"]
    make.append(f"CROSS_COMPILE={CROSS_COMPILE[arch]}")
    run(*make, f"KCONFIG_ALLCONFIG={output}/wanted", "allnoconfig")
    options = (output / ".config").read_text().splitlines()
    assert {f"CONFIG_RSMBD={rsmbd}", "CONFIG_RSMBD_SMBDIRECT=y"} <= set(options)
    log = run(*make, *targets)
    assert "warning" not in log.lower(), log
    return output


def test_it_is_signed_off_by_whoever_made_it(patches):
    assert all(f"\nSigned-off-by: {AUTHOR}\n" in patch.read_text() for patch in patches)
    cover = Path("/src/dist/patches/0000-cover-letter.patch").read_text()
    assert "***" not in cover


def test_checkpatch_finds_no_error(patches):
    script = 'cd "$0"; scripts/checkpatch.pl --terse --show-types "$@" || true'
    report = run("bash", "-c", script, LINUX, *patches)
    assert not [line for line in report.splitlines() if "ERROR" in line]
    assert "total: 0 errors" in report


def test_as_a_module_it_passes_its_selftests_and_serves(patches, system, client):
    output = build("x86_64", "m", "bzImage", "modules", "headers")
    selftests = LINUX / "tools/testing/selftests/filesystems/rsmbd"
    run("make", "-C", selftests, f"OUTPUT={system.root}", f"KHDR_INCLUDES=-I{output}/usr/include")
    run("make", "-C", output, f"INSTALL_MOD_PATH={system.root}", "modules_install")
    with system.boot(image=output / "arch/x86/boot/bzImage") as guest:
        assert "pass:3 fail:0" in guest.run("modprobe rsmbd; /rsmbd_test", SLOW)
        guest.run("rsmbctl serve --detach", SLOW)
        verify_mount(guest, client)


def test_built_in_it_serves(patches, system, client):
    output = build("x86_64", "y", "bzImage")
    with system.boot(image=output / "arch/x86/boot/bzImage") as guest:
        guest.run("rsmbctl serve --detach", SLOW)
        verify_mount(guest, client)
        assert guest.run("cat /proc/modules") == ""


def test_it_compiles_for_arm64(patches):
    output = build("arm64", "m", f"{CODE}/")
    assert "AArch64" in run("readelf", "-h", output / CODE / "rsmbd.o")
