// SPDX-License-Identifier: GPL-2.0

//! The users of a domain that this server is a member of.
//!
//! As on Windows, a token is fixed at the logon. So a session needs winbind no more after that.

use super::{domain::exact_user, names, Policy, UnixId, Unmapped};
use crate::{
    identity::Identity,
    principal::{domain_name, unix_name, Principal},
    sid::{self, Sid},
    text, unix,
    winbind::{self, Id, Winbind},
};

/// Windows allows 1,024. An identity has to fit into one netlink attribute.
pub const MAX_DOMAIN_SIDS: usize = 1500;
const DOMAIN_ADMINS_RID: u32 = 512;
const DOMAIN_GUESTS_RID: u32 = 514;
/// Beside those of domains, the SIDs that a domain may put into a token: This Organization, Other
/// Organization, and those that say how the user logged on (MS-DTYP 2.4.2.4).
const ASSERTIONS: [Sid; 6] = [
    Sid::new(5, 15),
    Sid::new(5, 1000),
    Sid::new(5, 64),
    Sid::new(5, 65),
    Sid::new(18, 1),
    Sid::new(18, 2),
];

impl From<winbind::Error> for Unmapped {
    fn from(error: winbind::Error) -> Self {
        Self::Undecided(error.to_string())
    }
}

impl Policy {
    pub fn winbind(&self) -> Option<Winbind> {
        Winbind::of(&self.config.global)
    }

    pub(super) fn is_of_a_domain(&self, sid: &Sid) -> bool {
        sid.starts_with(&sid::NT_NON_UNIQUE) && !sid.starts_with(&self.accounts.machine_sid)
    }

    /// The identity of a user whom the domain has vouched for.
    pub fn member_user(
        &self,
        winbind: Winbind,
        logon: &winbind::Logon,
    ) -> Result<Identity, Unmapped> {
        let own_domain = winbind.domain_sid(&self.config.global.workgroup)?;
        if !self.is_credible(logon, &winbind.membership()?.machine, &own_domain) {
            return Err(Unmapped::Unknown);
        }
        let account = format!("{}\\{}", logon.domain, logon.name);
        let identity = match self.mapped_account(&account) {
            Some(name) => self.mapped_member(name, &account)?,
            None => self.token(winbind, &account, &logon.sids)?,
        };
        self.admit_member(identity)
    }

    /// Whether the names of `logon` can be gone by. `machine` is winbind's name for this one.
    pub(super) fn is_credible(
        &self,
        logon: &winbind::Logon,
        machine: &str,
        own_domain: &Sid,
    ) -> bool {
        let (global, is) = (&self.config.global, |name| text::same(&logon.domain, name));
        // The names become parts of paths.
        let is_odd =
            |name: &String| name.contains(['/', '\\']) || name.trim_matches('.').is_empty();
        // A trusted domain must not pass its users off as ours, to be mapped or to administer.
        let is_ours = (logon.sids.first()).is_some_and(|it| it.rid_in(own_domain).is_some());
        let claims_ours = is(&global.workgroup) || is(&global.realm);
        // winbind would also vouch for the accounts that Samba had on this machine.
        !is(machine) && is_ours == claims_ours && !is_odd(&logon.domain) && !is_odd(&logon.name)
    }

    /// The identity of a session that logged on earlier, under today's configuration.
    pub(super) fn member_user_again(&self, earlier: &Identity) -> Result<Identity, Unmapped> {
        let identity = match self.mapped_account(&earlier.account) {
            _ if !self.config.global.is_member() => return Err(Unmapped::Unknown),
            Some(name) => self.mapped_member(name, &earlier.account)?,
            None if earlier.has_domain_token() => self.with_current_groups(earlier),
            None => return Err(Unmapped::Unknown),
        };
        self.admit_member(Identity {
            principal: earlier.principal.clone(),
            ..identity
        })
    }

    /// Whoever leaves a group of this machine must not keep it until the next logon.
    pub(super) fn with_current_groups(&self, earlier: &Identity) -> Identity {
        let (accounts, mut now) = (&self.accounts, earlier.clone());
        let is_local =
            |sid: &Sid| sid.starts_with(&sid::BUILTIN) || sid.starts_with(&accounts.machine_sid);
        // The user's and the primary group's keep their places.
        let others = now.sids.split_off(now.sids.len().min(2));
        now.sids
            .extend(others.into_iter().filter(|sid| !is_local(sid)));
        let defaults = self.default_groups(&now.account, &now.sids);
        now.sids.extend(defaults);
        // winbind gives an alias's members its gid, which counts only if Unix lists the user too.
        let aliases = || accounts.groups.iter().filter(|group| group.is_alias);
        let is_listed = |gid: &u32| {
            listed_groups(&now.name, now.uid, now.gid).is_some_and(|all| all.contains(gid))
        };
        let (mut gids, doubtful): (Vec<u32>, Vec<u32>) = (earlier.groups.iter())
            .partition(|&gid| aliases().all(|it| it.gid != Some(*gid)) || is_listed(gid));
        accounts.add_group_sids(&gids, &mut now.sids);
        let is_earned =
            |gid: &u32| aliases().any(|it| it.gid == Some(*gid) && now.sids.contains(&it.sid));
        gids.extend(doubtful.into_iter().filter(is_earned));
        gids.sort_unstable();
        Identity {
            groups: gids,
            ..now
        }
    }

    /// The built-in groups that a domain's user with `sids` is in without being listed.
    fn default_groups(&self, account: &str, sids: &[Sid]) -> Vec<Sid> {
        let has = |rid| self.is_in_own_domains_group(account, sids, rid);
        let builtin = [
            (sid::BUILTIN_USERS, true),
            (sid::BUILTIN_ADMINISTRATORS, has(DOMAIN_ADMINS_RID)),
            (sid::BUILTIN_GUESTS, has(DOMAIN_GUESTS_RID)),
        ];
        // Once it is imported, a group has the members that it had in Samba.
        (builtin.into_iter())
            .filter(|(sid, is_in)| *is_in && self.accounts.has_default_members(sid))
            .map(|(sid, _)| sid)
            .collect()
    }

    /// Whether `account` is of this server's domain, and its `sids` have that domain's group `rid`.
    fn is_in_own_domains_group(&self, account: &str, sids: &[Sid], rid: u32) -> bool {
        let domain = sids.first().and_then(|it| it.split_rid()).map(|it| it.0);
        let group = domain.and_then(|domain| domain.with_rid(rid));
        text::same(&domain_of(account), &self.config.global.workgroup)
            && group.is_some_and(|group| sids.contains(&group))
    }

    fn admit_member(&self, identity: Identity) -> Result<Identity, Unmapped> {
        let global = &self.config.global;
        if !global.trusted_domains && !text::same(&identity.domain, &global.workgroup) {
            Err(Unmapped::OtherDomain)
        } else if identity.uid < global.min_domain_uid.0 {
            Err(Unmapped::BelowMinimumUid)
        } else {
            Ok(identity)
        }
    }

    fn mapped_account<'a>(&'a self, account: &'a str) -> Option<&'a str> {
        self.mapped(Principal::named(&self.config.global, account)?)
    }

    fn mapped_member(&self, unix_name: &str, account: &str) -> Result<Identity, Unmapped> {
        let user = exact_user(unix_name).and_then(|user| self.authenticated(&user, true));
        let mut identity = user.ok_or(Unmapped::Unknown)?;
        identity.sids.push(sid::LOCAL_ACCOUNT);
        (identity.domain, identity.account) = (domain_of(account), account.into());
        Ok(identity)
    }

    /// The identity with the SIDs in `given`, of which the first is the user's.
    fn token(&self, winbind: Winbind, account: &str, given: &[Sid]) -> Result<Identity, Unmapped> {
        let mut sids = self.trusted_sids(account, given)?;
        self.accounts.add_group_sids(&[], &mut sids);
        let ids = winbind.ids(&sids)?;
        if !matches!(ids[0], Some(Id::User(_) | Id::Both(_))) {
            return Err(Unmapped::OutOfRange);
        }
        let user = winbind.current_user(&sids[0])?;
        let mut groups: Vec<_> = ids.iter().flatten().filter_map(|id| id.gid()).collect();
        groups.extend(local_groups(&user, account)?);
        groups.sort_unstable();
        groups.dedup();
        // The second SID has to be that of the gid, which the id mapping may choose by itself.
        let is_primary = |id: &Option<Id>| id.and_then(Id::gid) == Some(user.gid);
        let primary = match ids.iter().skip(1).position(is_primary) {
            Some(index) => sids.remove(index + 1),
            None => UnixId::Group(user.gid).to_sid(),
        };
        sids.insert(1, primary);
        self.accounts.add_group_sids(&groups, &mut sids);
        Ok(Identity {
            name: user.name,
            domain: domain_of(account),
            account: account.into(),
            uid: user.uid,
            gid: user.gid,
            groups,
            sids,
            ..Default::default()
        })
    }

    /// Those of `given` that a domain has a say in, and what this machine adds to them.
    pub(super) fn trusted_sids(&self, account: &str, given: &[Sid]) -> Result<Vec<Sid>, Unmapped> {
        if given.len() > MAX_DOMAIN_SIDS {
            return Err(Unmapped::TooManyGroups);
        }
        let own = given.first().filter(|sid| self.is_of_a_domain(sid));
        own.and_then(|it| it.split_rid()).ok_or(Unmapped::Unknown)?;
        let is_trusted =
            |sid: &Sid| self.is_of_a_domain(sid) || ASSERTIONS.iter().any(|it| sid.starts_with(it));
        let mut seen = std::collections::BTreeSet::new();
        Ok((given.iter().copied().filter(is_trusted))
            .chain([sid::EVERYONE, sid::NETWORK, sid::AUTHENTICATED_USERS])
            .chain(self.default_groups(account, given))
            .filter(|sid| seen.insert(*sid))
            .collect())
    }

    /// The kind and SID that the domain has for `written`. None if that leaves it a local name.
    fn find_in_domain(&self, written: &str) -> winbind::Result<Option<(Winbind, u16, Sid)>> {
        let global = &self.config.global;
        let (Some(name), winbind) = (domain_name(global, written), Winbind::new(global)) else {
            return Ok(None);
        };
        let found = winbind.lookup(name.domain, name.name)?;
        Ok(found.map(|(kind, sid)| (winbind, kind, sid)))
    }

    /// Whom `force user` names.
    pub(super) fn forced_user(&self, written: &str) -> Result<Identity, Unmapped> {
        let Some((winbind, names::USER, user)) = self.find_in_domain(written)? else {
            return self
                .user(unix_name(&self.config.global, written))
                .ok_or(Unmapped::Unknown);
        };
        let name = winbind.name(&user)?;
        let sids = [vec![user], winbind.groups(&user)?].concat();
        self.token(winbind, &format!("{}\\{}", name.domain, name.name), &sids)
    }

    /// The gid and the SID of the group that `force group` names.
    pub(super) fn forced_group(&self, written: &str) -> Result<(u32, Sid), Unmapped> {
        let found = match self.find_in_domain(written)? {
            Some((winbind, kind, sid)) if kind != names::USER => {
                winbind.id(&sid)?.and_then(Id::gid).zip(Some(sid))
            }
            _ => (unix::group(unix_name(&self.config.global, written))
                .ok()
                .flatten())
            .map(|it| (it, UnixId::Group(it).to_sid())),
        };
        found.ok_or(Unmapped::Unknown)
    }
}

fn domain_of(account: &str) -> String {
    account.split('\\').next().unwrap_or_default().into()
}

/// The groups of this machine that list the user. Fails if the uid is another, local person's.
fn local_groups(user: &winbind::User, account: &str) -> Result<Vec<u32>, Unmapped> {
    let is_namesake = |name: &str| {
        let bare = account.rsplit('\\').next().unwrap_or_default();
        text::same(name, &user.name) || text::same(name, bare)
    };
    if let Some(other) = unix::user_by_id(user.uid).filter(|it| !is_namesake(&it.name)) {
        // Another directory service may know the same person under another name.
        let local = unix::local_namesakes(&other).map_err(|it| Unmapped::Undecided(it.to_string()));
        if !local?.is_empty() {
            return Err(Unmapped::Local(other.name));
        }
    }
    listed_groups(&user.name, user.uid, user.gid).ok_or(Unmapped::Unknown)
}

/// The primary group of a domain's user, and those that list the user's Unix name.
fn listed_groups(name: &str, uid: u32, gid: u32) -> Option<Vec<u32>> {
    // With `winbind use default domain`, the name in /etc/group may be a local user's.
    if unix::user(name).is_some_and(|local| local.uid.as_raw() != uid) {
        return Some(vec![gid]);
    }
    unix::groups_of(name, gid)
}
