// SPDX-License-Identifier: GPL-2.0

//! Options that rsmbd does not have: is it safe to go on without them?

use super::{
    options::{Global, Kind, Share},
    syntax::{fold_key, Dialect},
    value::{unquote, Value},
};

/// Samba's options that can keep someone out, each with the values that do not.
const RESTRICTING: &[(&str, &[&str])] = &[
    ("clustering", &["no"]),
    ("config backend", &["file"]),
    ("config file", &[]),
    ("dont descend", &[]),
    ("hide new files timeout", &["no"]),
    ("hide special files", &["no"]),
    ("hide unwriteable files", &["no"]),
    ("max disk size", &["no"]),
    ("msdfs proxy", &[]),
    ("nt pipe support", &["yes"]),
    ("only user", &["no"]),
    ("preexec close", &["no"]),
    ("root preexec close", &["no"]),
    ("server addresses", &[]),
    ("socket address", &["0.0.0.0"]),
    ("user", &[]),
    ("username", &[]),
    ("username map script", &[]),
    ("users", &[]),
];

/// More of them, with the values that restrict nothing and with what to do. They stop an import.
/// A file of rsmbd's own may have them from before, and has never been served with them.
const RESTRICTING_IN_SAMBA: &[(&str, &[&str], &str)] = &[
    (
        "acl_xattr:default acl style",
        &["posix", "everyone"],
        "give each file an ACL",
    ),
    (
        "acl_xattr:security_acl_name",
        &["security.ntacl"],
        "copy the ACLs to security.NTACL",
    ),
    ("change notify", &["yes"], "let clients watch directories"),
    (
        "honor change notify privilege",
        &["no"],
        "set \"hide unreadable\"",
    ),
    (
        "inherit permissions",
        &["no"],
        "set \"create mask\" and \"directory mask\"",
    ),
    (
        "rpc_server:lsarpc",
        &["embedded", "external"],
        "limit who may use [IPC$]",
    ),
    (
        "rpc_server:samr",
        &["embedded", "external"],
        "limit who may use [IPC$]",
    ),
    (
        "rpc_server:srvsvc",
        &["embedded", "external"],
        "set \"browseable = no\"",
    ),
];

/// The starts of the names of Samba's options that cannot open a share by being ignored.
const HARMLESS: &str = "acl, add, afs, init logon, rename user, \
    allow nt4, allow unsafe cluster upgrade, kdc, kerberos encryption types, \
    server schannel, server smb encryption over quic, require strong key, \
    old password allowed period, username level, username map cache time, include system, \
    admin users, aio, allocation roundup size, allow dcerpc, allow dns updates, \
    allow insecure wide links, block size, blocking locks, browse list, \
    case sensitive, client, csc policy, cups, debug, default case, delete, \
    dfree, disable netbios, disable spoolss, dns, domain logons, domain master, dos, ea support, \
    enable, encrypt passwords, fake oplocks, force printername, force unknown acl user, fruit:, \
    fstype, getwd cache, hide files, hostname lookups, idmap, inherit acls, \
    keepalive, kerberos method, kernel, lanman auth, ldap, level2 oplocks, \
    lm, load printers, local master, lock, log, lp, machine password timeout, mangle, mangling, \
    map acl inherit, map archive, map hidden, map readonly, map system, max log size, max mux, \
    max print jobs, max xmit, mdns, min receivefile size, msdfs, multicast dns register, \
    name resolve order, netbios, null passwords, os level, pam password change, \
    panic action, passdb, passwd, pid directory, posix locking, postexec, preexec, \
    preferred master, preserve case, print, private dir, read raw, recycle:, \
    registry shares, root postexec, root preexec, rpc, shadow:, short preserve case, \
    show add printer wizard, smb passwd file, smb1, socket options, \
    spotlight, state directory, cache directory, ncalrpc dir, strict, sync always, syslog, \
    template, time server, unix, use sendfile, usershare, veto oplock files, volume, wide links, \
    winbind, wins, write cache size, write raw";

/// An unknown option with one of these in its name was probably meant to keep someone out.
const TELLING: &[&str] = &[
    "allow", "deny", "denied", "valid", "restrict", "readonly", "encrypt", "signing", "users",
    "hosts", "veto", "require", "forbid",
];

/// Samba's VFS modules that restrict nothing.
const HARMLESS_MODULES: &str = "aio_fork aio_pthread audit btrfs cacheprime catia commit \
    crossrename dirsort extd_audit fileid full_audit io_uring preopen readahead \
    shadow_copy streams_depot syncops time_audit widelinks";

pub fn is_harmless_module(name: &str) -> bool {
    HARMLESS_MODULES.split(' ').any(|known| known == name)
}

/// Whether the option is an error, and what to say about it.
pub fn judge(key: &str, value: &str, dialect: Dialect) -> (bool, String) {
    let folded = fold_key(key);
    let ignored = (
        false,
        format!("\"{key}\" does not apply to rsmbd and is ignored"),
    );
    let spelled = bool::parse(value).map_or(unquote(value).to_lowercase(), |on| on.show());
    let is_lax = |lax: &[&str]| spelled.is_empty() || lax.contains(&spelled.as_str());
    let mut in_samba = RESTRICTING_IN_SAMBA.iter();
    if let Some((_, lax, remedy)) = in_samba.find(|(name, ..)| fold_key(name) == folded) {
        if is_lax(lax) {
            return ignored;
        }
        let message = format!(
            "\"{key} = {value}\" restricts access in Samba and not in rsmbd; {remedy}, and remove \
             this line"
        );
        return (dialect == Dialect::Samba, message);
    }
    if let Some((_, lax)) = RESTRICTING
        .iter()
        .find(|(name, _)| fold_key(name) == folded)
    {
        if is_lax(lax) {
            return ignored;
        }
        let advice = match folded.as_str() {
            "configbackend" => "use the output of `net conf list` in place of this file",
            _ => "remove it if the shares may be open without it",
        };
        return (
            true,
            format!(
                "\"{key} = {value}\" restricts access in a way that rsmbd cannot \
                               enforce; {advice}"
            ),
        );
    }
    let near = nearest(&folded);
    let is_slip = near.is_some_and(|(distance, _, guards)| guards && distance == 1);
    if !is_slip
        && HARMLESS
            .split(", ")
            .any(|start| folded.starts_with(&fold_key(start)))
    {
        return ignored;
    }
    let is_telling = TELLING.iter().any(|word| folded.contains(word));
    match near {
        Some((_, name, guards)) => (
            guards || is_telling,
            format!("unknown option \"{key}\"; did you mean \"{name}\"?"),
        ),
        None if is_telling => (
            true,
            format!(
                "unknown option \"{key}\" looks meant to restrict access; see rsmbd.conf(5) for \
             \"valid users\", \"hosts allow\" and \"read only\""
            ),
        ),
        None => (
            false,
            format!("unknown option \"{key}\" is ignored; see rsmbd.conf(5)"),
        ),
    }
}

/// The option that `folded` may be a misspelling of: its distance, name and whether it guards.
fn nearest(folded: &str) -> Option<(usize, &'static str, bool)> {
    const MAX_SLIPS: usize = 3;
    let own = Global::SPECS.iter().chain(Share::SPECS).flat_map(|spec| {
        spec.names
            .iter()
            .map(|name| (name.trim_start_matches('!'), spec.kind == Kind::Guard))
    });
    let others = RESTRICTING.iter().map(|(name, _)| *name).chain(["include"]);
    let length = folded.chars().count();
    let measured = own
        .chain(others.map(|name| (name, true)))
        .filter(|(name, _)| fold_key(name).len().abs_diff(length) <= MAX_SLIPS)
        .map(|(name, guards)| {
            let reversed: String = name.rsplit(' ').collect();
            let distance = |name: &str| strsim::damerau_levenshtein(folded, &fold_key(name));
            (distance(name).min(distance(&reversed) + 1), name, guards)
        });
    measured
        .filter(|(distance, name, _)| *distance <= (name.len() / 4).clamp(1, MAX_SLIPS))
        .min()
}
