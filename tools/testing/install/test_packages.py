# SPDX-License-Identifier: GPL-2.0
"""rsmbd-dkms and rsmbctl on Debian's stock kernels."""

from pathlib import Path

import pytest

from system import (
    CONFIGURE,
    RELEASE,
    SLOW,
    VERSION,
    System,
    kernel_packages,
    messages,
    run,
    source_package,
    verify_mount,
)

OLDER_RELEASE, OLDER_VERSION = Path("/lab/kernel-7.2").read_text().split()
OFED = f"/usr/src/ofa_kernel/x86_64/{RELEASE}"
SETTINGS = "cat /etc/rsmbd/rsmbd.conf /etc/rsmbd/accounts.json"


@pytest.fixture(scope="module")
def system():
    # This fails on any error of lintian.
    run("/src/scripts/lab.d/command.sh", "deb")
    system = System("packages")
    system.install(f"{kernel_packages(RELEASE)} {source_package(VERSION)} /media/src/dist/*.deb")
    system.run(CONFIGURE)
    return system


def imported_symbols(system):
    return system.run(f"""
        xz -dc "$(modinfo -k {RELEASE} -n rsmbd)" >/tmp/rsmbd.ko
        nm --undefined-only --just-symbols /tmp/rsmbd.ko
    """).split()


def test_the_rdma_libraries_are_only_recommended(system):
    assert "/usr/sbin/rsmbd-rdma" in system.run("dpkg -L rsmbctl").split()
    assert "librdmacm" in system.run("dpkg-query -W -f '${Recommends}' rsmbctl")
    assert "librdmacm" not in system.run("dpkg-query -W -f '${Depends}' rsmbctl")


def test_winbind_is_only_suggested(system):
    assert "/usr/sbin/rsmbd-winbind" in system.run("dpkg -L rsmbctl").split()
    assert "libwbclient" in system.run("dpkg-query -W -f '${Suggests}' rsmbctl")
    assert "libwbclient" not in system.run("dpkg-query -W -f '${Depends} ${Recommends}' rsmbctl")


def test_the_module_is_built_and_signed(system):
    assert f"{RELEASE}, x86_64: installed" in system.run("dkms status rsmbd")
    assert "DKMS" in system.run(f"modinfo -k {RELEASE} -F signer rsmbd")


def test_the_packages_have_the_version_of_the_helper(system):
    version = system.run("dpkg-query -W -f '${Version}' rsmbd-dkms")
    assert system.run("rsmbctl --version").split() == ["rsmbctl", version]


def test_the_service_serves_over_rdma_and_again_after_a_reboot(system, client):
    with system.boot() as guest:
        assert guest.attempt("systemctl is-active rsmbd").output == "inactive\n"
        guest.run("systemctl enable --now rsmbd", SLOW)
        verify_mount(guest, client)
    with system.boot() as guest:
        guest.run("systemctl is-system-running --wait || true; systemctl is-active rsmbd", SLOW)
        verify_mount(guest, client)


def test_an_upgrade_keeps_the_settings_and_the_metadata(system, client):
    settings = system.run(SETTINGS)
    output = system.run("""
        for name in rsmbd-dkms rsmbctl; do
            dpkg-deb --raw-extract /media/src/dist/${name}_*.deb /root/$name
            sed -i '/^Version:/s/$/+1/' /root/$name/DEBIAN/control
            dpkg-deb -Znone --build /root/$name
        done
        dpkg -i /root/rsmbd-dkms.deb
    """)
    assert "Building module" in output
    assert messages(output) == []
    with system.boot() as guest:
        guest.run("systemctl is-system-running --wait || true; dpkg -i /root/rsmbctl.deb", SLOW)
        assert guest.run(SETTINGS) == settings
        verify_mount(guest, client)


def test_a_kernel_without_its_source_installs_with_one_message(system):
    [message] = messages(system.install(kernel_packages(OLDER_RELEASE)))
    assert f"Install {source_package(OLDER_VERSION)}" in message
    assert OLDER_RELEASE not in system.run("dkms status rsmbd")


def test_installing_what_it_names_gives_a_module_for_linux_7_2(system, client):
    output = system.install(source_package(OLDER_VERSION))
    assert f"{OLDER_RELEASE}, x86_64: installed" in system.run("dkms status rsmbd"), output
    with system.boot(OLDER_RELEASE) as guest:
        guest.run("systemctl start rsmbd", SLOW)
        verify_mount(guest, client)


def test_removing_a_kernel_removes_what_was_made_for_it(system):
    assert OLDER_RELEASE in system.run("ls /var/cache/rsmbd")
    system.run(f"apt-get purge -y linux-headers-{OLDER_RELEASE}")
    assert system.run("ls /var/cache/rsmbd").split() == [RELEASE]
    assert f"{OLDER_RELEASE}, x86_64: installed" in system.run("dkms status rsmbd")
    system.run(f"apt-get purge -y {kernel_packages(OLDER_RELEASE)}")
    assert OLDER_RELEASE not in system.run("dkms status rsmbd")
    assert system.run(f"find /usr/lib/modules -path '*/{OLDER_RELEASE}/*rsmbd*'") == ""


def test_a_vendor_stack_gives_its_headers_and_symbols(system):
    """The stand-in is the kernel's own stack, with another name for one function."""
    output = system.run(f"""
        cd /lib/modules/{RELEASE}
        mkdir -p {OFED}/include
        cp -r source/include/rdma {OFED}/include
        sed -i '/^int rdma_listen(/s/;$/ __asm__("vendor_listen");/' {OFED}/include/rdma/rdma_cm.h
        grep infiniband/core build/Module.symvers |
            sed 's/\\brdma_listen\\b/vendor_listen/' >{OFED}/Module.symvers
        cp kernel/drivers/infiniband/core/ib_core.ko* updates
        depmod {RELEASE}
        dpkg-reconfigure rsmbd-dkms
    """)
    assert messages(output) == [f"rsmbd: built against the RDMA stack in {OFED}."]
    assert "vendor_listen" in imported_symbols(system)


def test_a_vendor_stack_that_does_not_fit_leaves_tcp(system):
    output = system.run(f"""
        echo '#error for another kernel' >>{OFED}/include/rdma/ib_verbs.h
        dpkg-reconfigure rsmbd-dkms
    """)
    [message] = messages(output)
    assert "TCP only" in message
    assert not [name for name in imported_symbols(system) if name.startswith(("ib_", "rdma_"))]


def test_purging_stops_the_server_and_keeps_the_settings(system):
    settings = system.run(SETTINGS)
    with system.boot() as guest:
        guest.run("systemctl start rsmbd", SLOW)
        assert ":445 " in guest.run("ss -ltn")
        guest.run("dpkg --purge rsmbctl", SLOW)
        assert ":445 " not in guest.run("ss -ltn")
    system.run("apt-get purge -y rsmbd-dkms")
    assert system.run(SETTINGS) == settings
    assert system.run("find /usr /var/cache /var/lib/dkms -name '*rsmb*'") == ""
