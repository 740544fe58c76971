// SPDX-License-Identifier: GPL-2.0

//! The names of SIDs, for the Security tab.

use super::{Policy, UnixId, GUEST_RID, USERS_RID};
use crate::{
    principal::{domain_name, with_backslash, Principal},
    sid::{self, Sid},
    status::Status,
    text, unix,
};
use proto::security::posix::{UNIX_GROUPS, UNIX_USERS};

// SID_NAME_USE (MS-LSAT 2.2.13)
pub const USER: u16 = 1;
const GROUP: u16 = 2;
const DOMAIN: u16 = 3;
const ALIAS: u16 = 4;
const WELL_KNOWN_GROUP: u16 = 5;
pub const UNKNOWN: u16 = 8;

const NT_AUTHORITY: &str = "NT AUTHORITY";
pub const BUILTIN: &str = "BUILTIN";
pub const UNIX_USER: &str = "Unix User";
pub const UNIX_GROUP: &str = "Unix Group";

/// From MS-LSAT 3.1.1.1.1 and MS-DTYP 2.4.2.4.
const WELL_KNOWN: &[(Sid, &str, &str)] = &[
    (Sid::new(1, 0), "", "Everyone"),
    (Sid::new(3, 0), "", "CREATOR OWNER"),
    (Sid::new(3, 1), "", "CREATOR GROUP"),
    (Sid::new(3, 4), "", "OWNER RIGHTS"),
    (Sid::new(5, 2), NT_AUTHORITY, "NETWORK"),
    (Sid::new(5, 4), NT_AUTHORITY, "INTERACTIVE"),
    (Sid::new(5, 7), NT_AUTHORITY, "ANONYMOUS LOGON"),
    (Sid::new(5, 11), NT_AUTHORITY, "Authenticated Users"),
    (Sid::new(5, 18), NT_AUTHORITY, "SYSTEM"),
    (Sid::new(5, 19), NT_AUTHORITY, "LOCAL SERVICE"),
    (Sid::new(5, 20), NT_AUTHORITY, "NETWORK SERVICE"),
    (sid::member(sid::BUILTIN, 544), BUILTIN, "Administrators"),
    (sid::member(sid::BUILTIN, 545), BUILTIN, "Users"),
    (sid::member(sid::BUILTIN, 546), BUILTIN, "Guests"),
    (sid::member(sid::BUILTIN, 551), BUILTIN, "Backup Operators"),
];

/// A user, group or domain that an ACL can name.
#[derive(Clone)]
pub struct Trustee {
    pub sid: Sid,
    pub kind: u16,
    pub domain: String,
    pub name: String,
}

impl Trustee {
    fn new(sid: Sid, kind: u16, domain: &str, name: &str) -> Self {
        Self {
            sid,
            kind,
            domain: domain.into(),
            name: name.into(),
        }
    }

    /// A domain has no RID.
    pub fn domain_and_rid(&self) -> (Sid, u32) {
        let split = self.sid.split_rid().filter(|_| self.kind != DOMAIN);
        split.unwrap_or((self.sid, u32::MAX))
    }
}

/// All that have a name without being an account or a Unix group.
fn fixed(policy: &Policy) -> impl Iterator<Item = Trustee> + '_ {
    let (accounts, own) = (&policy.accounts, policy.name());
    let local = [
        Trustee::new(accounts.machine_sid, DOMAIN, own, own),
        Trustee::new(sid::BUILTIN, DOMAIN, BUILTIN, BUILTIN),
        Trustee::new(accounts.sid(GUEST_RID), USER, own, "Guest"),
        Trustee::new(accounts.sid(USERS_RID), GROUP, own, "None"),
    ];
    let well_known = WELL_KNOWN.iter().map(|&(sid, domain, name)| {
        let kind = if domain == BUILTIN {
            ALIAS
        } else {
            WELL_KNOWN_GROUP
        };
        Trustee::new(sid, kind, domain, name)
    });
    let imported = policy.accounts.groups.iter().map(|group| {
        let is_builtin = group.sid.rid_in(&sid::BUILTIN).is_some();
        let kind = if group.is_alias { ALIAS } else { GROUP };
        let domain = if is_builtin { BUILTIN } else { policy.name() };
        Trustee::new(group.sid, kind, domain, &group.name)
    });
    imported.chain(local).chain(well_known)
}

pub fn by_sid(policy: &Policy, sid: &Sid) -> Option<Trustee> {
    let found = |kind, domain: &str, name: &str| Trustee::new(*sid, kind, domain, name);
    let (domain, rid) = sid.split_rid()?;
    match policy.accounts.by_rid(rid) {
        Some(account) if domain == policy.accounts.machine_sid => {
            Some(found(USER, policy.name(), &account.name))
        }
        _ if domain == UNIX_USERS => Some(found(USER, UNIX_USER, &unix::user_by_id(rid)?.name)),
        _ if domain == UNIX_GROUPS => Some(found(GROUP, UNIX_GROUP, &unix::group_name(rid)?)),
        _ if policy.is_of_a_domain(sid) => {
            let known = policy.winbind()?.name(sid).ok()?;
            Some(found(known.kind, &known.domain, &known.name))
        }
        _ => fixed(policy).find(|known| known.sid == *sid),
    }
}

/// Like [`by_name`], and on a member also in the domain, where a bare name is tried last.
pub fn by_any_name(policy: &Policy, written: &str) -> Option<Trustee> {
    let global = &policy.config.global;
    let in_domain = |written| {
        let name = domain_name(global, written)?;
        let (_, sid) = policy.winbind()?.lookup(name.domain, name.name).ok()??;
        by_sid(policy, &sid)
    };
    let in_workgroup = format!("{}\\{written}", global.workgroup);
    in_domain(written)
        .or_else(|| by_name(policy, written))
        .or_else(|| {
            Principal::split(written)
                .is_none()
                .then(|| in_domain(&in_workgroup))?
        })
}

/// `name` or `domain\name`.
pub fn by_name(policy: &Policy, qualified: &str) -> Option<Trustee> {
    let qualified = &*with_backslash(&policy.config.global, qualified);
    let (domain, name) = qualified.split_once('\\').unwrap_or(("", qualified));
    let within = |own: &str| domain.is_empty() || text::same(domain, own);
    let account = || Some(policy.accounts.sid(policy.accounts.find(name)?.rid));
    let known =
        || fixed(policy).find(|known| within(&known.domain) && text::same(&known.name, name));
    let user = || Some(UnixId::User(unix::user(name)?.uid.as_raw()).to_sid());
    let group = || Some(UnixId::Group(unix::group(name).ok()??).to_sid());
    // Only NSS can say who a name in another domain is.
    let in_domain = || match unix::user(qualified) {
        Some(user) => Some(policy.user_sid(&user)),
        None => Some(UnixId::Group(unix::group(qualified).ok()??).to_sid()),
    };
    let sid = account()
        .filter(|_| within(policy.name()))
        .or_else(|| Some(known()?.sid))
        .or_else(|| within(UNIX_USER).then(user)?)
        .or_else(|| within(UNIX_GROUP).then(group)?)
        .or_else(|| (!within(policy.name())).then(in_domain)?)?;
    by_sid(policy, &sid)
}

/// The result of a call that translates many at once.
pub fn outcome(found: &[Option<Trustee>]) -> u32 {
    match found.iter().flatten().count() {
        mapped if mapped == found.len() => Status::SUCCESS.0,
        0 => Status::NONE_MAPPED.0,
        _ => Status::SOME_NOT_MAPPED.0,
    }
}
