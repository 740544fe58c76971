// SPDX-License-Identifier: GPL-2.0

//! Querying and setting the security descriptor of an open file (MS-FSA 2.1.5.14, 2.1.5.17).

mod mode;

use super::streams;
use crate::{
    backend::security::{
        self,
        ids::Mapper,
        parse_requested,
        record::{Label, Record, Standing},
        snapshot::Snapshot,
        unix::NOT_ENFORCED,
    },
    bytes::Bytes,
    error::Result,
    retry::with_retries,
    services::Waiter,
    state::{notify, open::Open, store::Store},
};
use kapi::{task::boxed, vfs::Kind};
use mode::Requested;
use proto::{
    access::Access,
    notify::Filter,
    security::{exact, Acl, Descriptor, Information},
    wire::Sink,
    Status,
};

/// How often a change starts over because another came between its reading and its writing.
const ATTEMPTS: usize = 8;

/// Appends the parts of the descriptor that `information` names.
pub async fn query(open: &Open, information: u32, sink: &mut impl Sink) -> Result {
    let store = &open.store;
    let parts = Information::new(information);
    open.require(parts.access_to_query())?;
    let snapshot = Snapshot::take(&store.backend, &open.tree, &open.path)?;
    let whole = boxed(|| snapshot.describe(mapper(store, open), &open.tree.share))?.await?;
    mode::show(open, &Descriptor::parse(&whole)?.select(parts), sink)
}

/// Replaces the parts that `information` names by those of `descriptor`.
pub async fn set(
    waiter: &mut dyn Waiter,
    open: &Open,
    information: u32,
    descriptor: &[u8],
) -> Result {
    let parts = Information::new(information);
    open.require(parts.access_to_set())?;
    parse_requested(&open.store.backend, descriptor)?;
    if !parts
        .intersects(Information::OWNER | Information::GROUP | Information::DACL | Information::SACL)
    {
        return Ok(());
    }
    if open.path.kind() == Kind::Symlink {
        return Err(NOT_ENFORCED.into());
    }
    // Through a handle that it has cached, a client would go on opening under the old ACL.
    with_retries(waiter, || open.lock_node().evict_from_link(open)).await?;
    with_retries(waiter, || {
        Ok(open.privileged(|| open.path.recall_delegations())?)
    })
    .await?;
    let store = &open.store;
    let requested = parts
        .contains(Information::DACL)
        .then(|| mode::interpret(open, descriptor));
    let requested = requested.transpose()?.flatten();
    let descriptor = match &requested {
        Some(Requested::Mode(mode)) => {
            mode::change(open, *mode)?;
            return streams::follow_permissions(open);
        }
        Some(Requested::Descriptor(rest)) => rest,
        None => descriptor,
    };
    for _ in 0..ATTEMPTS {
        let snapshot = Snapshot::take(&store.backend, &open.tree, &open.path)?;
        snapshot.check_authority(open, parts)?;
        let whole = boxed(|| snapshot.describe(mapper(store, open), &open.tree.share))?.await?;
        if boxed(|| snapshot.replace(store, open, &whole, parts, descriptor))?.await? {
            notify::modified(store, open, Filter::SECURITY);
            return streams::follow_permissions(open);
        }
    }
    Err(Status::RETRY.into())
}

fn mapper<'a>(store: &'a Store, open: &'a Open) -> Mapper<'a> {
    Mapper {
        backend: &store.backend,
        identity: &open.tree.identity,
    }
}

impl Snapshot {
    /// Fails unless the user may change these parts now. Unix lets only the owner change
    /// permissions, so for others the current ACL must allow it: the access of the handle is not
    /// enough.
    fn check_authority(&self, open: &Open, parts: Information) -> Result {
        let identity = &open.tree.identity;
        let delegated =
            |record: &Record| record.verdict(identity, false).allowed & record.delegable();
        let rights = self.record.as_ref().map_or(Access::NONE, delegated)
            | security::token::privileges(identity);
        let has_authority = identity.uid == self.unix.uid || rights.contains(parts.access_to_set());
        let is_writable = open.tree.maximal_access.contains(Access::WRITE_DAC);
        (has_authority && is_writable)
            .then_some(())
            .ok_or(Status::ACCESS_DENIED.into())
    }

    /// Stores `whole` with `parts` taken from `request`, unless this snapshot is outdated by then.
    async fn replace(
        &self,
        store: &Store,
        open: &Open,
        whole: &[u8],
        parts: Information,
        request: &[u8],
    ) -> Result<bool> {
        let mapper = mapper(store, open);
        let mut scratch = Bytes::default();
        let mut descriptor = Descriptor::parse(whole)?;
        let (old_owner, old_group, shown) = (descriptor.owner, descriptor.group, descriptor.dacl);
        descriptor.set(parts, &Descriptor::parse(request)?, &mut scratch)?;

        let uid = match descriptor.owner.filter(|&owner| Some(owner) != old_owner) {
            Some(owner) => mapper.new_uid(&owner, self.unix.uid).await?,
            None => Some(self.unix.uid),
        };
        let gid = match descriptor.group.filter(|&group| Some(group) != old_group) {
            Some(group) => mapper.new_gid(&group).await?,
            None => Some(self.unix.gid),
        };
        let exceeds_unix =
            uid.and(gid).is_none() || descriptor.sacl.is_some_and(|it| !it.is_empty());
        let (uid, gid) = (uid.unwrap_or(self.unix.uid), gid.unwrap_or(self.unix.gid));
        let (sets_dacl, record) = (parts.contains(Information::DACL), self.record.as_ref());
        let can_store = security::record::can_store(&open.tree, &open.path)?;

        let (label, new) = if !sets_dacl && record.is_none() && !exceeds_unix {
            (None, self.unix.changed(uid, gid, None)?)
        } else if !can_store {
            if exceeds_unix || record.is_some() || !descriptor.dacl.is_none_or(exact::fits_rules) {
                return Err(NOT_ENFORCED.into());
            }
            let (rules, shown) = (
                mapper.rules(descriptor.dacl).await?,
                mapper.rules(shown).await?,
            );
            (None, self.unix.enforcing(uid, gid, &rules, &shown)?)
        } else if sets_dacl {
            let rules = mapper.rules(descriptor.dacl).await?;
            (
                Some(Label::MIRRORED),
                self.unix.changed(uid, gid, Some(&rules))?,
            )
        } else {
            // The stored DACL stays as it is, and counts no more than it did.
            descriptor.dacl = record.map_or(Some(Acl::EMPTY), |it| it.descriptor().dacl);
            let is_mirrored = record.is_some_and(|it| it.standing >= Standing::Adopted);
            let rules = if is_mirrored && (uid, gid) != (self.unix.uid, self.unix.gid) {
                Some(mapper.rules(descriptor.dacl).await?)
            } else {
                None
            };
            let label = record.map_or(Label::unmirrored(false), Record::label);
            (Some(label), self.unix.changed(uid, gid, rules.as_deref())?)
        };

        let _changing = store.backend.lock_acl(&open.path);
        if Self::take_locked(&open.tree, &open.path)? != *self {
            return Ok(false);
        }
        let stored = label.map(|label| (&descriptor, label));
        security::record::store(&open.tree, &open.path, stored, (&self.unix, &new))?;
        Ok(true)
    }
}
