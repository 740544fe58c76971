// SPDX-License-Identifier: GPL-2.0

//! Who may connect to which share, and as whom.

use super::{lists::Match, Policy, UnixId};
use crate::{
    config::{self, hosts, substitute, Names, Share, HOMES, IPC},
    identity::Identity,
    sid,
    status::{Result, Status},
    text, unix,
};
use proto::access::Access;
use std::net::IpAddr;

const READ_WRITE: u32 = Access::FILE_ALL.0;
const READ_ONLY: u32 = Access::FILE_READ.0 | Access::FILE_EXECUTE.0;
const READ_OR_WRITE_DATA: u32 = Access::READ_DATA.0 | Access::WRITE_DATA.0;

/// A share as one user sees it.
pub struct ShareView<'a> {
    policy: &'a Policy,
    pub user: &'a Identity,
    peer: IpAddr,
    pub name: &'a str,
    pub share: &'a Share,
    is_home: bool,
}

/// What a tree connect is allowed, and as whom it acts.
pub struct Grant<'a> {
    pub name: &'a str,
    pub(super) config: &'a config::Config,
    pub share: &'a Share,
    pub path: Option<String>,
    /// Below `path`.
    pub(super) recycle_bin: Option<String>,
    /// The most that the user may do to any file in the share.
    pub access: u32,
    pub forced: Option<Identity>,
}

impl Policy {
    pub(super) fn guest_account<'a>(&'a self, share: &'a Share) -> &'a str {
        match share.guest_account.as_str() {
            "" => &self.config.global.guest_account,
            own => own,
        }
    }

    pub fn view<'a>(
        &'a self,
        user: &'a Identity,
        peer: IpAddr,
        name: &str,
    ) -> Option<ShareView<'a>> {
        let is_homes = text::same(name, HOMES);
        let named = self.config.share(name).filter(|_| !is_homes);
        let home = || {
            let is_own = user.is_authenticated() && (is_homes || text::same(name, &user.name));
            Some((
                user.name.as_str(),
                self.config.share(HOMES).filter(|_| is_own)?.1,
            ))
        };
        let (name, share) = named.or_else(home)?;
        Some(ShareView {
            policy: self,
            user,
            peer,
            name,
            share,
            is_home: named.is_none(),
        })
    }

    /// The shares that this user finds by browsing.
    pub fn browse<'a>(&'a self, user: &'a Identity, peer: IpAddr) -> Vec<ShareView<'a>> {
        let views = self.config.shares.iter().filter_map(|(name, share)| {
            if text::same(name, HOMES) {
                return self.view(user, peer, name);
            }
            Some(ShareView {
                policy: self,
                user,
                peer,
                name,
                share,
                is_home: false,
            })
        });
        // [homes] is hidden so that its own name does not show; the user's home always does.
        let listed = views.filter(|view| view.share.browseable || view.is_home);
        listed.filter(ShareView::is_disclosed).collect()
    }
}

impl<'a> ShareView<'a> {
    pub fn is_ipc(&self) -> bool {
        text::same(self.name, IPC)
    }

    /// Whether the user may learn that the share exists. A guest learns only of those it can use.
    pub fn is_disclosed(&self) -> bool {
        self.user.is_authenticated() && !self.share.access_based_enum || self.grant().is_ok()
    }

    pub fn expand(&self, text: &str) -> String {
        let user = self.user;
        substitute::expand(text, |variable| match variable {
            'U' | 'u' => Some(user.name.clone()),
            'G' | 'g' => Some(unix::group_name(user.gid).unwrap_or_else(|| user.gid.to_string())),
            'H' => Some(unix::user(&user.name)?.dir.to_str()?.into()),
            'S' => Some(self.name.into()),
            'D' => Some(user.domain.clone()),
            'I' => Some(self.peer.to_string()),
            'L' => Some(self.policy.name().into()),
            'h' => Some(unix::host_name()),
            'v' => Some(crate::VERSION.into()),
            _ => None,
        })
    }

    pub fn grant(&self) -> Result<Grant<'a>> {
        let (policy, share) = (self.policy, self.share);
        let is_guest = !self.user.is_authenticated() || share.guest_only && share.guest_ok;
        let takes_guests = if self.is_ipc() {
            policy.config.global.restrict_anonymous.0 == 0
        } else {
            share.guest_ok
        };
        // Groups are looked up afresh: leaving one takes effect without a new logon.
        let guest = || policy.guest_as(policy.guest_account(share));
        let person = if self.user.is_authenticated() {
            policy.refreshed(self.user)
        } else {
            guest()
        };
        let mut person = person.ok_or(Status::ACCESS_DENIED)?;
        let now = if is_guest {
            guest()
        } else {
            Some(person.clone())
        };
        let now = now.ok_or(Status::ACCESS_DENIED)?;
        person
            .sids
            .extend(self.user.anonymous.then_some(sid::ANONYMOUS));
        let allows = |names| self.lists(names, &now) == Match::Yes;
        // Acting as the guest account does not get around an entry against the client itself.
        let denies = |names| {
            let mut both = is_guest.then_some(&person).into_iter().chain([&now]);
            both.any(|who| self.lists(names, who) >= Match::Maybe)
        };
        let limit = self.rights_by_acl(&now) & self.rights_by_acl(&person);
        let admitted = policy.admits(self.peer)
            && hosts::admit(&share.hosts_allow, &share.hosts_deny, self.peer)
            && (takes_guests || !is_guest)
            && limit & READ_OR_WRITE_DATA != 0
            && !denies(&share.invalid_users)
            && (share.valid_users.0.is_empty() || allows(&share.valid_users));
        if !admitted {
            return Err(Status::ACCESS_DENIED);
        }
        let writable = self.is_ipc()
            || !denies(&share.read_list) && (!share.read_only || allows(&share.write_list));
        let acting = self.acting(now).ok_or(Status::ACCESS_DENIED)?;
        let ids = |who: &Identity| (who.uid, who.gid, sorted(&who.groups));
        let forced = (ids(&acting) != ids(self.user)).then_some(acting);
        Ok(Grant {
            name: self.name,
            share,
            config: &policy.config,
            path: self.path(),
            recycle_bin: share
                .vfs_objects
                .has("recycle")
                .then(|| self.expand(&share.recycle_repository)),
            access: limit & if writable { READ_WRITE } else { READ_ONLY },
            forced,
        })
    }

    fn lists(&self, names: &Names, user: &Identity) -> Match {
        let matches = |name: &String| self.policy.matches(&self.expand(name), user);
        names.0.iter().map(matches).max().unwrap_or(Match::No)
    }

    fn rights_by_acl(&self, user: &Identity) -> u32 {
        self.share.share_acl.rights(|entry| {
            let needed = if entry.allows {
                Match::Yes
            } else {
                Match::Maybe
            };
            self.policy.has_sid(&entry.sid, user) >= needed
        })
    }

    /// Applies `force user` and `force group`.
    fn acting(&self, user: Identity) -> Option<Identity> {
        let mut acting = match self.share.force_user.as_str() {
            "" => user.clone(),
            name => self.policy.user(&self.expand(name))?,
        };
        let group = &self.share.force_group;
        if !group.is_empty() {
            let gid = unix::group(&self.expand(group.trim_start_matches('+'))).ok()??;
            // With +, only members get it as their primary group.
            if !group.starts_with('+') || user.groups.contains(&gid) {
                acting.gid = gid;
                acting.groups.push(gid);
                acting.sids.insert(1, UnixId::Group(gid).to_sid());
            }
        }
        Some(acting)
    }

    fn path(&self) -> Option<String> {
        let path = if self.share.path.is_empty() {
            "%H"
        } else {
            &self.share.path
        };
        (!self.is_ipc()).then(|| config::rooted(&self.policy.config.global, &self.expand(path)))
    }
}

pub(super) fn sorted(ids: &[u32]) -> std::collections::BTreeSet<u32> {
    ids.iter().copied().collect()
}
