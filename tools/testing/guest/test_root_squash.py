# SPDX-License-Identifier: GPL-2.0
"""A share on an NFS mount whose server takes root for nobody."""

import pytest

import file_information as fi
from file_information import ARCHIVE, EARLIER, HIDDEN, LATER, basic, create, existing, set_basic
from users import share_with
from winclient import Access, Disposition, Option, Status, requests

EXCLUSIVE_AT_ONCE = 0x12


@pytest.fixture(scope="module")
def exported(shared_server):
    """Exports /srv/squashed."""
    daemons = shared_server.guest.run("""
        modprobe -a nfsd nfsv3 nfsv4
        mkdir -p /srv/squashed /mnt/squashed /var/lib/nfs/v4recovery
        touch /var/lib/nfs/{etab,rmtab}
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        rpcbind -f &>/dev/null & binder=$!
        until rpcinfo &>/dev/null; do sleep 0.2; done
        exportfs -o rw,root_squash,no_subtree_check,fsid=0 127.0.0.1:/srv/squashed
        rpc.mountd -F &>/dev/null & echo $binder $!
        rpc.nfsd -V 3 -V 4 --grace-time 10 2
        echo Y 2>/dev/null >/proc/fs/nfsd/v4_end_grace || true
    """).splitlines()[-1]
    yield shared_server
    shared_server.guest.run(f"""
        rpc.nfsd 0; exportfs -ua; exportfs -f; kill {daemons}; rm -r /srv/squashed
    """)


@pytest.fixture(params=["4.2", "3"])
def version(request):
    return request.param


@pytest.fixture
def home(exported, server, version):
    """alice's tree connect to the export, in which only she may enter `private`."""
    source = "-o nolock 127.0.0.1:/srv/squashed" if version == "3" else "127.0.0.1:/"
    server.guest.run(f"""
        cd /srv/squashed; rm -rf ./*
        install -d -m 700 -o alice -g alice private
        install -d -m 733 -o bob dropbox; install -m 600 -o bob /dev/null private/foreign
        mount -t nfs -o vers={version},actimeo=0 {source} /mnt/squashed
    """)
    try:
        masks = "create mask = 0660\ndirectory mask = 0770"
        server.configure(shares=share_with(masks, "/mnt/squashed"))
        with fi.connect(server) as tree:
            yield tree
    finally:
        server.guest.run("rsmbctl stop; umount /mnt/squashed")


def test_everyday_work_is_done_as_the_user(guest, home, version):
    has_xattrs = version == "4.2"
    home.open(r"private\Folder", options=Option.DIRECTORY, disposition=Disposition.CREATE).close()
    with create(home, r"PRIVATE\folder\Draft", b"text") as file:
        home.call(requests.flush(file.id)).check()
        home.call(requests.lock(file.id, 0, 10, EXCLUSIVE_AT_ONCE)).check()
        with existing(home, r"private\FOLDER\draft", Access.READ_WRITE) as other:
            conflict = home.call(requests.lock(other.id, 0, 10, EXCLUSIVE_AT_ONCE))
            assert conflict.status == Status.LOCK_NOT_GRANTED
        set_basic(file, creation=EARLIER, write=LATER, attributes=HIDDEN | ARCHIVE)
        fi.rename(file, r"private\folder\Final report")
    stored = guest.run("cd /srv/squashed/private; stat -c %U:%a Folder Folder/*").split()
    assert stored == ["alice:770", "alice:660"]

    assert fi.listing(home, "private").keys() == {"Folder", "foreign"}
    entry = fi.listing(home, r"private\folder")["Final report"]
    assert (entry.size, entry.basic.write) == (4, LATER)
    assert fi.content(home, rf"private\folder\{entry.short_name}") == b"text"
    if has_xattrs:
        assert (entry.basic.creation, entry.basic.attributes) == (EARLIER, HIDDEN | ARCHIVE)
        create(home, r"private\folder\final report:note", b"stream").close()
        assert fi.content(home, r"private\folder\FINAL REPORT:NOTE") == b"stream"
    with create(home, r"private\folder\final report", b"new", attributes=HIDDEN) as file:
        assert (file.read(10), fi.streams(file)) == (b"new", {"::$DATA": 3})
        assert basic(file).write > LATER

    for name in (r"private\folder\final report", r"private\folder"):
        existing(home, name, Access.DELETE, options=Option.DELETE_ON_CLOSE).close()
    assert guest.run("ls -A /srv/squashed/private").split() == ["foreign"]

    create(home, r"dropbox\letter", b"unseen").close()
    assert guest.run("cat /srv/squashed/dropbox/letter") == "unseen"
