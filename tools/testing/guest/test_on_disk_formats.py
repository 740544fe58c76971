# SPDX-License-Identifier: GPL-2.0
"""One directory served in turn by rsmbd and by Samba or ksmbd: each reads what the other wrote."""

from contextlib import contextmanager

import descriptors
import file_information as fi
from descriptors import ALLOW, DENY, EVERYONE, INHERIT, Ace
from file_information import ARCHIVE, DIRECTORY, EARLIER, HIDDEN, LATER, SYSTEM
from harness import PASSWORD, USER
from winclient import Access, Option

SHARE = """
    [share]
    path = /srv/share
    read only = no
    store dos attributes = yes
    vfs objects = acl_xattr streams_xattr
"""
SAMBA = (
    f"""
    printf '[global]\\ndisable netbios = yes\\nload printers = no\\n%s' '{SHARE}' >/tmp/smb.conf
    printf '%s\\n' {PASSWORD} {PASSWORD} | smbpasswd -c /tmp/smb.conf -sa {USER}
    smbd -s /tmp/smb.conf -D
    """,
    "kill $(cat /run/samba/smbd.pid)",
)
KSMBD = (
    f"""
    modprobe ksmbd
    mkdir -p /etc/ksmbd
    printf '[global]\\nserver signing = auto\\n%s' '{SHARE}' >/etc/ksmbd/ksmbd.conf
    ksmbd.adduser -p {PASSWORD} {USER}
    ksmbd.mountd
    """,
    "ksmbd.control --shutdown; rmmod ksmbd; rm /etc/ksmbd/*",
)
# It ends in a zero, which a reader of the wrong format would drop or double.
STREAM = b"stream-data\0"


@contextmanager
def served_by(server, peer):
    start, stop = peer
    listens = '[ -n "$(ss -Hltn sport = 445)" ]'
    server.guest.run(f"rsmbctl stop\n{start}\nuntil {listens}; do sleep 0.2; done")
    try:
        with fi.connect(server) as tree:
            yield tree
    finally:
        server.guest.run(f"{stop}\nwhile {listens}; do sleep 0.2; done; rsmbctl serve --detach")


def dacls(name):
    """No POSIX ACL can say this, so only the stored descriptor gives it back."""
    for path, flags in ((name, 0), (f"{name}-dir", INHERIT)):
        deny = Ace(DENY, "S-1-22-1-4242", Access.WRITE_EA, flags)
        yield path, [deny, Ace(ALLOW, EVERYONE, Access.ALL, flags)]


def write(tree, name):
    with fi.create(tree, name, b"body") as file:
        fi.create(tree, f"{name}:ads", STREAM).close()
        fi.create(tree, f"{name}:empty").close()
        fi.set_ea(file, b"COLOUR", b"red")
        fi.set_basic(file, creation=EARLIER, write=LATER, attributes=HIDDEN | SYSTEM | ARCHIVE)
    with tree.open(f"{name}-dir", access=Access.ALL, options=Option.DIRECTORY) as directory:
        fi.set_basic(directory, attributes=HIDDEN | DIRECTORY)
    for path, dacl in dacls(name):
        descriptors.put(tree, path, dacl)


def check_streams_eas_and_acls(tree, name):
    with fi.existing(tree, name) as file:
        assert fi.streams(file) == {"::$DATA": 4, ":ads:$DATA": len(STREAM), ":empty:$DATA": 0}
        assert fi.eas(file) == {b"COLOUR": b"red"}
    assert fi.content(tree, f"{name}:ads") == STREAM
    for path, dacl in dacls(name):
        # ksmbd appends entries for the POSIX ACL.
        assert descriptors.get(tree, path).dacl[: len(dacl)] == dacl, path


def check(tree, name):
    check_streams_eas_and_acls(tree, name)
    entries = fi.listing(tree)
    file, directory = entries[name].basic, entries[f"{name}-dir"].basic
    assert (file.creation, file.write) == (EARLIER, LATER)
    assert (file.attributes, directory.attributes) == (
        HIDDEN | SYSTEM | ARCHIVE,
        HIDDEN | DIRECTORY,
    )


def test_samba_and_rsmbd_read_each_other(server):
    with fi.connect(server) as tree:
        write(tree, "ours")
    with served_by(server, SAMBA) as tree:
        check(tree, "ours")
        write(tree, "theirs")
    with fi.connect(server) as tree:
        check(tree, "theirs")


def test_ksmbd_and_rsmbd_read_each_other(server):
    server.configure("streams format = ksmbd")
    with fi.connect(server) as tree:
        write(tree, "ours")
    with served_by(server, KSMBD) as tree:
        # ksmbd cannot read version 5 of the attributes.
        check_streams_eas_and_acls(tree, "ours")
        write(tree, "theirs")
    with fi.connect(server) as tree:
        check(tree, "theirs")
