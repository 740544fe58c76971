// SPDX-License-Identifier: GPL-2.0

//! Whom an entry of `valid users` and its like stands for.

use super::{names, Policy, UnixId};
use crate::{
    identity::Identity,
    principal::{domain_name, unix_name, with_backslash, DomainName, Principal},
    sid::Sid,
    text, unix,
    winbind::{self, Winbind},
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
        let (written, is_group) = (group.unwrap_or(entry), group.is_some());
        let local = || self.matches_here(written, is_group, user);
        let Some(name) = domain_name(&self.config.global, written) else {
            return local();
        };
        match self.matches_in_domain(&name, is_group, user) {
            Some(verdict) if name.is_bare => verdict.max(local()),
            Some(verdict) => verdict,
            None => local(),
        }
    }

    fn matches_here(&self, written: &str, is_group: bool, user: &Identity) -> Match {
        let name = &*with_backslash(&self.config.global, written);
        match (name.parse(), is_group) {
            (Ok(sid), false) => self.has_sid(&sid, user),
            (Ok(sid), true) => self.has_sid(&sid, user).min(Match::Maybe),
            (Err(_), true) => self.is_member(name, user),
            (Err(_), false) => self.is_user(name, user),
        }
    }

    /// None if the domain has no such name.
    fn matches_in_domain(
        &self,
        name: &DomainName,
        is_group: bool,
        user: &Identity,
    ) -> Option<Match> {
        let global = &self.config.global;
        let account = match name.domain {
            "" => name.name.into(),
            domain => format!("{domain}\\{}", name.name),
        };
        if !is_group && text::same_person(&account, &user.account) {
            return Some(Match::Yes);
        }
        if !user.has_domain_token() {
            let mapped = Principal::named(global, &account).and_then(|it| self.mapped(it));
            let is_mapped = !name.is_bare && mapped.is_some_and(|mapped| mapped == user.name);
            let verdict = Match::Yes.when(!is_group && is_mapped && user.is_authenticated());
            // For a local account, winbind is not asked: its access must not depend on the domain.
            if verdict == Match::Yes || !user.has_unread_groups() {
                return Some(verdict);
            }
            return Some(self.matches_mapped_user(name, is_group, user));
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

    /// A user whom `username map` has made a local one may be in any group of the domain.
    fn matches_mapped_user(&self, name: &DomainName, is_group: bool, user: &Identity) -> Match {
        // As for a domain's user, a bare name without @ is no group.
        if name.is_bare && !is_group {
            return Match::No;
        }
        if is_group && !name.is_bare {
            return Match::Maybe;
        }
        let winbind = Winbind::new(&self.config.global);
        let may_be_meant = || {
            Ok::<_, winbind::Error>(match winbind.lookup(name.domain, name.name)? {
                // A UPN need not have the account's name in it.
                Some((names::USER, sid)) if name.domain.is_empty() => {
                    let found = winbind.name(&sid)?;
                    text::same_person(&format!("{}\\{}", found.domain, found.name), &user.account)
                }
                Some((kind, _)) => kind != names::USER,
                None => false,
            })
        };
        may_be_meant().map_or(Match::Unanswered, |it| Match::Maybe.when(it))
    }

    pub(super) fn has_sid(&self, sid: &Sid, user: &Identity) -> Match {
        let has_id = |id| match id {
            UnixId::User(uid) => uid == user.uid,
            UnixId::Group(gid) => user.groups.contains(&gid),
        };
        if user.sids.contains(sid) || UnixId::from_sid(sid).is_some_and(has_id) {
            return Match::Yes;
        }
        // A domain's user whose groups are not known may have any SID of a domain.
        Match::Maybe.when(self.is_of_a_domain(sid) && user.has_unread_groups())
    }

    fn is_member(&self, group: &str, user: &Identity) -> Match {
        // A group that was imported from Samba comes before a Unix group of its name.
        let bare = unix_name(&self.config.global, group);
        let is_imported =
            bare != group && names::by_name(self, group).is_some_and(|it| it.kind != names::USER);
        match unix::group(if is_imported { group } else { bare }) {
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
