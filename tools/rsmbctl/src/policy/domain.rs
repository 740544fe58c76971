// SPDX-License-Identifier: GPL-2.0

//! Which Unix user a domain's user is. It is never a local one, unless `username map` says so.

use super::{member::MAX_DOMAIN_SIDS, Policy};
use crate::{identity::Identity, principal::Principal, sid::LOCAL_ACCOUNT, text, unix};
use nix::unistd::User;
use std::fmt;

/// Why a principal gets no identity.
#[derive(Debug, PartialEq)]
pub enum Unmapped {
    Unknown,
    /// The name of the local user that it would be taken for.
    Local(String),
    BelowMinimumUid,
    OtherDomain,
    /// winbind has no uid for it.
    OutOfRange,
    TooManyGroups,
    /// Why it could not be looked up.
    Undecided(String),
}

impl fmt::Display for Unmapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => write!(f, "no Unix account"),
            Self::Local(name) => write!(
                f,
                "{name} is a local user; if they are one person, say so in \"username map\""
            ),
            Self::BelowMinimumUid => write!(f, "the uid is below \"min domain uid\""),
            Self::OtherDomain => write!(f, "refused by \"allow trusted domains = no\""),
            Self::OutOfRange => write!(
                f,
                "winbind has no uid for this user; see the id range (\"idmap config\") in smb.conf"
            ),
            Self::TooManyGroups => write!(f, "in more than {MAX_DOMAIN_SIDS} groups"),
            Self::Undecided(cause) => write!(f, "cannot look up the user: {cause}"),
        }
    }
}

impl Policy {
    /// The Unix user that `username map` gives this principal.
    pub(super) fn mapped<'a>(&'a self, principal: Principal<'a>) -> Option<&'a str> {
        let config = &self.config;
        config.user_map.unix_user(&config.global, principal)
    }

    /// The identity of `principal`, which krb5.conf turns into `local_name`, or into nothing.
    pub fn domain_user(&self, principal: &str, local_name: &str) -> Result<Identity, Unmapped> {
        let global = &self.config.global;
        let parsed = Principal::parse(principal).ok_or(Unmapped::Unknown)?;
        if !global.trusted_domains && !text::same(parsed.realm, &global.realm) {
            return Err(Unmapped::OtherDomain);
        }
        let mapped = self.mapped(parsed);
        let user = match mapped {
            Some(name) => exact_user(name).ok_or(Unmapped::Unknown)?,
            None => {
                let is_ours = text::same(parsed.realm, &global.realm);
                let windows_name = format!("{}\\{}", global.workgroup, parsed.user);
                let windows_name = if is_ours { windows_name.as_str() } else { "" };
                directory_user([local_name, principal, windows_name])?
            }
        };
        if user.uid.as_raw() < global.min_domain_uid.0 {
            return Err(Unmapped::BelowMinimumUid);
        }
        let identity = self.authenticated(&user, mapped.is_some());
        let mut identity = identity.ok_or(Unmapped::Unknown)?;
        identity.sids.extend(mapped.map(|_| LOCAL_ACCOUNT));
        (identity.domain, identity.principal) = (parsed.realm.into(), principal.into());
        Ok(identity)
    }

    /// The same for a session that logged on earlier. A name from the map lasts only as the map does.
    pub(super) fn domain_user_again(&self, earlier: &Identity) -> Result<Identity, Unmapped> {
        let was_mapped = earlier.sids.contains(&LOCAL_ACCOUNT);
        let local_name = if was_mapped { "" } else { &earlier.name };
        self.domain_user(&earlier.principal, local_name)
    }
}

/// The spelling must be exact: to an MIT KDC, Alice and alice are two people.
pub(super) fn exact_user(name: &str) -> Option<User> {
    User::from_name(name).ok()?
}

/// The first of `names` that NSS knows as a user of a domain.
fn directory_user(names: [&str; 3]) -> Result<User, Unmapped> {
    let mut refusal = Unmapped::Unknown;
    let given = names.into_iter().filter(|name| !name.is_empty());
    for user in given.filter_map(exact_user) {
        // Files, groups and homes go by uid or by name, so neither may be a local user's.
        let namesakes =
            unix::local_namesakes(&user).map_err(|error| Unmapped::Undecided(error.to_string()))?;
        // An entry such as alice@FIRM.TEST in /etc/passwd is made for the domain's user.
        let is_local = |name: &String| Principal::split(name).is_none();
        match namesakes.into_iter().find(is_local) {
            Some(name) => refusal = Unmapped::Local(name),
            None => return Ok(user),
        }
    }
    Err(refusal)
}
