# SPDX-License-Identifier: GPL-2.0
"""The servers under test. Each serves /srv/share, and only one runs at a time."""

from dataclasses import dataclass

from harness import PASSWORD, USER

DATA_BYTES = 64 << 20
SHARE = r"[share]\npath = /srv/share\nread only = no\n"

PREPARE = rf"""
    modprobe -a ext4 rdma_rxe rdma_ucm rsmbd ksmbd nfsd rpcrdma
    rdma link add rxe0 type rxe netdev eth0
    mkfs.ext4 -q -E nodiscard,lazy_itable_init,lazy_journal_init /dev/vda
    mount -o noinit_itable /dev/vda /srv
    useradd {USER}
    install -d -m 777 /srv/share
    head -c {DATA_BYTES} /dev/urandom | install -m 666 /dev/stdin /srv/share/data
    # That one is cached in small folios, the next in large folios, and the last not at all.
    dd if=/srv/share/data of=/srv/share/folios bs=4M status=none
    dd if=/srv/share/data of=/srv/share/disk bs=4M oflag=direct status=none
    chmod 666 /srv/share/{{folios,disk}}

    echo {PASSWORD} | rsmbctl user add {USER} --password-stdin
    printf '{SHARE}' >/etc/rsmbd/rsmbd.conf

    printf '[global]\nsmb2 leases = yes\ndurable handles = yes\nserver signing = auto\n' \
        >/etc/ksmbd/ksmbd.conf
    printf 'server multi channel support = yes\n{SHARE}' >>/etc/ksmbd/ksmbd.conf
    ksmbd.adduser -a -p {PASSWORD} {USER}

    # Samba uses sendfile only for reads that it does not make asynchronous.
    printf '[global]\nuse sendfile = yes\naio read size = 0\nload printers = no\n{SHARE}' \
        >/etc/samba/smb.conf
    mkdir -p /run/samba
    printf '%s\n' {PASSWORD} {PASSWORD} | smbpasswd -sa {USER}

    mount -t nfsd nfsd /proc/fs/nfsd
    exportfs -o rw,no_root_squash,no_subtree_check,insecure,async,fsid=0 '*:/srv/share'
    rpc.mountd -N 2 -N 3
"""
PREPARE_CLIENT = """
    modprobe -a rdma_rxe rdma_ucm cifs rpcrdma
    rdma link add rxe0 type rxe netdev eth0
"""
# The first I/O makes the emulator translate the code, and the server fill its pools.
WARM_UP = """dd if=/mnt/data of=/mnt/data bs=1M count=2 conv=notrunc
    dd if=/mnt/data of=/dev/null bs=4k count=40"""

LISTENING = "until ss -Hltn | grep -q ':445 '; do sleep 0.2; done"
GONE = "while ss -Hltn | grep -q ':445 '; do sleep 0.2; done"


@dataclass(frozen=True)
class Contender:
    name: str
    start: str
    stop: str
    has_rdma: bool = True
    is_smb: bool = True

    def mount(self, address: str, rdma: bool, protection: str) -> str | None:
        """The command that mounts it at /mnt, unless it cannot work that way."""
        if rdma and not self.has_rdma or protection and not self.is_smb:
            return None
        if not self.is_smb:
            transport = "proto=rdma,port=20049" if rdma else "proto=tcp"
            return f"mount -t nfs4 {address}:/ /mnt -o {transport},rsize=1048576,wsize=1048576"
        options = f"user={USER},password={PASSWORD},cache=none,{protection}" + ",rdma" * rdma
        return f"mount -t cifs //{address}/share /mnt -o {options}"

    def on_mount(self, script: str) -> str:
        """Makes `script` run in the mount. NFS has no option that turns its client's cache off."""
        script = script if self.is_smb else script.replace("--invalidate=0", "--direct=1")
        return f"cd /mnt\n{script}"


CONTENDERS = [
    Contender("rsmbd", "rsmbctl serve --detach", "rsmbctl stop"),
    Contender("ksmbd", f"ksmbd.mountd; {LISTENING}; sleep 1", f"ksmbd.control -s; {GONE}"),
    Contender("samba", f"smbd; {LISTENING}", f"kill $(cat /run/samba/smbd.pid); {GONE}", False),
    Contender(
        "nfsd",
        "echo 10 >/proc/fs/nfsd/nfsv4gracetime; rpc.nfsd -N 3 --rdma=20049 8; sleep 11",
        "rpc.nfsd 0",
        is_smb=False,
    ),
]
