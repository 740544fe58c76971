// SPDX-License-Identifier: GPL-2.0

//! Which SID belongs to which Unix id, for the owners and the ACLs of files.

use super::{names, Policy, UnixId, GUEST_RID};
use crate::{
    sid::{self, Sid},
    unix,
    winbind::{self, Id},
};
use proto::security::posix::{UNIX_GROUPS, UNIX_USERS};

/// What a SID is to Unix.
#[derive(Debug, PartialEq)]
pub enum Mapping {
    Id(UnixId),
    /// A group whose gid is free as a uid, so that it can own files.
    OwningGroup(u32),
    /// It has no id, but a user may have it: from a SID history, or as an administrator.
    DomainOnly,
    None,
}

impl Policy {
    pub fn sid_of(&self, id: UnixId) -> winbind::Result<Sid> {
        let (user, is_known) = match id {
            UnixId::User(uid) => {
                let user = unix::user_by_id(uid);
                let has_account = user
                    .as_ref()
                    .is_some_and(|it| self.account_of(it).is_some());
                (user, has_account)
            }
            UnixId::Group(_) => (None, false),
        };
        let local = user.map_or(id.to_sid(), |it| self.user_sid(&it));
        let Some(winbind) = self.winbind().filter(|_| !is_known) else {
            return Ok(local);
        };
        let in_domain = winbind.sid(id)?;
        // winbind has ids for well-known SIDs too, and Samba has put those into POSIX ACLs.
        let is_ours = |sid: &Sid| {
            sid.starts_with(&self.accounts.machine_sid) || UnixId::from_sid(sid).is_some()
        };
        Ok(in_domain.filter(|sid| !is_ours(sid)).unwrap_or(local))
    }

    pub fn id_of(&self, sid: &Sid) -> winbind::Result<Mapping> {
        let Some(winbind) = self.winbind().filter(|_| self.is_of_a_domain(sid)) else {
            return Ok(match self.local_id_of(sid) {
                Some(id) => Mapping::Id(id),
                None if sid::PRIVILEGED_GROUPS.contains(sid) => Mapping::DomainOnly,
                None => Mapping::None,
            });
        };
        Ok(match winbind.id(sid)? {
            None => Mapping::DomainOnly,
            Some(Id::User(uid)) => Mapping::Id(UnixId::User(uid)),
            Some(Id::Group(gid)) => Mapping::Id(UnixId::Group(gid)),
            Some(Id::Both(uid)) if winbind.kind(sid) == Some(names::USER) => {
                Mapping::Id(UnixId::User(uid))
            }
            // It serves for a user too, who has that number among their groups.
            Some(Id::Both(gid)) => Mapping::OwningGroup(gid),
        })
    }

    fn local_id_of(&self, sid: &Sid) -> Option<UnixId> {
        if let Some(group) = self.accounts.group(sid) {
            return group.gid.map(UnixId::Group);
        }
        let name = match sid.split_rid()? {
            (UNIX_USERS, uid) => return Some(UnixId::User(uid)),
            (UNIX_GROUPS, gid) => return Some(UnixId::Group(gid)),
            (domain, _) if domain != self.accounts.machine_sid => return None,
            (_, GUEST_RID) if self.reserved(GUEST_RID).is_some() => {
                &self.config.global.guest_account
            }
            (_, rid) => &self.accounts.by_rid(rid)?.name,
        };
        Some(UnixId::User(unix::user(name)?.uid.as_raw()))
    }
}
