// SPDX-License-Identifier: GPL-2.0

//! Mapping between SIDs and Unix ids. The helper is asked only about other users' SIDs.

use super::token;
use crate::{
    backend::{context::Backend, id_cache::Cache},
    error::Result,
    identity::Identity,
    services::Mapping,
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
    pub(crate) identity: &'a Identity,
}

impl<'a> Mapper<'a> {
    fn cache(self) -> &'a Cache {
        &self.backend.ids
    }

    /// The ids and SIDs of the user and the primary group.
    fn own(self) -> impl Iterator<Item = (Id, &'a Sid)> {
        let ids = [Id::User(self.identity.uid), Id::Group(self.identity.gid)];
        ids.into_iter().zip(self.identity.sids.iter())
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

    /// The uid of a file that the user gives to `owner`. An owner without a uid is only recorded,
    /// and so is a group unless an administrator gives it the file.
    pub(crate) async fn new_uid(self, owner: &Sid, current: u32) -> Result<Option<u32>> {
        let uid = match self.mapping(owner).await? {
            Mapping::Id(Id::User(uid)) => Some(uid),
            Mapping::OwningGroup(uid) if token::is_administrator(self.identity) => Some(uid),
            _ => None,
        };
        let is_allowed = token::is_administrator(self.identity)
            || match uid {
                Some(uid) => uid == current || uid == self.identity.uid,
                None => token::has_sid(self.identity, owner),
            };
        is_allowed
            .then_some(uid)
            .ok_or(Status::INVALID_OWNER.into())
    }

    /// The gid of a file that the user gives to `group`. One that `chgrp` would refuse is only
    /// recorded.
    pub(crate) async fn new_gid(self, group: &Sid) -> Result<Option<u32>> {
        let is_allowed =
            |id| token::is_administrator(self.identity) || token::has_id(self.identity, id);
        Ok(match self.id(group).await? {
            Some(id @ Id::Group(gid)) if is_allowed(id) => Some(gid),
            _ => None,
        })
    }
}
