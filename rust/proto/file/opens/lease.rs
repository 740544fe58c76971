// SPDX-License-Identifier: GPL-2.0

//! The record of one lease or oplock, and what is known of many without a look at each.

use super::{record::Traits, OpenKey, Selection};
use crate::{
    file::caching::{Caching, Contention, Grant, Kind, OplockLevel},
    smb2::Guid,
    summary_tree::{Entry, Summary},
};

/// A GUID that a client chose, which other clients may choose too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientKey {
    pub key: Guid,
    pub client: Guid,
}

/// A lease, or an oplock, which is a lease without a key. It lasts as long as one of its opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The serial number of its first open.
    pub id: u64,
    pub stream: u64,
    pub key: Option<ClientKey>,
    /// The key of the directory lease that its changes do not break.
    pub parent_key: Option<Guid>,
    pub grant: Grant,
    /// Counts its breaks, so that a timer ends only its own.
    pub(super) breaks: u32,
    /// A kernel lease stands in for it, since not only SMB reaches the file.
    pub is_guarded: bool,
    /// One of its opens may write.
    pub has_writer: bool,
}

impl Lease {
    pub fn new(
        open: OpenKey,
        key: Option<ClientKey>,
        parent_key: Option<Guid>,
        grant: Grant,
    ) -> Self {
        Self {
            id: open.lease,
            stream: open.stream,
            key,
            parent_key,
            grant,
            breaks: 0,
            is_guarded: false,
            has_writer: false,
        }
    }

    #[inline]
    pub fn opens(&self) -> Selection {
        let place = (self.stream, self.id);
        Selection {
            first: place,
            last: place,
            ..Selection::ALL
        }
    }

    #[inline]
    pub fn may_cache_writes(&self) -> bool {
        self.has_writer && self.grant.state().contains(Caching::WRITE)
    }

    /// The key that the client gave it. An oplock has none.
    #[inline]
    pub fn lease_key(&self) -> Option<Guid> {
        self.key.map(|key| key.key)
    }

    /// What it is, as an oplock level.
    #[inline]
    pub fn level(&self) -> OplockLevel {
        self.key
            .map_or(OplockLevel::of(self.grant.state()), |_| OplockLevel::LEASE)
    }
}

flags! {
    /// What a lease, or any of several, is used for.
    pub struct LeaseUse: u8 {
        /// It caches while others may have its stream open for writing.
        SHARED = 0x1,
        /// It caches, and a kernel lease stands in for it.
        GUARDED = 0x2,
        /// Besides, its client may have writes that the server lacks.
        GUARDED_WRITES = 0x4,
    }
}

/// The traits of some leases' opens, for each of [`Contention::KINDS`].
type ByContention = [Traits; Contention::KINDS.len()];

/// What the rules of [`Grant`] say of any of some leases.
#[derive(Clone, Copy, Default)]
pub(super) struct LeaseSummary {
    /// Of the leases from which the contention would take something.
    pub(super) loses: ByContention,
    /// Of the leases for which it would wait.
    pub(super) delays: ByContention,
    /// What an oplock, and what a lease, may not cache beside them.
    pub(super) denies_oplock: Caching,
    pub(super) denies_lease: Caching,
    pub(super) uses: LeaseUse,
}

impl Summary for LeaseSummary {
    #[inline]
    fn merge(mut self, other: Self) -> Self {
        for (own, theirs) in [
            (&mut self.loses, other.loses),
            (&mut self.delays, other.delays),
        ] {
            own.iter_mut()
                .zip(theirs)
                .for_each(|(own, theirs)| *own |= theirs);
        }
        self.denies_oplock |= other.denies_oplock;
        self.denies_lease |= other.denies_lease;
        self.uses |= other.uses;
        self
    }
}

/// A lease in its tree.
pub(super) struct LeaseEntry {
    pub(super) lease: Lease,
    /// Those of its opens.
    pub(super) traits: Traits,
    summary: LeaseSummary,
}

impl LeaseEntry {
    pub(super) fn new(lease: Lease, traits: Traits) -> Self {
        let (grant, state) = (lease.grant, lease.grant.state());
        let verdicts = Contention::KINDS.map(|contention| grant.verdict(contention));
        let loses = |keep| {
            let mut trial = grant;
            trial.revoke(keep);
            trial != grant
        };
        let uses = LeaseUse::SHARED.when(!state.contains(Caching::WRITE))
            | LeaseUse::GUARDED.when(lease.is_guarded)
            | LeaseUse::GUARDED_WRITES.when(lease.is_guarded && lease.may_cache_writes());
        let summary = LeaseSummary {
            loses: verdicts.map(|(keep, _)| traits.when(loses(keep))),
            delays: verdicts.map(|(_, waits)| traits.when(waits)),
            denies_oplock: Caching::ALL.without(grant.allows(Kind::Oplock)),
            denies_lease: Caching::ALL.without(grant.allows(Kind::LeaseV2)),
            uses: uses.when(!state.is_empty()),
        };
        Self {
            lease,
            traits,
            summary,
        }
    }
}

impl Entry for LeaseEntry {
    type Key = (u64, u64);
    type Summary = LeaseSummary;

    #[inline]
    fn key(&self) -> Self::Key {
        (self.lease.stream, self.lease.id)
    }

    #[inline]
    fn summary(&self) -> LeaseSummary {
        self.summary
    }
}
