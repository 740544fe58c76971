// SPDX-License-Identifier: GPL-2.0

//! Who may connect to which share, and as whom.

use super::Site;
use crate::{
    config::{self, hosts, substitute, Names, Share, HOMES, IPC},
    identity::Identity,
    sid::Sid,
    status::{Result, Status},
    text, unix,
};
use std::net::IpAddr;

/// A share as one user sees it.
pub struct View<'a> {
    site: &'a Site,
    user: &'a Identity,
    peer: IpAddr,
    pub name: &'a str,
    pub share: &'a Share,
    is_home: bool,
}

pub struct Grant<'a> {
    pub name: &'a str,
    pub(super) config: &'a config::Config,
    pub share: &'a Share,
    pub path: Option<String>,
    /// Below `path`.
    pub(super) recycle_bin: Option<String>,
    pub writable: bool,
    pub forced: Option<Identity>,
}

impl Site {
    pub(super) fn guest_account<'a>(&'a self, share: &'a Share) -> &'a str {
        match share.guest_account.as_str() {
            "" => &self.config.global.guest_account,
            own => own,
        }
    }

    pub fn view<'a>(&'a self, user: &'a Identity, peer: IpAddr, name: &str) -> Option<View<'a>> {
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
        Some(View {
            site: self,
            user,
            peer,
            name,
            share,
            is_home: named.is_none(),
        })
    }

    /// The shares that this user finds by browsing.
    pub fn browse<'a>(&'a self, user: &'a Identity, peer: IpAddr) -> Vec<View<'a>> {
        let views =
            self.config
                .shares
                .iter()
                .filter_map(|(name, share)| match text::same(name, HOMES) {
                    true => self.view(user, peer, name),
                    false => Some(View {
                        site: self,
                        user,
                        peer,
                        name,
                        share,
                        is_home: false,
                    }),
                });
        // [homes] is hidden so that its own name does not show; the user's home always does.
        let listed = views.filter(|view| view.share.browseable || view.is_home);
        listed
            .filter(|view| !view.share.access_based_enum || view.grant().is_ok())
            .collect()
    }
}

impl<'a> View<'a> {
    pub fn is_ipc(&self) -> bool {
        text::same(self.name, IPC)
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
            'L' => Some(self.site.name().into()),
            'h' => Some(unix::host_name()),
            'v' => Some(crate::VERSION.into()),
            _ => None,
        })
    }

    pub fn grant(&self) -> Result<Grant<'a>> {
        let (site, share) = (self.site, self.share);
        let is_guest = !self.user.is_authenticated() || share.guest_only && share.guest_ok;
        let takes_guests = match self.is_ipc() {
            true => site.config.global.restrict_anonymous.0 == 0,
            false => share.guest_ok,
        };
        let guest = is_guest.then(|| site.guest_as(site.guest_account(share)));
        // Groups are looked up afresh: leaving one takes effect without a new logon.
        let now = guest
            .unwrap_or_else(|| site.user(&self.user.name))
            .ok_or(Status::ACCESS_DENIED)?;
        let listed = |names| self.lists(names, &now).map_err(|_| Status::ACCESS_DENIED);
        let admitted = site.admits(self.peer)
            && hosts::admit(&share.hosts_allow, &share.hosts_deny, self.peer)
            && (takes_guests || !is_guest)
            && !listed(&share.invalid_users)?
            && (share.valid_users.0.is_empty() || listed(&share.valid_users)?);
        if !admitted {
            return Err(Status::ACCESS_DENIED);
        }
        let writable = self.is_ipc()
            || !listed(&share.read_list)? && (!share.read_only || listed(&share.write_list)?);
        let acting = self.acting(now).ok_or(Status::ACCESS_DENIED)?;
        let ids = |who: &Identity| (who.uid, who.gid, sorted(&who.groups));
        let forced = (ids(&acting) != ids(self.user)).then_some(acting);
        Ok(Grant {
            name: self.name,
            share,
            config: &site.config,
            path: self.path(),
            recycle_bin: share
                .vfs_objects
                .has("recycle")
                .then(|| self.expand(&share.recycle_repository)),
            writable,
            forced,
        })
    }

    fn lists(&self, names: &Names, user: &Identity) -> nix::Result<bool> {
        for name in &names.0 {
            let found = match name.strip_prefix(['@', '+']) {
                Some(group) => {
                    unix::group(&self.expand(group))?.is_some_and(|gid| user.groups.contains(&gid))
                }
                None => self.names(&self.expand(name), user),
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn names(&self, name: &str, user: &Identity) -> bool {
        let domains = [
            "",
            self.site.name(),
            &self.site.config.global.workgroup,
            &self.user.domain,
        ];
        let (domain, bare) = name.split_once('\\').unwrap_or(("", name));
        text::same(bare, &user.name) && domains.iter().any(|own| text::same(own, domain))
            || unix::user(name).is_some_and(|named| named.name == user.name)
            || name.parse().is_ok_and(|sid| user.sids.contains(&sid))
    }

    /// Applies `force user` and `force group`.
    fn acting(&self, user: Identity) -> Option<Identity> {
        let mut acting = match self.share.force_user.as_str() {
            "" => user.clone(),
            name => self.site.user(&self.expand(name))?,
        };
        let group = &self.share.force_group;
        if !group.is_empty() {
            let gid = unix::group(&self.expand(group.trim_start_matches('+'))).ok()??;
            // With +, only members get it as their primary group.
            if !group.starts_with('+') || user.groups.contains(&gid) {
                acting.gid = gid;
                acting.groups.push(gid);
                acting.sids.insert(1, Sid::unix_groups().with(gid));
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
        (!self.is_ipc()).then(|| config::rooted(&self.site.config.global, &self.expand(path)))
    }
}

pub(super) fn sorted(ids: &[u32]) -> std::collections::BTreeSet<u32> {
    ids.iter().copied().collect()
}
