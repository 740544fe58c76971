// SPDX-License-Identifier: GPL-2.0

//! Describing an open to the administrator.

use crate::state::open::Open;
use proto::file::{opens::Lease, ShareAccess};

/// What an open holds at one moment.
pub struct Holdings {
    /// Its lease or oplock.
    pub lease: Option<Lease>,
    /// The number of its byte-range locks.
    pub locks: usize,
    /// What it lets others do, unless it is closed.
    pub share_access: Option<ShareAccess>,
    /// Whether it would wait for its client to reconnect.
    pub is_durable: bool,
    /// The owner of the table that has it, unless it waits for a reconnect.
    pub owner: Option<u64>,
}

/// What `open` holds now, or `None` if an operation is stuck in the storage with its file locked.
pub fn holdings(open: &Open) -> Option<Holdings> {
    if open.is_stuck() {
        return None;
    }
    let state = open.node.state.lock();
    let (lease, locks) = (
        state.opens.lease(open.lease_id).copied(),
        state.locks.count(open.id),
    );
    let handle = state.handle(open).ok();
    Some(Holdings {
        lease,
        locks,
        share_access: handle.map(|it| it.record.sharing.allows),
        is_durable: handle.is_some_and(|it| it.record.durability.is_some()),
        owner: handle.and_then(|it| Some(it.attachment.as_ref()?.table.owner)),
    })
}
