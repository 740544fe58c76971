// SPDX-License-Identifier: GPL-2.0

//! The record of one lease or oplock.

use crate::sharded::ClientKey;
use proto::{
    file::caching::{Caching, Grant, OplockLevel},
    smb2::Guid,
};

/// A lease, or an oplock, which is a lease without a key. It lasts as long as one of its opens.
#[derive(Clone, Copy)]
pub struct Lease {
    /// The id of its first open.
    pub(crate) id: u64,
    pub(crate) stream: u64,
    /// An oplock has none.
    pub(crate) key: Option<ClientKey>,
    /// The key of the directory lease that its changes do not break.
    pub parent_key: Option<Guid>,
    /// What the client may cache.
    pub grant: Grant,
    /// Counts its breaks, so that a timer ends only its own.
    pub(super) serial: u32,
    /// The kernel lease stands in for it, since not only SMB reaches the file.
    pub(super) is_guarded: bool,
    /// One of its opens may write.
    pub(super) has_writer: bool,
}

impl Lease {
    pub(super) fn may_cache_writes(&self) -> bool {
        self.has_writer && self.grant.state().contains(Caching::WRITE)
    }

    /// Whether others can have the stream open for writing beside it.
    pub(crate) fn is_shared(&self) -> bool {
        let state = self.grant.state();
        !state.is_empty() && !state.contains(Caching::WRITE)
    }

    /// The key that the client gave it. An oplock has none.
    pub fn lease_key(&self) -> Option<Guid> {
        self.key.map(|key| key.key)
    }

    /// What it is, as an oplock level.
    pub fn level(&self) -> OplockLevel {
        self.key
            .map_or(OplockLevel::of(self.grant.state()), |_| OplockLevel::LEASE)
    }
}
