// SPDX-License-Identifier: GPL-2.0

//! Opens that outlive their session: durable and resilient handles (MS-SMB2 3.3.7.1).

use super::{
    close,
    node::{Attachment, Handle, Locked},
    table::Reservation,
    Open,
};
use crate::{error::Result, exchange::TreeRequest};
use kapi::task::{race, timeout};
use kernel::{sync::Arc, time::Delta};
use proto::{
    file::{caching::Caching, context::Durability},
    smb2::{channel_sequence::ChannelSequence, Dialect, FileId},
    wire::{self, U32},
    Status,
};

const DEFAULT_TIMEOUT_MS: u32 = 60_000;
const MAX_TIMEOUT_MS: u32 = 300_000;

/// The terms on which an open waits for its client.
#[derive(Clone, Copy)]
pub(super) struct Survival {
    pub(super) timeout_ms: u32,
    /// A durable open lasts only while its client caches the handle; a resilient one regardless.
    is_resilient: bool,
    /// Counts the reconnects, so that a timer ends only its own absence.
    reconnects: u32,
}

impl Survival {
    fn new(timeout_ms: u32, is_resilient: bool) -> Self {
        let timeout_ms = match timeout_ms {
            0 => DEFAULT_TIMEOUT_MS,
            _ => timeout_ms.min(MAX_TIMEOUT_MS),
        };
        Self {
            timeout_ms,
            is_resilient,
            reconnects: 0,
        }
    }

    pub(super) fn durable(request: Durability) -> Option<Self> {
        match request {
            Durability::Request => Some(Self::new(0, false)),
            Durability::RequestV2 { timeout_ms, .. } => Some(Self::new(timeout_ms, false)),
            Durability::Reconnect { .. } => None,
        }
    }
}

impl Handle {
    pub(super) fn is_resilient(&self) -> bool {
        self.survival.is_some_and(|survival| survival.is_resilient)
    }

    fn is_absent(&self, reconnects: u32) -> bool {
        self.attachment.is_none() && self.survival.is_some_and(|it| it.reconnects == reconnects)
    }
}

impl Locked<'_> {
    /// The terms of `open`, if it can do without its client now.
    fn survival(&mut self, open: &Open) -> Option<Survival> {
        let survival = self.handle(open).ok()?.survival?;
        let grant = self.holder(open.holder).map(|holder| holder.grant);
        let state = grant
            .filter(|grant| !grant.is_breaking())
            .map_or(Caching::NONE, |grant| grant.state());
        // With cached writes nobody can meet its locks without a break, which ends it.
        let needed = Caching::HANDLE | Caching::WRITE.when(self.locks.count(open) != 0);
        (survival.is_resilient || state.contains(needed)).then_some(survival)
    }

    /// Moves a disconnected open to the session and tree of `request`.
    pub(super) fn reattach(
        &mut self,
        request: &TreeRequest<'_>,
        reservation: &mut Reservation<'_>,
        open: &Arc<Open>,
    ) -> Result<FileId> {
        let survival = self.survival(open).ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
        let handle = self.handle(open)?;
        let (old, new) = (&open.tree, request.tree);
        if handle.attachment.is_some()
            || old.share.name != new.share.name
            || old.share.root != new.share.root
        {
            return Err(Status::OBJECT_NAME_NOT_FOUND.into());
        }
        // It goes on with its old tree, which must not give it more than the new one would.
        if !open.origin.user.is_same_user(&*request.session.identity()?) || !new.allows_all_of(old)
        {
            return Err(Status::ACCESS_DENIED.into());
        }
        let file_id = reservation.fill(open)?;
        handle.attachment = Some(Attachment {
            session: request.session.clone(),
            file_id,
        });
        handle.survival = Some(Survival {
            reconnects: survival.reconnects.wrapping_add(1),
            ..survival
        });
        *open.channel_sequence.lock() = ChannelSequence::new(request.header.channel_sequence());
        self.announce_progress();
        Ok(file_id)
    }
}

/// Keeps an open whose session has ended. If it returns false, the caller closes it.
pub(super) fn preserve(open: &Arc<Open>) -> bool {
    let (server, mut node) = (&open.server, open.lock_node());
    let Some(survival) = node.survival(open) else {
        return false;
    };
    let quota = &server.files.quotas.disconnected;
    if quota.take(server).is_err() {
        return false;
    }
    if server
        .requests
        .spawn(scavenge(open.clone(), survival))
        .is_err()
    {
        quota.give_back(1);
        return false;
    }
    if let Ok(handle) = node.handle(open) {
        handle.attachment = None;
    }
    node.announce_progress();
    true
}

/// Closes `open` unless its client is back in time (MS-SMB2 3.3.6.2, 3.3.6.4).
async fn scavenge(open: Arc<Open>, survival: Survival) {
    let is_absent = |handle: &Handle| handle.is_absent(survival.reconnects);
    let absence = || {
        let mut node = open.lock_node();
        node.handle(&open)
            .is_ok_and(|handle| is_absent(handle))
            .then(|| node.ticket())
    };
    let ended = async {
        while let Some(ticket) = absence() {
            ticket.progress().await;
        }
    };
    let limit = Delta::from_millis(survival.timeout_ms.into());
    timeout(limit, race(ended, open.server.stopping.wait())).await;
    let _ = close::close_if(&open, is_absent);
    open.server.files.quotas.disconnected.give_back(1);
}

/// FSCTL_LMR_REQUEST_RESILIENCY (MS-SMB2 3.3.5.15.9).
pub(crate) fn request_resiliency(request: &TreeRequest<'_>, open: &Open, input: &[u8]) -> Result {
    if request.session.dialect == Dialect::SMB202 {
        return Err(Status::INVALID_DEVICE_REQUEST.into());
    }
    if !request.server.config().durable_handles {
        return Err(Status::NOT_SUPPORTED.into());
    }
    let [timeout_ms, _reserved] = wire::view::<[U32; 2]>(input)?.map(U32::get);
    if timeout_ms > MAX_TIMEOUT_MS {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let mut node = open.lock_node();
    let survival = &mut node.handle(open)?.survival;
    let reconnects = survival.map_or(0, |survival| survival.reconnects);
    *survival = Some(Survival {
        reconnects,
        ..Survival::new(timeout_ms, true)
    });
    Ok(())
}
