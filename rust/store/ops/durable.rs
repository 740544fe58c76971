// SPDX-License-Identifier: GPL-2.0

//! Opens that outlive their session: durable and resilient handles (MS-SMB2 3.3.7.1).

use super::caller::Caller;
use crate::{
    error::Result,
    state::{
        durability::{Durability, MAX_TIMEOUT_MS},
        node::{Attachment, Handle, Locked},
        open::Open,
        table::Reservation,
    },
};
use kernel::sync::Arc;
use proto::{
    file::caching::Caching,
    smb2::{channel_sequence::ChannelSequence, FileId},
    Status,
};

impl Handle {
    pub(crate) fn is_resilient(&self) -> bool {
        self.durability
            .is_some_and(|durability| durability.is_resilient)
    }

    pub(super) fn is_absent(&self, reconnects: u32) -> bool {
        self.attachment.is_none()
            && self
                .durability
                .is_some_and(|it| it.reconnects == reconnects)
    }
}

impl Locked<'_> {
    /// The terms of `open`, if it can do without its client now.
    pub(super) fn durability(&mut self, open: &Open) -> Option<Durability> {
        let durability = self.handle(open).ok()?.durability?;
        let grant = self.lease(open.lease_id).map(|lease| lease.grant);
        let state = grant
            .filter(|grant| !grant.is_breaking())
            .map_or(Caching::NONE, |grant| grant.state());
        // With cached writes nobody can meet its locks without a break, which ends it.
        let needed = Caching::HANDLE | Caching::WRITE.when(self.locks.count(open.id) != 0);
        (durability.is_resilient || state.contains(needed)).then_some(durability)
    }

    /// Moves a disconnected open to the table and the tree of `caller`.
    pub(crate) fn reattach(
        &mut self,
        caller: &Caller<'_>,
        reservation: &mut Reservation<'_>,
        open: &Arc<Open>,
    ) -> Result<FileId> {
        let durability = self.durability(open).ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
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
        let file_id = reservation.fill(open)?;
        handle.attachment = Some(Attachment {
            table: caller.opens.clone(),
            file_id,
        });
        handle.durability = Some(Durability {
            reconnects: durability.reconnects.wrapping_add(1),
            ..durability
        });
        *open.channel_sequence.lock() = ChannelSequence::new(caller.channel_sequence);
        self.announce_progress();
        Ok(file_id)
    }
}

/// Makes `open` wait for a reconnect whatever its client caches (MS-SMB2 3.3.5.15.9).
pub fn request_resiliency(open: &Open, timeout_ms: u32) -> Result {
    if timeout_ms > MAX_TIMEOUT_MS {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let mut node = open.lock_node();
    let durability = &mut node.handle(open)?.durability;
    let reconnects = durability.map_or(0, |durability| durability.reconnects);
    *durability = Some(Durability {
        reconnects,
        ..Durability::new(timeout_ms, true)
    });
    Ok(())
}
