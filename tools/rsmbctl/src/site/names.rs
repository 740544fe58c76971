// SPDX-License-Identifier: GPL-2.0

//! The names of SIDs, for the Security tab.

use super::{Site, GUEST_RID, USERS_RID};
use crate::{sid::Sid, status::Status, text, unix};

// SID_NAME_USE (MS-LSAT 2.2.13)
const USER: u16 = 1;
const GROUP: u16 = 2;
const DOMAIN: u16 = 3;
const ALIAS: u16 = 4;
const WELL_KNOWN_GROUP: u16 = 5;
pub const UNKNOWN: u16 = 8;

const NT_AUTHORITY: &str = "NT AUTHORITY";
pub const BUILTIN: &str = "BUILTIN";
pub const UNIX_USER: &str = "Unix User";
const UNIX_GROUP: &str = "Unix Group";

/// From MS-LSAT 3.1.1.1.1 and MS-DTYP 2.4.2.4.
const WELL_KNOWN: &[(u64, &[u32], &str, &str)] = &[
    (1, &[0], "", "Everyone"),
    (3, &[0], "", "CREATOR OWNER"),
    (3, &[1], "", "CREATOR GROUP"),
    (3, &[4], "", "OWNER RIGHTS"),
    (5, &[2], NT_AUTHORITY, "NETWORK"),
    (5, &[4], NT_AUTHORITY, "INTERACTIVE"),
    (5, &[7], NT_AUTHORITY, "ANONYMOUS LOGON"),
    (5, &[11], NT_AUTHORITY, "Authenticated Users"),
    (5, &[18], NT_AUTHORITY, "SYSTEM"),
    (5, &[32, 544], BUILTIN, "Administrators"),
    (5, &[32, 545], BUILTIN, "Users"),
    (5, &[32, 546], BUILTIN, "Guests"),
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
        let split = self.sid.split().filter(|_| self.kind != DOMAIN);
        split.unwrap_or((self.sid.clone(), u32::MAX))
    }
}

/// All that have a name without being an account or a Unix group.
fn fixed(site: &Site) -> impl Iterator<Item = Trustee> + '_ {
    let (machine, own) = (&site.accounts.machine_sid, site.name());
    let local = [
        Trustee::new(machine.clone(), DOMAIN, own, own),
        Trustee::new(Sid::builtin(), DOMAIN, BUILTIN, BUILTIN),
        Trustee::new(machine.with(GUEST_RID), USER, own, "Guest"),
        Trustee::new(machine.with(USERS_RID), GROUP, own, "None"),
    ];
    let well_known = WELL_KNOWN.iter().map(|&(authority, parts, domain, name)| {
        let kind = if domain == BUILTIN {
            ALIAS
        } else {
            WELL_KNOWN_GROUP
        };
        Trustee::new(Sid::new(authority, parts), kind, domain, name)
    });
    let imported = site.accounts.groups.iter().map(|group| {
        let is_builtin = group.sid.rid_in(&Sid::builtin()).is_some();
        let kind = if group.is_alias { ALIAS } else { GROUP };
        let domain = if is_builtin { BUILTIN } else { site.name() };
        Trustee::new(group.sid.clone(), kind, domain, &group.name)
    });
    imported.chain(local).chain(well_known)
}

pub fn by_sid(site: &Site, sid: &Sid) -> Option<Trustee> {
    let found = |kind, domain, name: &str| Trustee::new(sid.clone(), kind, domain, name);
    let (domain, rid) = sid.split()?;
    match site.accounts.by_rid(rid) {
        Some(account) if domain == site.accounts.machine_sid => {
            Some(found(USER, site.name(), &account.name))
        }
        _ if domain == Sid::unix_users() => {
            Some(found(USER, UNIX_USER, &unix::user_by_id(rid)?.name))
        }
        _ if domain == Sid::unix_groups() => {
            Some(found(GROUP, UNIX_GROUP, &unix::group_name(rid)?))
        }
        _ => fixed(site).find(|known| known.sid == *sid),
    }
}

/// `name` or `domain\name`.
pub fn by_name(site: &Site, qualified: &str) -> Option<Trustee> {
    let (domain, name) = qualified.split_once('\\').unwrap_or(("", qualified));
    let within = |own: &str| domain.is_empty() || text::same(domain, own);
    let account = || {
        Some(
            site.accounts
                .machine_sid
                .with(site.accounts.find(name)?.rid),
        )
    };
    let known = || fixed(site).find(|known| within(&known.domain) && text::same(&known.name, name));
    let user = || Some(Sid::unix_users().with(unix::user(name)?.uid.as_raw()));
    let group = || Some(Sid::unix_groups().with(unix::group(name).ok()??));
    // Only NSS can say who a name in another domain is.
    let in_domain = || match unix::user(qualified) {
        Some(user) => Some(site.user_sid(&user)),
        None => Some(Sid::unix_groups().with(unix::group(qualified).ok()??)),
    };
    let sid = account()
        .filter(|_| within(site.name()))
        .or_else(|| Some(known()?.sid))
        .or_else(|| within(UNIX_USER).then(user)?)
        .or_else(|| within(UNIX_GROUP).then(group)?)
        .or_else(|| (!within(site.name())).then(in_domain)?)?;
    by_sid(site, &sid)
}

/// The result of a call that translates many at once.
pub fn outcome(found: &[Option<Trustee>]) -> u32 {
    match found.iter().flatten().count() {
        mapped if mapped == found.len() => Status::SUCCESS.0,
        0 => Status::NONE_MAPPED.0,
        _ => Status::SOME_NOT_MAPPED.0,
    }
}
