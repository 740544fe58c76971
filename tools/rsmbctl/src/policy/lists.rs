// SPDX-License-Identifier: GPL-2.0

//! Whom an entry of `valid users` and its like stands for.

use super::{names, Policy, UnixId};
use crate::{
    identity::Identity,
    principal::{domain_name, Principal},
    sid::Sid,
    text, unix,
};
use nix::unistd::User;

/// Whether an entry stands for a user. A list that admits needs `Yes`; one that denies, `Maybe`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    Maybe,
    /// winbind could have told, and did not.
    Unanswered,
    Yes,
}

impl Match {
    fn when(self, condition: bool) -> Self {
        if condition {
            self
        } else {
            Self::No
        }
    }
}

/// sssd can give a domain's user the name of a local one, so the name alone does not tell.
fn is_same(named: &User, user: &Identity) -> bool {
    named.name == user.name && named.uid.as_raw() == user.uid
}

impl Policy {
    /// `entry` is a user, a SID, or a group with @ or + before it.
    pub(super) fn matches(&self, entry: &str, user: &Identity) -> Match {
        let group = entry.strip_prefix(['@', '+']);
        let name = group.unwrap_or(entry);
        if let Some(verdict) = self.matches_in_domain(name, group.is_some(), user) {
            return verdict;
        }
        match (name.parse(), group) {
            (Ok(sid), None) => self.has_sid(&sid, user),
            (Ok(sid), Some(_)) => self.has_sid(&sid, user).min(Match::Maybe),
            (Err(_), Some(group)) => self.is_member(group, user),
            (Err(_), None) => self.is_user(entry, user),
        }
    }

    /// None unless this server is a member, and `written` is a name in a domain.
    fn matches_in_domain(&self, written: &str, is_group: bool, user: &Identity) -> Option<Match> {
        let global = &self.config.global;
        let name = domain_name(global, written)?;
        let account = format!("{}\\{}", name.domain, name.name);
        if !is_group && text::same_person(&account, &user.account) {
            return Some(Match::Yes);
        }
        // For a local account, winbind is not asked: its access must not depend on the domain.
        if !user.has_domain_token() {
            if name.is_bare {
                return None;
            }
            let account = if name.domain.is_empty() {
                written
            } else {
                &account
            };
            let mapped = Principal::named(global, account).and_then(|it| self.mapped(it));
            let is_mapped = mapped.is_some_and(|mapped| mapped == user.name);
            return Some(Match::Yes.when(!is_group && is_mapped && user.is_authenticated()));
        }
        match self.winbind()?.lookup(name.domain, name.name) {
            // As in Samba, a group needs its @ to admit anybody.
            Ok(Some((kind, sid))) if is_group == (kind == names::USER) => {
                (!name.is_bare).then(|| Match::Maybe.when(user.sids.contains(&sid)))
            }
            Ok(Some((_, sid))) => Some(Match::Yes.when(user.sids.contains(&sid))),
            Ok(None) => None,
            Err(_) => Some(Match::Unanswered),
        }
    }

    pub(super) fn has_sid(&self, sid: &Sid, user: &Identity) -> Match {
        let has_id = |id| match id {
            UnixId::User(uid) => uid == user.uid,
            UnixId::Group(gid) => user.groups.contains(&gid),
        };
        if user.sids.contains(sid) || UnixId::from_sid(sid).is_some_and(has_id) {
            return Match::Yes;
        }
        // A standalone server reads no PAC, so a Kerberos user may have any SID of a domain.
        Match::Maybe.when(self.is_of_a_domain(sid) && user.has_unread_groups())
    }

    fn is_member(&self, group: &str, user: &Identity) -> Match {
        match unix::group(group) {
            Ok(Some(gid)) => Match::Yes.when(user.groups.contains(&gid)),
            Ok(None) => {
                let unknown = Match::Maybe
                    .when(user.has_unread_groups() && Principal::split(group).is_some());
                self.has_windows_name(group, user).unwrap_or(unknown)
            }
            Err(_) => Match::Maybe,
        }
    }

    /// For the names that only the Security tab knows, such as Everyone or a group from Samba.
    fn has_windows_name(&self, name: &str, user: &Identity) -> Option<Match> {
        let sid = names::by_name(self, name)?.sid;
        let is_imported = self.accounts.group(&sid).is_some();
        let certainty = if is_imported || user.has_domain_token() {
            Match::Yes
        } else {
            Match::Maybe
        };
        Some(certainty.when(user.sids.contains(&sid)))
    }

    fn is_user(&self, name: &str, user: &Identity) -> Match {
        let global = &self.config.global;
        if user.has_domain_token() {
            return match unix::user(name) {
                Some(named) => Match::Yes.when(named.uid.as_raw() == user.uid),
                None => {
                    (self.has_windows_name(name, user)).map_or(Match::No, |it| it.min(Match::Maybe))
                }
            };
        }
        let principal = Principal::parse(&user.principal);
        let mapped = Principal::named(global, name).and_then(|named| self.mapped(named));
        let is_named = match principal {
            Some(principal) => principal.is_called(global, name),
            None => user.is_authenticated() && mapped == Some(&user.name),
        };
        if is_named {
            return Match::Yes;
        }
        match (unix::find_user(name), Principal::split(name)) {
            (Ok(Some(named)), _) => Match::Yes.when(is_same(&named, user)),
            (Err(_), _) => Match::Maybe,
            _ if text::same(name, &user.name) => Match::Yes,
            _ if mapped.is_some() && principal.is_none() => {
                // A map with * keeps the entry's spelling, which need not be the Unix user's.
                Match::Maybe.when(mapped.is_some_and(|mapped| text::same(mapped, &user.name)))
            }
            (_, Some((bare, domain))) => self.is_user_of(domain, bare, user),
            (_, None) => self.has_windows_name(name, user).unwrap_or(Match::No),
        }
    }

    /// For a name with a domain that NSS does not know in that form.
    fn is_user_of(&self, domain: &str, name: &str, user: &Identity) -> Match {
        let global = &self.config.global;
        let principal = Principal::parse(&user.principal);
        let is_from_domain = principal.is_some_and(|it| self.mapped(it).is_none());
        let is_own_domain = principal.is_some_and(|it| it.is_in(global, domain));
        let has_name = match unix::user(name) {
            Some(named) => is_same(&named, user),
            None => text::same(name, &user.name),
        };
        let is_server = text::same(domain, self.name());
        let is_in_domain = if is_from_domain {
            is_own_domain
        } else {
            is_server
        };
        if has_name && is_in_domain {
            return Match::Yes;
        }
        // It names nobody for certain, so whoever it may have been written for stays out.
        let is_near = is_server
            || is_own_domain
            || text::same(domain, &global.workgroup)
            || text::same(domain, names::UNIX_USER);
        let has_name = has_name || principal.is_some_and(|it| text::same(it.user, name));
        Match::Maybe.when(is_near && has_name)
    }
}
