// SPDX-License-Identifier: GPL-2.0

//! Opens that outlive their session: durable, resilient and persistent handles (MS-SMB2 3.3.7.1).

use super::caller::Caller;
use crate::{
    error::Result,
    retry::{Backoff, Retry},
    services::{Wait, Waiter},
    state::{
        node::{Attachment, Locked},
        open::Open,
        store::Store,
        table::Reservation,
    },
};
use kernel::sync::{atomic::Release, Arc};
use proto::{
    file::opens::Durability,
    smb2::{channel_sequence::ChannelSequence, FileId},
    Status,
};

impl Locked<'_> {
    /// The terms of `open`, if it can do without its client now.
    pub(super) fn durability(&self, open: &Open) -> Option<Durability> {
        self.opens
            .durability(open.key(), self.locks.count(open.id) != 0)
    }

    /// Moves a disconnected open to the table and the tree of `caller`.
    pub(crate) fn reattach(
        &mut self,
        caller: &Caller<'_>,
        reservation: &mut Reservation<'_>,
        open: &Arc<Open>,
    ) -> Result<FileId> {
        self.durability(open).ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
        let handle = self.handle(open)?;
        let (old, new) = (&open.tree, caller.tree);
        if handle.attachment.is_some()
            || old.share.name != new.share.name
            || old.share.root != new.share.root
        {
            return Err(Status::OBJECT_NAME_NOT_FOUND.into());
        }
        // It goes on with its old tree, which must not give it more than the new one would.
        if !open.origin.user.is_same_user(&caller.user) || !new.allows_all_of(old) {
            return Err(Status::ACCESS_DENIED.into());
        }
        if open.channel_sequence.lock().has_changes() {
            return Err(Status::FILE_NOT_AVAILABLE.into());
        }
        let file_id = reservation.fill(open)?;
        if open.is_persistent() {
            // A break may be waiting, and must not overtake the reply.
            open.is_announced.store(false, Release);
        }
        let table = caller.opens.clone();
        self.opens
            .attach(open.key(), Attachment { table, file_id })?;
        *open.channel_sequence.lock() = ChannelSequence::new(caller.channel_sequence);
        open.audit.reconnect(&new.auditor);
        open.reconnected.wake_all();
        self.announce_lease_progress(open);
        Ok(file_id)
    }
}

/// Comes before a reconnect to the open `id`. A write of the lost session that is still under way
/// could otherwise land on top of a later one.
pub async fn await_lost_changes(waiter: &mut dyn Waiter, store: &Store, id: u64) -> Result {
    let is_away = |open: &Open| {
        let node = open.lock_node();
        node.handle(open).is_ok_and(|it| it.attachment.is_none())
    };
    let is_busy = |open: Arc<Open>| {
        let has_changes = open.channel_sequence.lock().has_changes();
        has_changes && is_away(&open)
    };
    let mut backoff = Backoff::default();
    while store.open_by_id(id).is_some_and(is_busy) && !backoff.is_exhausted() {
        backoff.wait(Retry::Recall, waiter, Wait::Announced).await?;
    }
    Ok(())
}

/// Makes `open` wait for a reconnect whatever its client caches (MS-SMB2 3.3.5.15.9).
pub fn request_resiliency(open: &Open, timeout_ms: u32) -> Result {
    let mut node = open.lock_node();
    node.opens.request_resiliency(open.key(), timeout_ms)?;
    open.mark();
    Ok(())
}
