# SPDX-License-Identifier: GPL-2.0
"""One QEMU guest with its file system daemons, and the check of its kernel log."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import ClassVar

BUILD = Path("/src/build")
SCRATCH_BYTES = 8 << 30
KERNEL_REPORT = re.compile(
    r"WARNING:|\bBUG[: ]|Oops|Kernel panic|general protection|blocked for more than"
    r"|soft lockup|rcu.*stall|UBSAN:|KASAN:|Call Trace:|rust_kernel: panicked"
    r"|DMA-API: .*disabl"
)
# tools/testing/emulated_adapter borrows the DMA mapping of these PCI functions.
IDLE_FUNCTIONS = 7


class Dma(StrEnum):
    """What lies between a guest's PCI functions and its memory. virtio devices bypass both."""

    BOUNCE = "bounce"
    IOMMU = "iommu"

    @property
    def cmdline(self) -> str:
        return "swiotlb=force" if self is Dma.BOUNCE else "intel_iommu=on iommu.strict=1"

    @property
    def devices(self) -> list[str]:
        iommu = ["-device", "intel-iommu,intremap=off"] if self is Dma.IOMMU else []
        return iommu + ["-device", "pci-testdev"] * IDLE_FUNCTIONS


def release() -> str:
    return os.environ["RELEASE"]


def kernel_checks_itself() -> bool:
    return release().endswith("-soak")


def with_room_for_checks(memory_mib: int) -> int:
    """KASAN shadows an eighth of the memory, and the soak kernel's image and tables are large."""
    return (memory_mib + 192) * 8 // 7 if kernel_checks_itself() else memory_mib


def qemu_base(accelerator: str) -> list[str]:
    # Five-level paging doubles the cost of an emulated TLB miss.
    cpu = "host" if accelerator == "kvm" else "max,la57=off"
    image = f"/usr/lib/modules/{release()}/vmlinuz.unsigned"
    return [
        *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"),
        *("-accel", accelerator, "-cpu", cpu, "-kernel", image),
    ]


def kvm_boots() -> bool:
    """/dev/kvm may open and still not run a guest, so boot one as far as its missing root."""
    command = [*qemu_base("kvm"), "-m", "512", "-serial", "stdio"]
    command += ["-append", "console=ttyS0 panic=-1"]
    try:
        boot = subprocess.run(command, capture_output=True, timeout=10, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root" in boot.stdout


def accelerator() -> str:
    choice = os.environ.get("RSMBD_LAB_ACCEL")
    if not choice:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        verdict = Path(f"/lab/accel-{boot_id}")
        if not verdict.exists():
            verdict.write_text("kvm" if kvm_boots() else "tcg")
        choice = verdict.read_text()
    return "kvm" if choice == "kvm" else "tcg,thread=multi"


class Machine:
    """A throw-away guest that runs `job` with bash and then powers off."""

    running: ClassVar[list["Machine"]] = []

    def __init__(
        self,
        job: str,
        cpus: int | None = None,
        memory_mib: int | None = None,
        dma: Dma | None = None,
    ) -> None:
        self.dma = dma
        self.cpus = cpus or int(os.environ.get("RSMBD_LAB_CPUS", "2"))
        memory_mib = memory_mib or int(os.environ.get("RSMBD_LAB_MEMORY", "2048"))
        self.memory_mib = with_room_for_checks(memory_mib)
        self.directory = Path(tempfile.mkdtemp(prefix="guest-"))
        self.exchange = self.directory / "exchange"
        self.console = self.directory / "console.log"
        self._processes: list[subprocess.Popen[bytes]] = []
        self._log_checked = 0
        with open(BUILD / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            shutil.copytree(BUILD / f"install-{release()}", self.exchange / "install")
        (self.exchange / "job").write_text(job)
        self.console.touch()
        # With no name, the disk is freed however this process ends.
        self._disk = os.open("/var/tmp", os.O_TMPFILE | os.O_RDWR)
        os.truncate(self._disk, SCRATCH_BYTES)
        self.disk = f"/proc/{os.getpid()}/fd/{self._disk}"

    def _share(self, tag: str, path: Path, cache: str) -> list[str]:
        socket = self.directory / f"{tag}.sock"
        daemon = ["/usr/libexec/virtiofsd", f"--socket-path={socket}", f"--shared-dir={path}"]
        daemon += [f"--cache={cache}", "--sandbox=chroot", "--log-level=off"]
        daemon += ["--inode-file-handles=never"]
        process = subprocess.Popen(daemon, stdin=subprocess.DEVNULL, start_new_session=True)
        self._processes.append(process)
        while not socket.exists():
            if process.poll() is not None:
                raise RuntimeError(f"virtiofsd could not share {path}")
            time.sleep(0.02)
        return [
            *("-chardev", f"socket,id={tag},path={socket}"),
            *("-device", f"vhost-user-fs-pci,chardev={tag},tag={tag}"),
        ]

    def start(self, devices: Sequence[str], cmdline: str = "", stdin: int | None = None) -> None:
        # QEMU does not see virtiofsd write a page, and would go on running the code that the page
        # held before. Clearing it on allocation makes QEMU forget that.
        arguments = (
            "console=ttyS0 loglevel=7 panic=-1 oops=panic mitigations=off audit=0 no_timer_check "
            "cryptomgr.notests tsc=reliable rootfstype=virtiofs root=root ro "
            "sysctl.kernel.hung_task_timeout_secs=60 init_on_alloc=1 init=/bin/sh "
            f"{self.dma.cmdline if self.dma else ''} "
            f"{cmdline} {os.environ.get('RSMBD_LAB_CMDLINE', '')} "
            '-- -c "mount -t virtiofs -o ro source /src && exec /src/scripts/lab.d/init"'
        )
        command = [
            *qemu_base(accelerator()),
            *("-smp", str(self.cpus), "-m", str(self.memory_mib), "-append", arguments),
            *("-object", f"memory-backend-memfd,id=ram,size={self.memory_mib}M,share=on"),
            *("-machine", "q35,memory-backend=ram,sata=off,i8042=off,smbus=off"),
            # An IOMMU must come before every PCI device.
            *(self.dma.devices if self.dma else []),
            *("-serial", f"file:{self.console}", "-device", "virtio-rng-pci"),
            *("-drive", f"file={self.disk},format=raw,if=virtio,cache=unsafe"),
            *self._share("root", Path("/guest-root"), "always"),
            *self._share("source", Path("/src"), "auto"),
            *self._share("exchange", self.exchange, "never"),
            *devices,
        ]
        self.qemu = subprocess.Popen(command, stdin=stdin)
        self._processes.append(self.qemu)
        Machine.running.append(self)

    def cut_power(self) -> None:
        """Kills it. Only its disk and its exchange directory are left for the next start."""
        Machine.running.remove(self)
        while self._processes:
            self._processes[-1].kill()
            self._processes.pop().wait()
        for socket in self.directory.glob("*.sock*"):
            socket.unlink()
        if report := self.kernel_report():
            raise RuntimeError(f"the guest's kernel reported a fault:\n{report}")
        self.console.write_text("")
        self._log_checked = 0

    def status(self) -> int | None:
        """The job's exit status, if it ran to its end."""
        try:
            return int((self.exchange / "status").read_text())
        except (FileNotFoundError, ValueError):
            return None

    def log(self) -> str:
        return self.console.read_text(errors="replace")

    def kernel_report(self) -> str | None:
        """The kernel log from the first warning, oops or hung task since the last call."""
        log = self.log()
        unread, self._log_checked = log[self._log_checked :], len(log)
        found = KERNEL_REPORT.search(unread)
        if found is None:
            return None
        lines = unread[unread.rfind("\n", 0, found.start()) + 1 :].splitlines()
        return "\n".join(unread[: found.start()].splitlines()[-6:-1] + lines[:120])

    def close(self) -> None:
        if self in Machine.running:
            Machine.running.remove(self)
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        os.close(self._disk)
        shutil.rmtree(self.directory, ignore_errors=True)
