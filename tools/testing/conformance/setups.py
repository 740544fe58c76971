# SPDX-License-Identifier: GPL-2.0
"""What some tests need beyond an empty share. Each server gets the same set-up."""

import re
from dataclasses import dataclass, field

from harness import OTHER_USER, PASSWORD, USER


@dataclass(frozen=True)
class Service:
    """Scripts that start and stop something in the guest, in the directory of all shares."""

    start: str = ""
    stop: str = ""


@dataclass(frozen=True)
class Setup:
    # A regular expression for the tests' whole names, without "smb2.".
    tests: str
    # Options of the test's share, and those that only Samba needs for the same effect.
    share: str = ""
    samba: str = ""
    # Shares of the same directory that the test asks for by name, with their options.
    aliases: dict[str, str] = field(default_factory=dict)
    # Global options. The tests that have the same ones run together.
    server: str = ""
    service: Service = Service()
    # Where the share's directory is, below the directory of all shares.
    parent: str = "."
    # A script that runs in the share's directory, with the share's number in $number.
    prepare: str = ""
    # smbtorture's `torture:` options. {share}, {path} and {number} are those of the share.
    settings: dict[str, str] = field(default_factory=dict)
    uses_kerberos: bool = False
    # smbtorture runs in the guest, where it can reach the share's files itself.
    runs_in_guest: bool = False
    # No other test runs meanwhile.
    runs_alone: bool = False
    # In seconds, for a test that takes longer than the runner's limits.
    time_limit: int = 0


REALM, HOST = "TORTURE.TEST", "files.torture.test"
KEYTAB = "/run/kdc/keytab"
SNAPSHOT = "@GMT-2020.02.03-04.05.06"
AVAILABLE = "continuous availability = yes"
# Only rsmbd gets it: Samba would need CTDB, and ksmbd has no cluster.
GROUP = "torture"
CLUSTER = f"cluster group = {GROUP}"
BLOCK_PORT = "/src/tools/testing/conformance/block-port"

BTRFS = Service(
    start="""
        mkdir btrfs
        truncate -s 512M btrfs.img
        mkfs.btrfs -q -K btrfs.img
        mount btrfs.img btrfs
    """,
    stop="umount -l btrfs; rm btrfs.img",
)

SLOW_STORAGE = Service(
    start="[ -e /dev/fuse ] || modprobe fuse; mkdir slow",
    stop='for share in slow/t*; do umount -l "$share"; done',
)
MOUNT_SLOWLY = f"""
    install -d -o {USER} ../backing$number
    faultfs "$(realpath ../backing$number)" "$PWD" 127.0.0.1 $((20000 + number)) slow
"""

# The tests ask for tickets of 5 seconds, and expect a session to end 5 seconds after its ticket.
# A ticket counts for as long as clocks may differ, and times are rounded to seconds.
KDC = Service(
    start=f"""
        mkdir /run/kdc
        [ ! -e /etc/krb5.conf ] || mv /etc/krb5.conf /run/kdc/saved.conf
        printf '%s\\n' '[libdefaults]' 'default_realm = {REALM}' 'clockskew = 4' '[realms]' \\
            '{REALM} = {{' 'database_name = /run/kdc/principals' \\
            'key_stash_file = /run/kdc/stash' 'disable_pac = true' '}}' >/etc/krb5.conf
        kdb5_util create -s -P master
        kadmin.local addprinc -pw {PASSWORD} {USER}
        kadmin.local addprinc -randkey cifs/{HOST}
        kadmin.local ktadd -k {KEYTAB} cifs/{HOST}
        krb5kdc -P /run/kdc/pid
        echo '{USER} = {USER}@{REALM} {REALM}\\{USER}' >/run/kdc/user.map
    """,
    stop="""
        kill "$(cat /run/kdc/pid)"
        rm /etc/krb5.conf
        [ ! -e /run/kdc/saved.conf ] || mv /run/kdc/saved.conf /etc/krb5.conf
        rm -r /run/kdc
    """,
)

TAKE_SNAPSHOT = f"""
    snapshot=.snapshots/{SNAPSHOT}
    mkdir -p subdir $snapshot/subdir
    touch subdir/hardlink
    ln subdir/hardlink $snapshot/subdir
    echo old | tee file >$snapshot/file
    setfattr -n 'user.DosStream.stream:$DATA' -v 'old\\000' file $snapshot/file
    chown -R {USER} .
"""

SETUPS = [
    Setup(
        r"persistent-open-reconnect-contended\..*",
        share=AVAILABLE,
        time_limit=3600,
    ),
    Setup(r"persistent-open\.leaselevels_fo", share=AVAILABLE, aliases={"ca_fo": AVAILABLE}),
    Setup(r"persistent-open\..*_max_rwh", share=AVAILABLE, aliases={"ca_fo_max_rwh": AVAILABLE}),
    Setup(r"persistent-open\.directory-leaselevels", share=AVAILABLE, server=CLUSTER),
    Setup(r"persistent-open\.directory-leaselevels-fo", aliases={"fo": ""}, server=CLUSTER),
    Setup(
        r"persistent-open\.directory-leaselevels-fo-ca",
        share=AVAILABLE,
        aliases={"ca_fo": AVAILABLE},
        server=CLUSTER,
    ),
    # It has one second to log on again and reconnect.
    Setup(r"persistent-open\.deleteonclose-reconnect", share=AVAILABLE, runs_alone=True),
    Setup(
        r"persistent-open.*|durable-v2-open\.persistent-open-.*|replay\.replay5", share=AVAILABLE
    ),
    Setup(
        r"ioctl\.(dup_extents_.*|compress_(?!notsup).*|sparse_compressed)",
        service=BTRFS,
        parent="btrfs",
        samba="vfs objects = btrfs acl_xattr streams_xattr",
    ),
    Setup(
        r"twrp\..*",
        share="vfs objects = shadow_copy2 acl_xattr streams_xattr\nshadow:mountpoint = {path}",
        prepare=TAKE_SNAPSHOT,
        settings={
            "twrp_snapshot": SNAPSHOT,
            "twrp_file": "file",
            "twrp_stream": "stream",
            "twrp_stream_size": "3",
        },
    ),
    Setup(
        r"compound_async\.(read_read|write_write)|aio_delay\..*|session\.bind_shutdown",
        service=SLOW_STORAGE,
        parent="slow",
        prepare=MOUNT_SLOWLY,
        settings={"aio_delay_inject_share": "{share}"},
    ),
    Setup(
        r"session\.expire.*",
        server=f"""
            kerberos support = yes
            kerberos method = dedicated keytab
            dedicated keytab file = {KEYTAB}
            username map = /run/kdc/user.map
        """,
        service=KDC,
        uses_kerberos=True,
    ),
    Setup(
        r"session\.bind_different_user|durable-open\.reopen6|create\.case-insensitive-bypass",
        prepare="chmod 777 .",
        settings={"user2name": OTHER_USER, "user2password": PASSWORD},
    ),
    Setup(r"session-require-signing\..*", server="server signing = mandatory"),
    Setup(
        r"replay\.dhv2-pending3.*|oplock\.batch22b"
        r"|multichannel\.(oplocks\.test[23].*|leases\.test[24])",
        settings={"use_iptables": "yes", "iptables_command": BLOCK_PORT + " {number}"},
    ),
    Setup(
        r"samba3misc\.localposixlock1",
        samba="posix locking = yes",
        settings={"localdir": "{path}"},
        runs_in_guest=True,
        runs_alone=True,
    ),
    Setup(
        r"kernel-oplocks\.kernel_oplocks8",
        samba="kernel oplocks = yes",
        settings={"localdir": "{path}"},
        runs_in_guest=True,
        runs_alone=True,
    ),
    Setup(r"kernel-oplocks\.kernel_oplocks[57]", samba="kernel oplocks = yes"),
    Setup(r"acls-with-sysacl\.ACCESSBASED", aliases={"hideunread": "hide unreadable = yes"}),
    Setup(
        r"ioctl\.bug14788\..*",
        prepare="chown root .; chmod 0 .",
        settings={"noperm_share": "{share}"},
    ),
    Setup(r"dosmode", share="hide files = /hidefile/"),
    Setup(r"maxfid", server="max open files = 2000", settings={"maxopenfiles": "20000"}),
    # No server keeps ACLs among the xattrs that clients can name, but each has this one there.
    Setup(r"ea\.acl_xattr", settings={"acl_xattr_name": "DOSATTRIB"}),
    Setup(r"create\.path-length", settings={"interactive": "yes"}),
    Setup(r"lock\.open-brlock-deadlock", settings={"open_brlock_deadlock_timemout": "5"}),
    # The first give hundreds of requests 10 seconds. The others expect an order of breaks and
    # replies that MS-SMB2 does not promise, and that a busy disk changes.
    Setup(
        r"credits\.\w*max_.*|dirlease\.unlink_different.*|lease\.rename_wait",
        runs_alone=True,
    ),
]
PLAIN = Setup(".*")


def setup_of(test: str) -> Setup:
    name = test.removeprefix("smb2.")
    return next((it for it in SETUPS if re.fullmatch(it.tests, name)), PLAIN)
