# SPDX-License-Identifier: GPL-2.0
"""The work that a client does in its current directory. Each script prints its milliseconds."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    name: str
    rdma: bool
    # A mount option: "sign", "seal" or nothing.
    protection: str
    script: str
    count: int
    unit: str
    # The most server CPU that rsmbd aims at, as a share of ksmbd's.
    target: float


def fio(mode: str, size: int, count: int, options: str = "") -> str:
    """Not with O_DIRECT, which would make it a request for unbuffered I/O."""
    return f"""fio --name=bench --filename=data --size={max(size * count, 64 * MIB)} --rw={mode} \
        --invalidate=0 --bs={size} --number_ios={count} {options} --output-format=json |
        sed -nE 's/.*"job_runtime" : ([0-9]+).*/\\1/p'"""


def timed(script: str) -> str:
    return f"""started=${{EPOCHREALTIME/./}}
        {script}
        echo $(((${{EPOCHREALTIME/./}} - started) / 1000))"""


def small_files(count: int) -> str:
    return timed(f"""mkdir small
        for i in {{1..{count}}}; do echo $i >small/$i; done
        ls -l small >/dev/null
        rm -r small""")


def on(
    label: str, rdma: bool, protection: str, targets: list[float], scale: int, options: str
) -> list[Workload]:
    large = (16 if protection else 32 if rdma else 64) * scale
    small, files = (500 if rdma else 1000) * scale, 40 * scale
    work = [
        ("1 MiB reads", fio("read", MIB, large, options), large, "MiB"),
        ("1 MiB writes", fio("write", MIB, large, options), large, "MiB"),
        ("4 KiB random reads", fio("randread", 4096, small, options), small, "read"),
        ("small files", small_files(files), files, "file"),
    ]
    return [
        Workload(f"{label}, {name}", rdma, protection, script, count, unit, target)
        for (name, script, count, unit), target in zip(work, targets, strict=False)
    ]


def workloads(scale: int = 1, options: str = "") -> list[Workload]:
    """`options` go to fio."""
    return [
        *on("TCP", False, "", [0.3, 0.8, 0.7, 0.2], scale, options),
        *on("RDMA", True, "", [0.9, 0.9, 0.5, 0.2], scale, options),
        *on("TCP signed", False, "sign", [0.9, 0.9], scale, options),
        *on("TCP encrypted", False, "seal", [0.9, 0.9], scale, options),
    ]
