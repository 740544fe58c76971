# SPDX-License-Identifier: GPL-2.0
"""`make && sudo make install` in a clone, on the stock kernel."""

import os

import pytest

from system import (
    CHECKOUT,
    CONFIGURE,
    RELEASE,
    SLOW,
    System,
    run,
    verify_mount,
)

# As Documentation/install.rst lists them.
TOOLS = """bc bindgen bison build-essential cargo flex git libdw-dev libelf-dev libkrb5-dev
    libpam0g-dev libsqlite3-dev libssl-dev pahole python3-docutils rust-src rustc rustfmt"""
MAKE = "make -C /home/builder/rsmbd"
INSTALLED = "find /usr/local /usr/lib/modules /usr/lib/ocf -name '*rsmb*'"


@pytest.fixture(scope="module")
def system():
    system = System("source")
    system.install(" ".join(TOOLS.split()))
    system.run("useradd -m builder")
    run("cp", "-r", CHECKOUT, system.root / "home/builder/origin")
    system.run("chown -R builder /home/builder")
    # The lab's tree stands for headers that have Rust metadata; the packages' tests regenerate it.
    system.run_as(
        "builder",
        f"""
        git -C origin init -q
        git -C origin add .
        git -C origin -c user.name=lab -c user.email=lab@localhost commit -qm rsmbd
        git clone -q file://$HOME/origin rsmbd
        {MAKE} -j$(nproc) KDIR={os.environ["KDIR"]}
        """,
    )
    return system


def test_building_leaves_the_clone_clean(system):
    assert system.run_as("builder", "git -C rsmbd status --porcelain") == ""


def test_destdir_and_prefix(system):
    variables = "DESTDIR=$HOME/stage PREFIX=/opt/smb"
    files = system.run_as("builder", f"{MAKE} -s install {variables}; cd stage; find -type f")
    assert set(files.split()) >= {
        f"./lib/modules/{RELEASE}/updates/rsmbd.ko",
        "./opt/smb/sbin/rsmbctl",
        "./opt/smb/lib/systemd/system/rsmbd.service",
        "./opt/smb/share/man/man5/rsmbd.conf.5",
        "./opt/smb/share/man/man8/rsmbctl.8",
        "./opt/smb/share/rsmbd/rsmbd.conf",
        "./usr/lib/ocf/resource.d/rsmbd/group",
    }
    # This system lacks librdmacm's headers.
    assert "./opt/smb/sbin/rsmbd-rdma" not in files.split()
    unit = system.run("cat /home/builder/stage/opt/smb/lib/systemd/system/rsmbd.service")
    assert "ExecStart=/opt/smb/sbin/rsmbctl" in unit
    assert system.run_as("builder", f"{MAKE} -s uninstall {variables}; find stage -type f") == ""


def test_it_serves_over_rdma_and_again_after_a_reboot(system, client):
    system.run(f"{MAKE} install; {CONFIGURE}")
    with system.boot() as guest:
        guest.run("modprobe rsmbd; rmmod rsmbd; rsmbctl serve --detach", SLOW)
        verify_mount(guest, client)
        guest.run("rsmbctl stop; systemctl enable rsmbd", SLOW)
    with system.boot() as guest:
        guest.run("systemctl is-system-running --wait || true; systemctl is-active rsmbd", SLOW)
        verify_mount(guest, client)


def test_uninstall_keeps_the_settings(system):
    settings = system.run("cat /etc/rsmbd/*")
    assert system.run(INSTALLED)
    system.run(f"{MAKE} uninstall")
    assert system.run(INSTALLED) == ""
    assert "rsmbd" not in system.run(f"cat /lib/modules/{RELEASE}/modules.dep")
    assert system.run("cat /etc/rsmbd/*") == settings
