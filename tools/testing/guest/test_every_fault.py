# SPDX-License-Identifier: GPL-2.0
"""EIO, ENOSPC and EDQUOT under every command, on each kind of storage.

Each command runs once without a fault, and then in a fresh directory under each fault. After the
file system is mounted again, the client must have been told of an error, or have the same reply and
the same files as without the fault. A command that was refused must have changed nothing.

The summary of the run names the commands that a fault could not reach, since they needed no new
space or were answered from memory.
"""

import errno
import itertools
import re
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from typing import NamedTuple

import pytest

import file_information as fi
import mounts
import storage
from fault_commands import CHANGES, READS, Command, Trial, archive, describe
from harness import USER
from offloading import READ_FILE_NOT_SUPPORTED
from storage import SHARE
from winclient import Access, Protection, Status

COMMANDS = READS | CHANGES
ERRORS = ["EIO", "ENOSPC", "EDQUOT"]
BACKING, EXPORT, ALL = "/srv/backing", "/srv/export-faults", 1 << 30
# Any other status, such as "not found" or "end of file", would be a wrong answer.
FILE_CORRUPT = Status(0xC000_0102)
TELLING = {Status.UNEXPECTED_IO_ERROR, Status.DISK_FULL, Status.MEDIA_WRITE_PROTECTED, FILE_CORRUPT}
# These are refused even without a fault.
UNSUPPORTED = {
    "ext4": {"clone", "offload"},
    "xfs": set(),
    "btrfs": set(),
    "fuse": {"clone", "offload"},
    "nfs on fuse": {"clone", "offload", "set security"},
    "nfs on ext4": {"clone", "offload", "set security"},
}
# nfsd offers no xattrs from FUSE, so these meet NFS only on ext4.
NEED_XATTRS = {
    name for name in COMMANDS if re.search("stream|EAs|sparse|ranges|reparse|furnished", name)
}
TAKE_SPACE = {"write", "write through", "write directly", "write a large stream", "allocate"}
# A command makes many of these calls. Unless all rounds are run, only some of them fail singly.
LOOKING = {"getattr", "getxattr", "listxattr"}


class Experiment:
    """The trials on one file system, whose files are made below `root`, and their verdicts."""

    def __init__(self, server, kind, root):
        self.server, self.kind, self.root = server, kind, root
        self.uid = int(server.guest.run(f"id -u {USER}"))
        left_out = NEED_XATTRS if kind == "nfs on fuse" else set()
        self.commands = {name: it for name, it in COMMANDS.items() if name not in left_out}
        self.names = [name for name in self.commands if name not in UNSUPPORTED[kind]]
        self.numbers, self.trials = itertools.count(), []
        self.references, self.states, self.findings = {}, {}, []

    @contextmanager
    def connect(self):
        with self.server.client(Protection.PLAIN) as client:
            yield client.tree("share")

    def lay_out(self, commands):
        trials = [Trial(command, f"{next(self.numbers):05}") for command in commands]
        guest = self.server.guest
        files = archive([trial.directory for trial in trials], self.uid)
        (guest.exchange / "trials.tar").write_bytes(files)
        guest.run(f"""
            dd if=/exchange/trials.tar bs=1M status=none |
                tar -x --xattrs --numeric-owner --warning=no-unknown-keyword -C {self.root}
            sync -f {self.root}
        """)
        return trials

    def take_references(self, watch=nullcontext):
        """Runs each command without a fault, and each preparation without a command."""
        preparations = {it.prepare for it in self.commands.values() if it.is_atomic}
        commands = self.commands | {it: Command(lambda _: None, prepare=it) for it in preparations}
        self.references = dict(zip(commands, self.lay_out(commands.values()), strict=True))
        with self.connect() as tree:
            for trial in self.references.values():
                trial.prepare(tree)
                with watch() as trial.calls:
                    trial.act()
                    trial.close()
        refused = {name: trial.errors for name, trial in self.references.items() if trial.errors}
        if set(refused) != UNSUPPORTED[self.kind]:
            self.findings.append(f"refused without a fault: {refused}")

    def new_trials(self, plan):
        """A trial for each command's name and description of a fault."""
        trials = self.lay_out(COMMANDS[name] for name, _ in plan)
        for trial, (name, fault) in zip(trials, plan, strict=True):
            trial.name, trial.fault = name, fault
        self.trials += trials
        return trials

    def differences(self, trial, reference, tree):
        if reference not in self.states:
            self.states[reference] = describe(self.references[reference], tree)
        found, expected = describe(trial, tree), self.states[reference]
        # NFS renames a file that is removed while in use, and tells nobody if that name stays.
        keys = (key for key in found | expected if not key[0].startswith(".nfs"))
        return [key for key in keys if found.get(key) != expected.get(key)]

    def judge(self, trial, tree):
        """Yields what is wrong."""
        # NFS gives EBUSY for any failure to rename a file that is removed while it is in use.
        removes_on_nfs = "nfs" in self.kind and re.search("^delete|over a file", trial.name)
        telling = TELLING | {Status.SHARING_VIOLATION} if removes_on_nfs else TELLING
        if trial.name == "offload":
            # Without room for a token, the client is left to copy in another way.
            telling = telling | {READ_FILE_NOT_SUPPORTED}
        if misleading := set(trial.errors) - telling:
            yield f"answered {[status.name for status in misleading]}"
        if not trial.was_refused and trial.result != self.references[trial.name].result:
            yield f"a wrong reply: {trial.result!r:.200}"
        if trial.name in READS:
            return
        if not trial.errors:
            lost = self.differences(trial, trial.name, tree)
            if lost := [key for key in lost if key[1] != "write" or trial.command.owes_write_time]:
                yield f"success, but not stored: {lost}"
        elif trial.was_refused and trial.command.is_atomic and trial.can_be_undone:
            # A file system may set a file's write time before it finds that it cannot go on.
            changed = self.differences(trial, trial.command.prepare, tree)
            if changed := [key for key in changed if key[1] != "write"]:
                yield f"refused, but changed: {changed}"

    def conclude(self, must_strike, record_property):
        with self.connect() as tree:
            findings = self.findings + [
                f"{trial.name} under {trial.fault}: {finding} {' '.join(trial.calls)}"
                for trial in self.trials
                for finding in self.judge(trial, tree)
            ]
        for error in ERRORS:
            struck = {it.name for it in self.trials if it.was_struck and it.fault.startswith(error)}
            spared = [name for name in COMMANDS if name not in struck]
            record_property(f"{error} on {self.kind}", f"struck {len(struck)}, spared {spared}")
            findings += [
                f"{error} missed {name}"
                for name in spared
                if name in must_strike[error] & set(self.names)
            ]
        assert not findings, "\n".join(findings)


class Format(NamedTuple):
    mkfs: str
    options: str
    # Leave the user no room, and lift that.
    set_quota: str
    lift_quota: str


FORMATS = {
    "ext4": Format(
        "ext4 -F -m 0 -b 4096 -O quota",
        "usrquota",
        f"setquota {USER} 0 1 0 1 {SHARE}",
        f"setquota {USER} 0 0 0 0 {SHARE}",
    ),
    "xfs": Format(
        "xfs -f",
        "uquota",
        f"xfs_quota -xc 'limit bhard=4k ihard=1 {USER}' {SHARE}",
        f"xfs_quota -xc 'limit bhard=0 ihard=0 {USER}' {SHARE}",
    ),
    "btrfs": Format(
        "btrfs -f -O quota",
        "defaults",
        f"btrfs qgroup limit 4K {SHARE}",
        f"btrfs qgroup limit none {SHARE}",
    ),
}
FILL = f"""
    touch {SHARE}/ballast
    for size in 64M 8M 1M 128K 16K 4K; do
        while fallocate -o $(stat -c %s {SHARE}/ballast) -l $size {SHARE}/ballast; do :; done
    done
    sync -f {SHARE}
"""


def run_without_room(experiment, error, take_room, give_room):
    guest = experiment.server.guest
    trials = experiment.new_trials([(name, error) for name in experiment.names])
    with experiment.connect() as tree:
        for trial in trials:
            trial.prepare(tree)
        guest.run(f"sync -f {SHARE} || true; {take_room}")
        for trial in trials:
            trial.act()
            trial.close()
            trial.was_struck = bool(trial.errors)
        # The kernel has no room either for what it may still hold in its cache.
        guest.run(f"sync -f {SHARE} || true; {give_room}")


def run_on_failing_disk(experiment, disk, names, fault):
    """Only a FLUSH promises that a change is on a local disk, so each is followed by those."""
    trials = experiment.new_trials([(name, fault) for name in names])
    with experiment.connect() as tree:
        for trial in trials:
            trial.prepare(tree)
        changes = [trial for trial in trials if trial.name in CHANGES]
        directories = [fi.existing(tree, trial.directory, Access.READ_WRITE) for trial in changes]
        disk.guest.run(f"sync -f {SHARE} || true; echo 3 >/proc/sys/vm/drop_caches")
        disk.become(storage.FAILING)
        for trial in trials:
            trial.act()
        for trial, directory in zip(changes, directories, strict=True):
            trial.flush()
            trial.close()
            trial.opens.append(directory)
            trial.flush()
        for trial in trials:
            trial.close()
            # A file system that has shut down undoes nothing.
            trial.was_struck, trial.can_be_undone = bool(trial.errors), False
    disk.become(storage.WORKING)


@pytest.mark.parametrize("kind", FORMATS)
def test_faults_of_a_disk(server, kind, record_property):
    mkfs, options, set_quota, lift_quota = FORMATS[kind]
    with closing(storage.Disk(server.guest)) as disk:
        disk.format(mkfs, options)
        experiment = Experiment(server, kind, SHARE)
        experiment.take_references()
        run_without_room(experiment, "ENOSPC", FILL, f"rm {SHARE}/ballast; sync -f {SHARE}")
        run_without_room(experiment, "EDQUOT", set_quota, lift_quota)
        # The first write-through shuts the file system down. Before, it accepts what it then loses.
        changes = [name for name in reversed(experiment.names) if name in CHANGES]
        for names, fault in (experiment.names, "EIO"), (changes, "EIO, in reverse order"):
            run_on_failing_disk(experiment, disk, names, fault)
            mounts.unmount(server.guest, SHARE)
            server.guest.run(f"mount -o {options} /dev/dm-0 {SHARE}")
        must_strike = {
            "EIO": {*CHANGES, "read", "read directly", "read a large stream"},
            "ENOSPC": TAKE_SPACE,
            "EDQUOT": TAKE_SPACE | {"create", "make a directory"},
        }
        experiment.conclude(must_strike, record_property)


def test_faults_of_an_nfs_servers_disk(server, record_property):
    guest, (mkfs, options, *quota) = server.guest, FORMATS["ext4"]
    ballast = FILL, f"rm {SHARE}/ballast"
    with closing(storage.Disk(guest)) as disk:
        disk.format(mkfs, options)
        guest.run(f"umount {SHARE}; mkdir -p {EXPORT}; mount -o {options} /dev/dm-0 {EXPORT}")
        try:
            experiment = Experiment(server, "nfs on ext4", EXPORT)
            with mounts.nfs(guest, EXPORT):
                experiment.take_references()
                for error, scripts in ("ENOSPC", ballast), ("EDQUOT", quota):
                    on_server = (script.replace(SHARE, EXPORT) for script in scripts)
                    run_without_room(experiment, error, *on_server)
                run_on_failing_disk(experiment, disk, experiment.names, "EIO")
            mounts.unmount(guest, EXPORT)
            guest.run(f"mount -o {options} /dev/dm-0 {EXPORT}")
            with mounts.nfs(guest, EXPORT):
                writes = TAKE_SPACE - {"allocate"}
                must_strike = {"EIO": writes | {"set EAs"}, "ENOSPC": writes, "EDQUOT": writes}
                experiment.conclude(must_strike, record_property)
        finally:
            mounts.unmount(guest, EXPORT)


def faults_for(calls, is_thorough):
    """The errors, operations, skips and counts for a command that makes these calls."""
    places = []
    for operation, count in sorted(Counter(calls).items()):
        skips = range(count)
        if operation in LOOKING:
            places.append((operation, 0, ALL))
            skips = skips if is_thorough else skips[1:][-1:]
        elif not is_thorough and count > 4:
            skips = (0, 1, count - 2, count - 1)
        places += [(operation, skip, 1) for skip in skips]
    # Each place gets one of the errors, and each error at least one place.
    turns = range(max(len(places), len(ERRORS)) if places else 0)
    return [(ERRORS[turn % len(ERRORS)], *places[turn % len(places)]) for turn in turns]


@contextmanager
def mounted(guest, kind):
    """NFS is served from FUSE, so that each of the server's operations can fail."""
    if kind == "fuse":
        with storage.faultfs(guest, BACKING) as faults:
            yield faults
    else:
        with (
            storage.faultfs(guest, BACKING, EXPORT, cached=False) as faults,
            mounts.nfs(guest, EXPORT),
        ):
            yield faults


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kind", ["fuse", "nfs on fuse"])
def test_faults_of_each_operation(server, kind, request, record_property):
    guest, is_thorough = server.guest, request.config.getoption("all_rounds")
    request.addfinalizer(lambda: guest.run(f"rm -rf {BACKING}"))
    experiment = Experiment(server, kind, BACKING)
    with mounted(guest, kind) as faults:
        experiment.take_references(faults.failing)
        plan = [
            (name, fault)
            for name in experiment.names
            for fault in faults_for(experiment.references[name].calls, is_thorough)
        ]
        trials = experiment.new_trials([(name, " ".join(map(str, it))) for name, it in plan])
        with experiment.connect() as tree:
            for trial, (_, (error, operation, skip, count)) in zip(trials, plan, strict=True):
                trial.prepare(tree)
                with faults.failing(operation, getattr(errno, error), skip, count) as calls:
                    trial.act()
                    trial.close()
                trial.calls, trial.was_struck = calls, f"!{operation}" in calls
                # libfuse follows a change with a getattr, and a truncation with a utimens too.
                # nfsd does the same after it has created a file.
                steps = {trial.name, *calls}
                is_late = operation == "utimens" and (
                    "truncate" in steps or "nfs" in kind and "create" in steps
                )
                trial.can_be_undone = operation != "getattr" and not is_late
    with mounted(guest, kind):
        cached = set() if kind == "fuse" else set(READS) - {"read directly"}
        must_strike = dict.fromkeys(ERRORS, set(COMMANDS) - cached)
        if kind != "fuse":
            # What NFS asks of its server varies with the age of its cache.
            must_strike |= {"ENOSPC": TAKE_SPACE, "EDQUOT": TAKE_SPACE}
        experiment.conclude(must_strike, record_property)
