// SPDX-License-Identifier: GPL-2.0

//! Samba's options and modules that rsmbd goes on without, and what clients notice of that.

use super::syntax::fold_key;

/// Each option with the values that say what rsmbd does anyway, and with what differs otherwise.
const OPTIONS: &[(&str, &[&str], &str)] = &[
    (
        "acl_xattr:ignore system acls",
        &["no"],
        "a file's Unix permissions count as well as its NT ACL",
    ),
    ("blocking locks", &["yes"], "a client may wait for a lock"),
    (
        "catia:mappings",
        &[],
        "the characters that Windows forbids are always mapped as Macs map them",
    ),
    (
        "ea support",
        &["yes"],
        "clients can set extended attributes",
    ),
    (
        "fruit:locking",
        &["none"],
        "Netatalk's locks are not looked at",
    ),
    (
        "full_audit:log_secdesc",
        &["no"],
        "the record of a change to an ACL does not hold the ACL",
    ),
    (
        "kernel share modes",
        &["no"],
        "share modes bind SMB clients only",
    ),
    (
        "level2 oplocks",
        &["yes"],
        "several clients may cache a file for reading, unless \"oplocks = no\"",
    ),
    (
        "netbios aliases",
        &[],
        "no names are announced; give the server further names in DNS",
    ),
    (
        "null passwords",
        &["no"],
        "an account without a password cannot log on",
    ),
    ("preserve case", &["yes"], "new names keep their case"),
    ("short preserve case", &["yes"], "new names keep their case"),
    (
        "shadow:snapdirseverywhere",
        &["no"],
        "only the snapshots of the share's own file system are offered",
    ),
    (
        "strict allocate",
        &["no"],
        "a file that is made longer takes its space only when it is written",
    ),
    (
        "strict sync",
        &["yes"],
        "a client's flush always reaches the disk",
    ),
    (
        "sync always",
        &["no"],
        "writes reach the disk at once only if the client asks",
    ),
    (
        "unix charset",
        &["utf-8", "utf8"],
        "names on disk are UTF-8",
    ),
    (
        "unix password sync",
        &["no"],
        "clients cannot change passwords; see `rsmbctl user passwd`",
    ),
    (
        "wide links",
        &["no"],
        "a symbolic link that leaves the share is never followed",
    ),
    ("wins support", &["no"], "rsmbd is no WINS server"),
];

/// The starts of the names of options that tune Samba's own processes, or belong to something that
/// is reported where it is turned on.
const WITHOUT_EFFECT: &str = "aio, allocation roundup size, cache directory, client, cups, debug, \
    disable netbios, disable spoolss, dns proxy, domain master, dos charset, encrypt passwords, \
    getwd cache, kernel oplocks, lanman auth, lm, load printers, local master, \
    lock dir, log file, log level, logging, lp, map acl inherit, max log size, max mux, \
    max print jobs, max xmit, mdns, min receivefile size, multicast dns register, \
    name resolve order, ncalrpc dir, nfs4:, os level, pam password change, panic action, \
    passdb backend, passwd, pid directory, posix locking, preferred master, printcap, printing, \
    private dir, read raw, registry shares, rpc_daemon:, rpc_server:mdssvc, shadow:include, \
    shadow:sort, show add printer wizard, smb passwd file, smb1, smbd max xattr size, \
    socket options, state directory, syslog, time server, tn:, unix extensions, use sendfile, \
    usershare, write cache size, write raw, zfs_core:";

/// The same for those that winbind reads from smb.conf.
const OF_WINBIND: &str = "idmap, kerberos method, machine password timeout, \
    sync machine password, template, winbind";

/// VFS modules that restrict nothing, with what clients miss without them.
const MODULES: &[(&str, &str)] = &[
    (
        "aio_fork aio_pthread btrfs cacheprime catia fileid io_uring preopen readahead",
        "",
    ),
    (
        "audit extd_audit time_audit",
        "it writes no records; full_audit does",
    ),
    (
        "commit syncops",
        "data reaches the disk only when a client asks",
    ),
    ("crossrename", "a rename to another file system fails"),
    ("dirsort", "listings are not sorted"),
    (
        "ixnas",
        "NFSv4 ACLs count only as far as the file system enforces them, and clients cannot see \
         or change them",
    ),
    (
        "shadow_copy shadow_copy_zfs",
        "there are no previous versions; shadow_copy2 offers them",
    ),
    ("streams_depot", "the streams that it stored are not found"),
    (
        "widelinks",
        "a symbolic link that leaves the share is never followed",
    ),
    (
        "zfs_core",
        "clients do not see ZFS's quotas, and no datasets are made for them",
    ),
];

pub fn has_prefix_in(list: &str, folded: &str) -> bool {
    (list.split(", ")).any(|start| folded.starts_with(&fold_key(start)))
}

/// What differs without this option; empty if nothing does, and None if that is not known.
pub fn of_option(folded: &str, is_one_of: impl Fn(&[&str]) -> bool) -> Option<&'static str> {
    match OPTIONS.iter().find(|(name, ..)| fold_key(name) == folded) {
        Some((_, same, difference)) => Some(if is_one_of(same) { "" } else { difference }),
        None => has_prefix_in(WITHOUT_EFFECT, folded).then_some(""),
    }
}

pub fn is_of_winbind(folded: &str) -> bool {
    has_prefix_in(OF_WINBIND, folded)
}

/// Like [`of_option`]. A module that is not known might restrict access.
pub fn of_module(name: &str) -> Option<&'static str> {
    let mut modules = MODULES.iter();
    let found = modules.find(|(names, _)| names.split(' ').any(|it| it == name));
    found.map(|(_, difference)| *difference)
}
