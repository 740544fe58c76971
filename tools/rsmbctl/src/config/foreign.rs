// SPDX-License-Identifier: GPL-2.0

//! Options that rsmbd does not have: is it safe to go on without them?

use super::{
    differences::{self, has_prefix_in},
    options::{Global, Kind, Share},
    problem::Severity,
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
    ("hide unwriteable files", &["no"]),
    ("max disk size", &["no"]),
    ("msdfs proxy", &[]),
    ("nt pipe support", &["yes"]),
    ("only user", &["no"]),
    ("preexec close", &["no"]),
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

/// The starts of the names of Samba's further options that cannot open a share by being ignored.
const HARMLESS: &str = "acl, add, afs, init logon, rename user, allow nt4, \
    allow unsafe cluster upgrade, kdc, kerberos encryption types, server schannel, \
    server smb encryption over quic, require strong key, old password allowed period, \
    username level, username map cache time, include system, allow dcerpc, \
    allow dns updates, allow insecure wide links, block size, browse list, default case, delete, \
    dfree, dns, domain logons, dos, enable, fake oplocks, force printername, \
    force unknown acl user, fruit:, fstype, hostname lookups, keepalive, kernel, ldap, \
    lock, log, mangle, mangling, map archive, map hidden, map readonly, map system, msdfs, \
    netbios, passdb, postexec, preexec, print, recycle:, root postexec, rpc, shadow:, spotlight, \
    strict, unix, volume, wins";

/// An unknown option with one of these in its name was probably meant to keep someone out.
const TELLING: &[&str] = &[
    "allow", "deny", "denied", "valid", "restrict", "readonly", "encrypt", "signing", "users",
    "hosts", "veto", "require", "forbid",
];

/// How much it matters that the option is ignored, and what to say about it.
pub fn judge(key: &str, value: &str, dialect: Dialect) -> (Severity, String) {
    let folded = fold_key(key);
    let note = (Severity::Note, format!("\"{key}\" has no meaning here"));
    let spelled = bool::parse(value).map_or(unquote(value).to_lowercase(), |on| on.show());
    let is_lax = |lax: &[&str]| spelled.is_empty() || lax.contains(&spelled.as_str());
    let mut in_samba = RESTRICTING_IN_SAMBA.iter();
    if let Some((_, lax, remedy)) = in_samba.find(|(name, ..)| fold_key(name) == folded) {
        if is_lax(lax) {
            return note;
        }
        let message = format!(
            "\"{key} = {value}\" restricts access in Samba and not in rsmbd; {remedy}, and remove \
             this line"
        );
        return (Severity::error_if(dialect == Dialect::Samba), message);
    }
    if let Some((_, lax)) = RESTRICTING
        .iter()
        .find(|(name, _)| fold_key(name) == folded)
    {
        if is_lax(lax) {
            return note;
        }
        let advice = match folded.as_str() {
            "configbackend" => "use the output of `net conf list` in place of this file",
            _ => "remove it if the shares may be open without it",
        };
        return (
            Severity::Error,
            format!(
                "\"{key} = {value}\" restricts access in a way that rsmbd cannot \
                               enforce; {advice}"
            ),
        );
    }
    let near = nearest(&folded);
    let is_slip = near.is_some_and(|(distance, _, guards)| guards && distance == 1);
    match differences::of_option(&folded, is_lax) {
        _ if is_slip => {}
        Some("") => return note,
        Some(difference) => {
            let message = format!("\"{key} = {value}\" is ignored: {difference}");
            return (Severity::Warning, message);
        }
        None if differences::is_of_winbind(&folded) => {
            return (
                Severity::Note,
                format!("winbind reads \"{key}\" from smb.conf"),
            );
        }
        None if has_prefix_in(HARMLESS, &folded) => {
            let message = format!("rsmbd has no option \"{key}\"; it is ignored");
            return (Severity::Warning, message);
        }
        None => {}
    }
    let is_telling = TELLING.iter().any(|word| folded.contains(word));
    match near {
        Some((_, name, guards)) => (
            Severity::error_if(guards || is_telling),
            format!("unknown option \"{key}\"; did you mean \"{name}\"?"),
        ),
        None if is_telling => (
            Severity::Error,
            format!(
                "unknown option \"{key}\" looks meant to restrict access; see rsmbd.conf(5) for \
             \"valid users\", \"hosts allow\" and \"read only\""
            ),
        ),
        None => (
            Severity::Warning,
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
