// SPDX-License-Identifier: GPL-2.0

//! Kerberos principals, and the two ways to write one: `user@REALM` and `DOMAIN\user`.

use crate::{config::Global, sid::Sid, text};
use std::borrow::Cow;

/// The domains of names that a member keeps for itself, beside its own name.
const LOCAL_DOMAINS: [&str; 4] = ["BUILTIN", "NT AUTHORITY", "Unix User", "Unix Group"];

/// A name that a member has to ask winbind about.
pub struct DomainName<'a> {
    /// Empty for a UPN.
    pub domain: &'a str,
    pub name: &'a str,
    /// Whether it was written without a domain, and so may be a local name too.
    pub is_bare: bool,
}

fn is_local_domain(global: &Global, domain: &str) -> bool {
    let mut own = LOCAL_DOMAINS.into_iter().chain([&*global.netbios_name]);
    own.any(|own| text::same(own, domain))
}

/// `written` with a backslash for the `winbind separator` after one of this machine's domains.
/// Other names stay as they are, since NSS may know them in that form.
pub fn with_backslash<'a>(global: &Global, written: &'a str) -> Cow<'a, str> {
    match written.split_once(global.separator.0) {
        Some((domain, name)) if is_local_domain(global, domain) => {
            format!("{domain}\\{name}").into()
        }
        _ => written.into(),
    }
}

/// The name to look up in NSS: `written` without the server's name before it.
pub fn unix_name<'a>(global: &Global, written: &'a str) -> &'a str {
    match written.split_once(['\\', global.separator.0]) {
        Some((domain, name)) if text::same(domain, &global.netbios_name) => name,
        _ => written,
    }
}

/// None on a standalone server, and for a name that can only be a local one.
pub fn domain_name<'a>(global: &'a Global, written: &'a str) -> Option<DomainName<'a>> {
    let (domain, name, is_bare) = match written.split_once(['\\', global.separator.0]) {
        Some((domain, name)) => (domain, name, false),
        None if written.contains('@') => ("", written, false),
        None => (global.workgroup.as_str(), written, true),
    };
    let is_local = is_local_domain(global, domain)
        || is_bare && !global.default_domain
        || written.parse::<Sid>().is_ok();
    (global.is_member() && !is_local).then_some(DomainName {
        domain,
        name,
        is_bare,
    })
}

/// A user of a domain.
#[derive(Clone, Copy)]
pub struct Principal<'a> {
    pub user: &'a str,
    pub realm: &'a str,
}

impl<'a> Principal<'a> {
    /// From `user@REALM`, as a ticket has it.
    pub fn parse(principal: &'a str) -> Option<Self> {
        let (user, realm) = principal.rsplit_once('@')?;
        Some(Self { user, realm })
    }

    /// The user and the domain of a name that an administrator wrote, if it has a domain.
    pub fn split(name: &str) -> Option<(&str, &str)> {
        let windows = name.split_once('\\').map(|(domain, user)| (user, domain));
        windows.or(name.rsplit_once('@'))
    }

    /// The principal that an administrator means by `name`, if it has a domain.
    pub fn named(global: &'a Global, name: &'a str) -> Option<Self> {
        let (user, domain) = Self::split(name)?;
        let is_workgroup = text::same(domain, &global.workgroup) && !global.realm.is_empty();
        let realm = if is_workgroup { &global.realm } else { domain };
        Some(Self { user, realm })
    }

    /// Whether `domain` is its realm, or the workgroup that stands for that.
    pub fn is_in(self, global: &Global, domain: &str) -> bool {
        text::same(domain, self.realm)
            || text::same(domain, &global.workgroup) && text::same(self.realm, &global.realm)
    }

    /// Case counts only before an @: to an MIT KDC, Alice and alice are two people.
    pub fn is_called(self, global: &Global, name: &str) -> bool {
        Self::split(name).is_some_and(|(user, domain)| {
            let is_user =
                user == self.user || name.contains('\\') && text::same_person(user, self.user);
            is_user && self.is_in(global, domain)
        })
    }
}
