# SPDX-License-Identifier: GPL-2.0
"""rsmbd as a member of a domain. The last test leaves it."""

import json
import time
from contextlib import ExitStack, closing

import pytest

import descriptors
import robocopy
from administration import (
    ACCOUNT_DISABLED,
    LOG,
    NO_LOGON_SERVERS,
    afterwards,
    failure,
    import_samba,
    listed_shares,
    rpcclient,
    run,
)
from controller import PASSWORD, Controller, krb5_conf
from descriptors import ALLOW, DENY, INHERIT, MODIFY, Ace, full, refusal
from file_information import ARCHIVE, EARLIER, LATER
from firm import FIRM_ADDRESS, HOST, JOIN, MANY_GROUPS, RID_WITHOUT_ID, ntlm
from harness import CONFIG_PATH, ROCE_ADDRESS, USER
from harness import PASSWORD as LOCAL_PASSWORD
from membership import RESTART_WINBIND, joined, member  # noqa: F401
from users import listing, open_directory, read, try_open, write
from winclient import (
    Access,
    Connection,
    Credentials,
    Disposition,
    Logon,
    Option,
    Status,
    StatusError,
    Tcp,
    Tree,
    WindowsClient,
    windows,
)

# ruff: noqa: F811

ADMINISTRATORS = "S-1-5-32-544"
OTHER_ADDRESS = "198.18.0.251"
WINBIND = "-- -$(cat /run/samba/winbindd.pid)"
LOCAL = Credentials(USER, LOCAL_PASSWORD)
LOCAL_BY_NAME = Credentials(rf"FILES\{USER}", LOCAL_PASSWORD)
SHARE = "[share]\npath = /srv/share\nread only = no\n"


def connect_status(member, credentials, share="share"):
    with member.session(credentials) as channel:
        return Tree.attempt(channel, share).status


def whoami(member, credentials):
    with member.session(credentials) as channel:
        return next(it for it in member.status()["sessions"] if int(it["id"]) == channel.session.id)


def test_four_commands_lead_to_a_file_over_rdma(member):
    status = json.loads(member.first_file)
    assert [it["transport"] for it in status["connections"]] == ["rdma"]
    assert [it["account"] for it in status["sessions"]] == [r"FIRM\ann"]
    owners = member.guest.run("cat /srv/data/first; stat -c '%U:%G:%u' /srv/data/first")
    assert owners == f"hello\nFIRM\\ann:FIRM\\domain users:{member.id_of('ann')}\n"
    assert member.joining.count(" ok ") == 9 and "Error" not in member.joining


LISTS = {
    "open": "",
    "nested": r'valid users = @"FIRM\Studio" FIRM\HV1$',
    "last": rf"valid users = +FIRM\g{MANY_GROUPS - 1} FIRM\alice",
    "local": f"valid users = {USER}",
    "barred": r"invalid users = @FIRM\Editors",
    "writers": "read only = yes\nwrite list = @FIRM\\Editors",
    "forced": "force group = FIRM\\Studio\nvalid users = FIRM\\ben",
}


def shares_in(root):
    section = "[{}]\npath = {}\nvfs objects = acl_xattr\n{}\n{}\n"
    return "".join(
        section.format(name, root, "" if "read only" in lines else "read only = no", lines)
        for name, lines in LISTS.items()
    )


def put_files(member):
    """ben makes a file for each ACL. Returns their names."""
    sid = member.firm.sid_of
    everybody = Ace(ALLOW, sid("Domain Users"), MODIFY)
    acls = {
        "private": [],
        "for-user": [Ace(ALLOW, sid("ann"), Access.READ)],
        "for-nested": [Ace(ALLOW, sid("Studio"), MODIFY)],
        "for-domain-local": [Ace(ALLOW, sid("Archive"), MODIFY)],
        "for-last": [Ace(ALLOW, sid(f"g{MANY_GROUPS - 1}"), MODIFY)],
        "for-machines": [Ace(ALLOW, sid("Domain Computers"), Access.READ)],
        "deny-group": [Ace(DENY, sid("Editors"), Access.WRITE_DATA), everybody],
        "deny-user": [Ace(DENY, sid("alice"), Access.READ_DATA), everybody],
    }
    with member.session(ntlm("ben")) as channel:
        tree = Tree.connect(channel, "open")
        for name, entries in acls.items():
            write(tree, name)
            descriptors.put(tree, name, [*entries, full(sid("ben"))])
    return list(acls)


def access_table(member, logons, files, creating):
    table = {}
    for number, (label, credentials) in enumerate(logons.items()):
        try:
            with member.session(credentials) as channel:
                for share in LISTS:
                    table[label, share] = status = Tree.attempt(channel, share).status
                    if status == Status.SUCCESS and creating:
                        tree = Tree.connect(channel, share)
                        how = Access.READ_WRITE, Disposition.CREATE
                        table[label, share, "create"] = try_open(tree, f"{share}-{number}", *how)
                tree = Tree.connect(channel, "open")
                for name in files:
                    for access in (Access.READ_DATA, Access.WRITE_DATA):
                        table[label, name, access.name] = try_open(tree, name, access)
        except StatusError as error:
            table[label] = error.status
    return table


def test_access_and_owners_are_those_of_samba(member):
    names = ["ann", "ben", "alice", "many", "HV1$"]
    logons = {f"{name} by NTLM": ntlm(name) for name in [*names, "off", "ghost"]}
    logons |= {f"{name} by Kerberos": member.ticket(name) for name in names}
    logons |= {"UPN": ntlm("ann@firm.example"), "wrong": Credentials(r"FIRM\ann", "wrong")}
    logons["local"] = LOCAL_BY_NAME
    member.guest.run("mkdir -m 777 /srv/share/{ours,theirs}")

    def observe(directory):
        files = put_files(member)
        table = access_table(member, logons, files, creating=True)
        return files, table, member.guest.run(f"cd /srv/share/{directory}; stat -c '%n %u %g' *")

    member.configure(shares=shares_in("/srv/share/ours"))
    files, ours, our_owners = observe("ours")
    with member.samba(shares_in("/srv/share/theirs")):
        _, theirs, their_owners = observe("theirs")
    assert ours == theirs
    assert our_owners == their_owners

    member.configure(shares=shares_in("/srv/share/theirs"))
    taken_over = access_table(member, logons, files, creating=False)
    assert taken_over == {key: theirs[key] for key in taken_over}

    assert ours["off by NTLM"] == ACCOUNT_DISABLED
    assert ours["wrong"] == ours["ghost by NTLM"] == Status.LOGON_FAILURE
    for method in ("NTLM", "Kerberos"):
        assert ours[f"ann by {method}", "for-nested", "WRITE_DATA"] == Status.SUCCESS
        assert ours[f"ann by {method}", "for-domain-local", "WRITE_DATA"] == Status.SUCCESS
        assert ours[f"ann by {method}", "deny-group", "WRITE_DATA"] == Status.ACCESS_DENIED
        assert ours[f"many by {method}", "for-last", "WRITE_DATA"] == Status.SUCCESS
        assert ours[f"HV1$ by {method}", "nested"] == Status.SUCCESS
        assert ours[f"alice by {method}", "local"] == ours["local", "last"] == Status.ACCESS_DENIED


@pytest.mark.parametrize("method", ["ntlm", "kerberos"])
def test_a_sid_without_a_unix_id_counts(member, method):
    """Those of a SID history are such, but Samba's controller puts none into a token."""
    former = member.firm.sid_of("Former")
    assert "Could not convert" in failure(member.guest, f"wbinfo --sid-to-gid {former}")
    with member.session(ntlm("ben")) as channel:
        tree = Tree.connect(channel, "share")
        open_directory(tree, "old").close()
        entries = [Ace(ALLOW, former, MODIFY, INHERIT), full(member.firm.sid_of("ben"), INHERIT)]
        descriptors.put(tree, "old", entries)
        write(tree, r"old\file")
    log_on_as = ntlm if method == "ntlm" else member.ticket
    with member.session(log_on_as("moved")) as channel:
        tree = Tree.connect(channel, "share")
        write(tree, r"old\new")
        assert (read(tree, r"old\file"), listing(tree, "old")) == (b"data", {"file", "new"})
    with member.session(log_on_as("ann")) as channel:
        assert try_open(Tree.connect(channel, "share"), r"old\file") == Status.ACCESS_DENIED


@pytest.mark.parametrize("method", ["ntlm", "kerberos"])
def test_channels_over_rdma_and_a_second_logon(member, method):
    log_on_as, data = ntlm if method == "ntlm" else member.ticket, bytes(range(256)) * 1024
    with WindowsClient(member.address, log_on_as("ann")) as client:
        file = client.tree("share").open("file")
        first, second = client.go_direct([ROCE_ADDRESS])
        windows.write(file.via(first), data)
        Logon(client.tcp.connection, log_on_as("ann")).renew(client.tcp)
        assert windows.read(file.via(second), len(data)) == data
        client.credentials = log_on_as("ben")
        assert refusal(client.bind, client.connect_tcp()) == Status.ACCESS_DENIED


def test_an_expired_ticket_stops_the_session_until_it_is_renewed(member):
    def later():
        """A session outlasts its ticket by the 5 minutes that clocks may differ."""
        member.guest.run("date -s '+10 minutes'")
        return afterwards(member.guest, "date -s '-10 minutes'")

    with member.session(member.ticket("ann", "-l", "4m")) as channel:
        file = Tree.connect(channel, "share").open("file")
        file.write(b"data")
        with later():
            assert refusal(file.read, 4) == Status.NETWORK_SESSION_EXPIRED
        Logon(channel.connection, member.ticket("ann")).renew(channel)
        with later():
            assert file.read(4) == b"data"


def test_a_new_ticket_brings_its_groups_to_the_tree_connects(member):
    def renew(*, is_member=None):
        if is_member is not None:
            member.firm.database.add_remove_group_members("Editors", ["ben"], is_member)
        Logon(channel.connection, member.ticket("ben")).renew(channel)

    def statuses():
        return [try_open(tree, "for-editors") for tree in (plain, forced)]

    member.configure(shares=shares_in("/srv/share"))
    with member.session(ntlm("ann")) as channel:
        tree = Tree.connect(channel, "open")
        write(tree, "for-editors")
        descriptors.put(tree, "for-editors", [full(member.firm.sid_of("Editors"))])
    with member.session(member.ticket("ben")) as channel:
        plain, forced, barred, writers = (
            Tree.connect(channel, it) for it in ("open", "forced", "barred", "writers")
        )
        file, doomed = plain.open("file"), barred.open("doomed")
        file.write(b"data")
        renew()
        doomed.write(b"data")
        assert statuses() == [Status.ACCESS_DENIED] * 2
        try:
            renew(is_member=True)
            assert statuses() == [Status.SUCCESS] * 2
            write(writers, "written")
            assert try_open(barred, "for-editors") != Status.SUCCESS
        finally:
            renew(is_member=False)
        assert try_open(plain, "for-editors") == Status.ACCESS_DENIED
        assert file.read(4) == b"data"
        deadline = time.monotonic() + 60
        while {try_open(it, "written") for it in (barred, writers)} != {
            Status.NETWORK_NAME_DELETED
        }:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_a_ticket_without_a_pac_is_refused(member):
    with member.firm.issuing_no_pac("FILES$"):
        ticket = member.ticket("ann")
    assert member.logon_status(ticket) == Status.LOGON_FAILURE
    assert "the ticket has no PAC" in member.guest.run(f"tail -n 1 {LOG}")


def test_a_session_with_a_thousand_groups_is_listed_and_outlasts_a_reload(member):
    with member.session(member.ticket("many")) as channel:
        tree = Tree.connect(channel, "share")
        member.configure()
        [session] = member.status()["sessions"]
        write(tree, "file")
    last = f"g{MANY_GROUPS - 1}"
    assert member.firm.sid_of(last) in session["sids"] and member.id_of(last) in session["groups"]


def test_linux_mounts_with_a_ticket_and_a_keytab_of_host_keys(member):
    keys = member.guest.run("klist -k").lower()
    assert "host/" in keys and "cifs/" not in keys
    with afterwards(member.guest, "umount -alf -t cifs; kdestroy"):
        member.guest.run(f"""
            echo {PASSWORD} | kinit ann@FIRM.EXAMPLE
            mount -t cifs //{HOST}/share /mnt -o sec=krb5,ip={ROCE_ADDRESS},rdma
            mkdir /mnt/made
        """)
        [session] = member.status()["sessions"]
    assert (session["principal"], session["account"]) == ("ann@FIRM.EXAMPLE", r"FIRM\ann")


@pytest.mark.parametrize("method", ["ntlm", "kerberos"])
def test_a_hundred_logons_at_once_succeed_and_hold_up_no_session(member, method):
    users = [(ntlm if method == "ntlm" else member.ticket)(name) for name in ("ann", "ben")]
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(Tcp(member.address))) for _ in range(100)]
        logons = [Logon(it.negotiate(), users[index % 2]) for index, it in enumerate(connections)]
        if method == "ntlm":
            for logon in logons:
                logon.send()
                assert not logon.receive()
        with member.session(users[0]) as channel, afterwards(member.guest, f"kill -CONT {WINBIND}"):
            member.guest.run(f"kill -STOP {WINBIND}")
            for logon in logons:
                logon.send()
            write(Tree.connect(channel, "share"), "meanwhile")
        assert all(logon.receive() for logon in logons)
        accounts = sorted(it["account"] for it in member.status()["sessions"])
    assert accounts == [r"FIRM\ann"] * 50 + [r"FIRM\ben"] * 50


def test_names_homes_and_forced_users(member):
    member.guest.run("mkdir -pm 777 /srv/share/FIRM/ann /srv/share/bin")
    shares = r"""
        [homes]
        path = /srv/share/%D/%U
        valid users = %D%w%S
        read only = no
        [forced]
        path = /srv/share
        valid users = ann@firm.example
        force user = FIRM\ben
        read only = no
        [self]
        path = /srv/share
        force user = %U
        force group = %G
        read only = no
        [bin]
        path = /srv/share/bin
        vfs objects = recycle
        recycle:repository = .recycle/%U
        read only = no
    """
    member.configure(shares=shares)
    with member.session(ntlm("ANN")) as channel:
        write(Tree.connect(channel, "ann"), "own")
        write(Tree.connect(channel, "forced"), "forced")
        tree = Tree.connect(channel, "bin")
        write(tree, "gone")
        tree.open("gone", access=Access.DELETE, options=Option.DELETE_ON_CLOSE).close()
        assert listing(tree, r".recycle\ann") == {"gone"}
    with member.session(ntlm(USER)) as channel:
        write(Tree.connect(channel, "self"), "namesake")
    owners = member.guest.run("cd /srv/share; stat -c %U FIRM/ann/own forced namesake")
    assert owners.split() == [r"FIRM\ann", r"FIRM\ben", rf"FIRM\{USER}"]

    editors, user = member.firm.sid_of("Editors"), f"FIRM\\ann%{PASSWORD}"
    answers = rpcclient(
        member, f"lookupsids {editors}; lookupnames ben; lsaquery; getusername", user
    )
    for expected in (r"FIRM\Editors (2)", member.firm.sid_of("ben"), f"Sid: {member.firm.sid}\n"):
        assert expected in answers
    assert "Account Name: ann, Authority Name: FIRM" in answers


def test_administrators_of_the_domain(member):
    sid, guest = member.firm.sid_of, member.guest
    acl = (
        f"{sid('ben')}:DENIED/FULL {sid('Studio')}:ALLOWED/READ {sid('Domain Admins')}:ALLOWED/FULL"
    )
    member.configure(shares=f"{SHARE}share acl = {acl}")
    assert connect_status(member, ntlm("ben")) == Status.ACCESS_DENIED
    dacl = [Ace(DENY, sid("Editors"), Access.READ_DATA), full(sid("Domain Users"))]
    audited = [Ace(descriptors.AUDIT, sid("Studio"), Access.DELETE, 0x40)]
    rest = (dacl, audited, 0, EARLIER, LATER, ARCHIVE, {"": b"data"}, {})
    owners = {
        "user": sid("ben"),
        "group": sid("Editors"),
        "gone": f"{member.firm.sid}-{RID_WITHOUT_ID + 1}",
    }
    items = {name: robocopy.Item(it, sid("Studio"), *rest) for name, it in owners.items()}
    with member.session(member.ticket("boss")) as bosses, member.session(ntlm("ann")) as anns:
        boss, ann = Tree.connect(bosses, "share"), Tree.connect(anns, "share")
        robocopy.restore(boss, items)
        assert {name: robocopy.back_up(boss, name)[name] for name in items} == items
        uids = guest.run("cd /srv/share; stat -c %u user group gone").split()
        assert uids == [str(member.id_of("ben")), str(member.id_of("Editors")), "0"]

        assert refusal(robocopy.back_up, ann, "user") == Status.PRIVILEGE_NOT_HELD
        guest.run(r"rsmbctl group add 'Backup Operators' '@FIRM\Editors'")
        assert robocopy.back_up(ann, "user") == {"user": items["user"]}
        assert refusal(robocopy.restore, ann, items) == Status.ACCESS_DENIED
        guest.run(r"rsmbctl group del 'Backup Operators' 'FIRM\Editors'")
        assert try_open(ann, "user") == Status.NETWORK_NAME_DELETED

    login = f"FIRM\\boss%{PASSWORD}"
    assert "Received " in rpcclient(member, "netsessenum", login)
    assert "ACCESS_DENIED" in rpcclient(member, "netsessenum", f"FIRM\\ann%{PASSWORD}")
    shown = run("smbcacls", f"//{member.address}/share", "user", "-U", login)
    for line in (r"OWNER:FIRM\ben", r"GROUP:FIRM\Studio", r"ACL:FIRM\Editors:DENIED"):
        assert line in shown


def test_a_name_without_a_domain_stands_for_the_default_domains_too(member):
    lists = f"valid users = {USER} @Editors\ninvalid users = root"
    member.configure("winbind use default domain = yes", SHARE + lists)
    admitted = [Credentials("ann", PASSWORD), ntlm(USER), LOCAL]
    assert [connect_status(member, it) for it in admitted] == [Status.SUCCESS] * 3
    others = [Credentials("bob", LOCAL_PASSWORD), ntlm("ben")]
    assert [connect_status(member, it) for it in others] == [Status.ACCESS_DENIED] * 2


def test_the_default_domain_does_not_displace_local_names(member):
    member.guest.run(r"""printf '%s\n' 'editors:x:4242:FIRM\ben' >>/etc/group""")
    shares = f"""
        {SHARE}
        force user = %U
        [barred]
        path = /srv/share
        invalid users = @editors bob @Everybody ghost
    """
    with afterwards(member.guest, "sed -i /^editors:/d /etc/group"):
        member.configure("winbind use default domain = yes", shares)
        statuses = [connect_status(member, ntlm(it), "barred") for it in ("ann", "ben", "moved")]
        assert statuses == [Status.ACCESS_DENIED, Status.ACCESS_DENIED, Status.SUCCESS]
        assert member.failed_checks() == {"names": "the domain does not know @Everybody, ghost"}
    with member.session(LOCAL_BY_NAME) as channel:
        write(Tree.connect(channel, "share"), "file")
    assert member.guest.run("stat -c %u /srv/share/file") == member.guest.run(f"id -u {USER}")


def test_the_user_map_makes_a_local_user_until_it_changes(member):
    member.guest.run(r"printf '%s\n' 'bob = FIRM\ben' 'root = FIRM\boss' >/etc/rsmbd/user.map")
    member.configure("username map = user.map", SHARE + "valid users = bob")
    assert member.logon_status(ntlm("boss")) == Status.LOGON_FAILURE
    assert whoami(member, member.ticket("ben"))["user"] == "bob"
    with member.session(ntlm("ben")) as channel:
        write(Tree.connect(channel, "share"), "file")
        assert member.guest.run("stat -c %U /srv/share/file") == "bob\n"
        member.configure()
        assert member.status()["sessions"] == []


def local_user_with_uid_of(member, name):
    member.guest.run(f"echo clash:x:{member.id_of(name)}:100::/:/bin/false >>/etc/passwd")
    return afterwards(member.guest, "sed -i /^clash:/d /etc/passwd")


def test_a_domain_user_never_gets_the_uid_of_a_local_one(member):
    with local_user_with_uid_of(member, "ben"):
        assert member.logon_status(ntlm("ben")) == Status.LOGON_FAILURE
        assert "clash is a local user" in member.guest.run(f"tail -n 1 {LOG}")


def test_pam_judges_a_domain_user(member):
    rule = r"account required pam_succeed_if.so uid ne"
    member.guest.run(
        f"cp /etc/pam.d/samba /tmp; echo {rule} {member.id_of('ben')} >/etc/pam.d/samba"
    )
    with afterwards(member.guest, "cp /tmp/samba /etc/pam.d"):
        member.configure("obey pam restrictions = yes")
        statuses = [member.logon_status(ntlm(name)) for name in ("ann", "ben")]
    assert statuses == [Status.SUCCESS, ACCOUNT_DISABLED]


def test_a_changed_machine_password_and_a_stopped_controller_as_with_samba(member):
    old_ticket = member.ticket("ann")
    member.guest.run("wbinfo --change-secret")
    logons = [old_ticket, member.ticket("ann"), ntlm("ann"), LOCAL_BY_NAME]

    def statuses():
        return [member.logon_status(it) for it in logons]

    assert statuses() == [Status.SUCCESS] * 4
    with ExitStack() as stack:
        stack.callback(member.guest.run, RESTART_WINBIND)
        stack.callback(member.firm.start)
        with member.samba(SHARE):
            assert statuses() == [Status.SUCCESS] * 4
            member.firm.stop()
            theirs = statuses()
        member.configure("ipc timeout = 30")
        assert statuses() == theirs
    assert theirs == [Status.SUCCESS, Status.SUCCESS, NO_LOGON_SERVERS, Status.SUCCESS]


@pytest.mark.parametrize("outage", ["controller away", "winbind hangs", "winbind dead"])
def test_an_outage_stops_only_new_domain_logons(member, outage):
    lists = SHARE + rf"valid users = @FIRM\Editors {USER}"
    member.configure(shares=lists)
    with ExitStack() as stack:
        channel = stack.enter_context(member.session(ntlm("ann")))
        tree = Tree.connect(channel, "share")
        open_directory(tree, "folder").close()
        descriptors.put(tree, "folder", [full(member.firm.sid_of("Studio"), INHERIT)])
        member.configure("ipc timeout = 15", lists)
        stack.callback(member.guest.run, RESTART_WINBIND)
        if outage == "controller away":
            stack.enter_context(member.firm.away())
        else:
            member.guest.run(f"kill -{'STOP' if 'hangs' in outage else 'KILL'} {WINBIND}")

        assert [member.logon_status(ntlm("ben")) for _ in range(20)] == [NO_LOGON_SERVERS] * 20
        assert "rsmbctl domain status" in member.guest.run(f"tail -n 1 {LOG}")
        assert connect_status(member, LOCAL) == Status.SUCCESS
        assert (
            connect_status(member, Credentials(rf"HOME\{USER}", LOCAL_PASSWORD)) == Status.SUCCESS
        )
        member.guest.run("rsmbctl reload")
        write(Tree.connect(channel, "share"), r"folder\file")
        # A new helper remembers nothing.
        restart = "kill -KILL $(pidof rsmbctl); while pidof rsmbctl; do sleep 0.1; done"
        member.guest.run(f"{restart}; rsmbctl serve --detach")
        assert read(tree, r"folder\file") == b"data"
        if outage == "winbind dead":
            assert list(member.failed_checks()) == ["winbind"]
    member.configure()
    assert member.logon_status(ntlm("ben")) == Status.SUCCESS


def test_status_names_a_stale_keytab_a_taken_id_and_an_unknown_name(member):
    member.guest.run(rf"""
        mv /etc/krb5.keytab /tmp
        for name in 'FILES$' host/{HOST}; do
            printf '%s\n' "addent -password -p $name@FIRM.EXAMPLE -k 1 -e aes256-cts" old
        done | cat - <(echo wkt /etc/krb5.keytab) | ktutil
        printf '\n%s\n' 'valid users = FIRM\ghost FIRM\ann' >>{CONFIG_PATH}
    """)
    with (
        afterwards(member.guest, "mv /tmp/krb5.keytab /etc"),
        local_user_with_uid_of(member, "ben"),
    ):
        failed = member.failed_checks()
    assert list(failed) == ["keytab", "id range", "names"]
    assert "does not take the keytab's key" in failed["keytab"] and "clash" in failed["id range"]
    assert failed["names"].endswith(r"does not know FIRM\ghost")


@pytest.mark.parametrize(
    ("cause", "fault", "repair"),
    [
        ("dns", ": >/etc/resolv.conf", f"echo nameserver {FIRM_ADDRESS} >/etc/resolv.conf"),
        ("clock", "date -s '+10 minutes'", "date -s '-10 minutes'; net cache flush"),
        ("configuration", f"sed -i 's/= FILES/= OTHER/' {CONFIG_PATH}", ":"),
    ],
    ids=["dns", "clock", "configuration"],
)
def test_status_names_the_cause_and_not_what_follows_from_it(member, cause, fault, repair):
    member.guest.run(fault)
    with afterwards(member.guest, repair):
        assert list(member.failed_checks()) == [cause]


def test_a_domain_controller_does_not_join(member):
    guest, files = member.guest, f"cat {CONFIG_PATH} /etc/samba/smb.conf"
    guest.run(r"""
        cp /etc/samba/smb.conf /tmp/member.conf
        printf '%s\n' '[global]' 'server role = dc' 'realm = FIRM.EXAMPLE' >/etc/samba/smb.conf
    """)
    with afterwards(guest, "cp /tmp/member.conf /etc/samba/smb.conf"):
        before = guest.run(files)
        assert "makes this machine a domain controller" in failure(guest, JOIN)
        assert guest.run(files) == before


def test_a_user_of_a_trusted_domain(member, tmp_path):
    with ExitStack() as stack:
        stack.callback(member.firm.start)
        other = stack.enter_context(closing(Controller(tmp_path, "OTHER", OTHER_ADDRESS)))
        other.add_user("ann")
        other.add_group("Partners", "ann")
        # If each forwarded to the other, a name that neither has would go round for ever.
        other.start()
        member.firm.start(OTHER_ADDRESS)
        member.firm.trust(other)
        (member.firm.directory / "krb5.conf").write_text(krb5_conf(member.firm, other))
        member.guest.run(RESTART_WINBIND)
        member.configure(shares=SHARE + r"valid users = @OTHER\Partners")
        logons = [ntlm(r"OTHER\ann"), member.ticket(f"ann@{other.realm}")]
        for index, credentials in enumerate(logons):
            with member.session(credentials) as channel:
                write(Tree.connect(channel, "share"), str(index))
        assert member.guest.run("stat -c %U /srv/share/{0,1}") == "OTHER\\ann\n" * 2
        assert connect_status(member, ntlm("ann")) == Status.ACCESS_DENIED
        member.configure("allow trusted domains = no")
        assert [member.logon_status(it) for it in logons] == [Status.LOGON_FAILURE] * 2


def test_the_configuration_of_a_member_is_imported_and_served(member):
    guest = member.guest
    guest.run(r"""
        rsmbctl stop
        cp -a /etc/samba/smb.conf /etc/rsmbd/accounts.json /tmp
        mkdir -pm 777 /srv/s/{projects,media,vms,users/FIRM/ann}
        touch /etc/samba/user.map
        printf '%s\n' '#!/bin/sh' 'install -d -o "FIRM\\$1" "/srv/s/home/FIRM/$1"' \
            >/usr/local/sbin/mkhome
        chmod +x /usr/local/sbin/mkhome
    """)
    restore = "rsmbctl stop; cp /tmp/smb.conf /etc/samba; cp /tmp/accounts.json /etc/rsmbd"
    with afterwards(guest, restore + RESTART_WINBIND):
        differences = ["ignore system acls", "strict allocate", "level2 oplocks"]
        edit = "s/FIRM.TEST/FIRM.EXAMPLE/; s/100000-999999/2000000-999999999/"
        import_samba(guest, "member", [*differences, "admin users"], RESTART_WINBIND, edit)
        assert guest.run("rsmbctl serve --detach") == ""
        with member.session(member.ticket("ann")) as channel:
            for share in ("ann", "users", "projects", "media"):
                write(Tree.connect(channel, share), "file")
            assert Tree.attempt(channel, "vms").status == Status.ACCESS_DENIED
        assert connect_status(member, ntlm("ben"), "media") == Status.ACCESS_DENIED
        assert connect_status(member, ntlm("HV1$"), "vms") == Status.SUCCESS
        listings = [listed_shares(member, rf"FIRM\{it}%{PASSWORD}") for it in ("ben", "HV1$")]
        assert [("projects" in it, "vms" in it) for it in listings] == [(True, True), (False, True)]
        administers = [ADMINISTRATORS in whoami(member, ntlm(it))["sids"] for it in ("boss", "ben")]
        assert administers == [True, False]
        files = "{home/FIRM/ann,users/FIRM/ann,projects,media}/file"
        owners = guest.run(f"cd /srv/s; stat -c %U:%G {files}").splitlines()
        assert owners == [r"FIRM\ann:FIRM\domain users"] * 3 + [r"FIRM\ann:FIRM\editors"]


def test_joining_again_mends_the_trust_and_leaving_ends_it(member):
    guest, files = member.guest, f"cat {CONFIG_PATH} /etc/samba/smb.conf"
    member.firm.set_password("FILES$")
    assert list(member.failed_checks()) == ["trust"]
    before = guest.run(files)
    assert "nothing was changed" in failure(guest, JOIN.replace(PASSWORD, "wrong"))
    guest.run(JOIN, 600)
    assert guest.run(files) == before

    with member.session(member.ticket("ann")), member.session(LOCAL):
        guest.run(f"echo {PASSWORD} | rsmbctl domain leave --user Administrator --password-stdin")
        assert [it["user"] for it in member.status()["sessions"]] == [USER]
    assert not member.firm.has("FILES$")
    assert member.logon_status(ntlm("ann")) == Status.LOGON_FAILURE
    assert "in no domain" in failure(guest, "rsmbctl domain leave --keep-account")
