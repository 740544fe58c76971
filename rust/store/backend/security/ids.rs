// SPDX-License-Identifier: GPL-2.0

//! Mapping between SIDs and Unix ids. The helper is asked only about other users' SIDs.

use super::{privilege, token};
use crate::{
    backend::{context::Backend, id_cache::Cache},
    error::Result,
    services::Mapping,
    tree::Tree,
};
use kernel::prelude::*;
use proto::{
    security::{
        posix::{Id, Rule, Trustee},
        Acl,
    },
    sid::Sid,
    Status,
};

/// A translator between SIDs and Unix ids, on behalf of one user.
#[derive(Clone, Copy)]
pub(crate) struct Mapper<'a> {
    pub(crate) backend: &'a Backend,
    pub(crate) tree: &'a Tree,
}

/// What Unix makes of a file's new owner.
#[derive(Clone, Copy)]
pub(crate) struct NewOwner {
    pub(crate) uid: u32,
    /// Whether `uid` is that owner's. If not, only a stored descriptor can name the owner.
    pub(crate) is_mapped: bool,
    /// Whether somebody acts under `uid` as that owner, which nobody does for a group.
    pub(crate) is_user: bool,
}

impl NewOwner {
    pub(crate) fn user(uid: u32) -> Self {
        Self {
            uid,
            is_mapped: true,
            is_user: true,
        }
    }
}

impl<'a> Mapper<'a> {
    fn cache(self) -> &'a Cache {
        &self.backend.ids
    }

    /// The ids and SIDs of the user and the primary group.
    fn own(self) -> impl Iterator<Item = (Id, &'a Sid)> {
        let identity = &*self.tree.identity;
        let ids = [Id::User(identity.uid), Id::Group(identity.gid)];
        ids.into_iter().zip(identity.sids.iter())
    }

    pub(super) async fn id(self, sid: &Sid) -> Result<Option<Id>> {
        Ok(match self.mapping(sid).await? {
            Mapping::Id(id) => Some(id),
            Mapping::OwningGroup(gid) => Some(Id::Group(gid)),
            Mapping::DomainOnly | Mapping::None => None,
        })
    }

    /// The uid of the files that `sid` owns.
    pub(crate) async fn owner_uid(self, sid: &Sid) -> Result<Option<u32>> {
        Ok(match self.mapping(sid).await? {
            Mapping::Id(Id::User(uid)) | Mapping::OwningGroup(uid) => Some(uid),
            _ => None,
        })
    }

    async fn mapping(self, sid: &Sid) -> Result<Mapping> {
        let own = || self.own().find(|own| own.1 == sid).map(|own| own.0);
        if let Some(id) = Id::from_sid(sid).or_else(own) {
            return Ok(Mapping::Id(id));
        }
        if let Some(id) = self.cache().with(|answers| answers.ids.get(sid).copied()) {
            return Ok(id);
        }
        let id = self.backend.id_map.id_of(sid)?.await?;
        self.cache().remember(|answers| &mut answers.ids, *sid, id);
        Ok(id)
    }

    /// The SID of `id`. Without the helper, it is the one that is made of the id's number.
    pub(crate) async fn sid(self, id: Id) -> Sid {
        let own = self.own().find(|own| own.0 == id).map(|own| *own.1);
        let cached = || self.cache().with(|answers| answers.sids.get(&id).copied());
        if let Some(sid) = own.or_else(cached) {
            return sid;
        }
        let asking = async { self.backend.id_map.sid_of(id)?.await };
        let Ok(sid) = asking.await else {
            return id.to_sid();
        };
        let sid = sid.unwrap_or(id.to_sid());
        self.cache().remember(|answers| &mut answers.sids, id, sid);
        sid
    }

    /// The entries of `dacl` that allow or deny, in Unix terms.
    pub(crate) async fn rules(self, dacl: Option<Acl<'_>>) -> Result<KVec<Rule>> {
        let mut rules = KVec::new();
        for ace in dacl.unwrap_or(Acl::OPEN).entries() {
            let Some(effect) = ace.effect() else {
                continue;
            };
            let trustee = match Trustee::well_known(&ace.sid) {
                Some(trustee) => trustee,
                None => match self.mapping(&ace.sid).await? {
                    Mapping::Id(id) => Trustee::Id(id),
                    Mapping::OwningGroup(gid) => Trustee::Id(Id::Group(gid)),
                    Mapping::DomainOnly => Trustee::DomainOnly,
                    Mapping::None => Trustee::Unmapped,
                },
            };
            let rule = Rule {
                effect,
                flags: ace.flags,
                mask: ace.mask,
                trustee,
            };
            rules.push(rule, GFP_KERNEL)?;
        }
        Ok(rules)
    }

    /// The Unix owner of a file that the user gives to `owner`. If that has no uid, a privileged
    /// user's change leaves the file to root, since its Unix owner keeps an owner's rights.
    pub(crate) async fn new_owner(self, owner: &Sid, current: u32) -> Result<NewOwner> {
        let mapping = self.mapping(owner).await?;
        let identity = &*self.tree.identity;
        let is_own = match mapping {
            Mapping::Id(Id::User(uid)) => uid == current || uid == identity.uid,
            _ => token::has_sid(identity, owner),
        };
        if !is_own && !privilege::may_give_away(self.tree) {
            return Err(Status::INVALID_OWNER.into());
        }
        let dispossesses = privilege::may_dispossess(self.tree);
        Ok(match mapping {
            Mapping::Id(Id::User(uid)) => NewOwner::user(uid),
            Mapping::OwningGroup(uid) if dispossesses => NewOwner {
                is_user: false,
                ..NewOwner::user(uid)
            },
            _ => NewOwner {
                uid: if dispossesses { 0 } else { current },
                is_mapped: false,
                is_user: false,
            },
        })
    }

    /// The gid of a file that the user gives to `group`. One that `chgrp` would refuse is only
    /// recorded.
    pub(crate) async fn new_gid(self, group: &Sid) -> Result<Option<u32>> {
        let is_allowed =
            |id| privilege::may_give_away(self.tree) || token::has_id(&self.tree.identity, id);
        Ok(match self.id(group).await? {
            Some(id @ Id::Group(gid)) if is_allowed(id) => Some(gid),
            _ => None,
        })
    }
}
