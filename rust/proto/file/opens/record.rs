// SPDX-License-Identifier: GPL-2.0

//! The record of one open, and the sets of opens that can be asked for.

use crate::{
    access::Access,
    file::{
        caching::{Caching, Grant},
        lock::Sequences,
        ShareAccess, Sharing,
    },
    summary_tree::{Entry, Summary},
};
use core::ops::RangeInclusive;

/// The id of the default stream. A named one has any other.
pub const DEFAULT_STREAM: u64 = 0;

/// The place of an open among those of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenKey {
    pub stream: u64,
    /// The id of its lease or oplock. Without one it is `serial`, which no lease has.
    pub lease: u64,
    /// Higher for a newer open.
    pub serial: u64,
}

/// The terms on which a durable or resilient open waits for its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Durability {
    pub timeout_ms: u32,
    /// A durable open lasts only while its client caches the handle; a resilient one regardless.
    pub(super) is_resilient: bool,
    /// It is resilient, and outlives the server too.
    pub is_persistent: bool,
    /// It has come from its record, and its client has not been back since.
    pub(super) is_restored: bool,
    /// Counts the reconnects, so that a timer ends only its own absence.
    pub(super) reconnects: u32,
}

/// What the rules between the opens of a file know of one. It refers to nothing in memory.
#[derive(Clone, Copy)]
pub struct OpenRecord {
    pub key: OpenKey,
    pub access: Access,
    pub sharing: Sharing,
    pub durability: Option<Durability>,
    pub lock_sequences: Option<Sequences>,
}

impl OpenRecord {
    pub fn new(key: OpenKey, access: Access, share: ShareAccess) -> Self {
        Self {
            key,
            access,
            sharing: Sharing::new(access, share),
            durability: None,
            lock_sequences: None,
        }
    }
}

/// An open's record, with what ties it to the running server.
pub struct Handle<O, A> {
    pub record: OpenRecord,
    pub open: O,
    /// `None` while it waits for its client to reconnect.
    pub attachment: Option<A>,
}

flags! {
    /// What an open, or any of several, is like. The low bits are what it uses and what it denies.
    pub(crate) struct Traits: u16 {
        ANY = 0x40,
        WRITER = 0x80,
        /// Beside it, no other client may cache writes.
        BEYOND_ATTRIBUTES = 0x100,
        ATTACHED = 0x200,
        /// It waits for its client, and only for as long as that caches its handle.
        DETACHED_DURABLE = 0x400,
        DETACHED_PERSISTENT = 0x800,
    }
}

impl Traits {
    #[inline]
    fn sharing(uses: ShareAccess, denies: ShareAccess) -> Self {
        let bits = |set: ShareAccess| u16::from((set & ShareAccess::ALL).0.to_le_bytes()[0]);
        Self(bits(uses) | (bits(denies) << 3))
    }
}

impl Summary for Traits {
    #[inline]
    fn merge(self, other: Self) -> Self {
        self | other
    }
}

impl<O, A> Entry for Handle<O, A> {
    type Key = OpenKey;
    type Summary = Traits;

    fn key(&self) -> OpenKey {
        self.record.key
    }

    fn summary(&self) -> Traits {
        let (record, is_attached) = (&self.record, self.attachment.is_some());
        let is_resilient = record.durability.is_some_and(|it| it.is_resilient);
        let is_persistent = record.durability.is_some_and(|it| it.is_persistent);
        Traits::ANY
            | Traits::sharing(record.sharing.uses, record.sharing.denies())
            | Traits::WRITER.when(record.sharing.uses.contains(ShareAccess::WRITE))
            | Traits::BEYOND_ATTRIBUTES
                .when(Grant::allowed_beside_open(record.access) != Caching::ALL)
            | Traits::ATTACHED.when(is_attached)
            | Traits::DETACHED_DURABLE.when(!is_attached && !is_resilient)
            | Traits::DETACHED_PERSISTENT.when(!is_attached && is_persistent)
    }
}

/// Some of the opens of a file, which can be found without a look at the others.
#[derive(Clone, Copy)]
pub struct Selection {
    /// The stream and the lease id of the first and of the last.
    pub(super) first: (u64, u64),
    pub(super) last: (u64, u64),
    /// Each has one of these.
    pub(super) traits: Traits,
}

impl Selection {
    pub const ALL: Self = Self::streams(DEFAULT_STREAM, u64::MAX);
    pub const NAMED_STREAMS: Self = Self::streams(DEFAULT_STREAM + 1, u64::MAX);

    #[inline]
    pub(super) const fn streams(first: u64, last: u64) -> Self {
        Self {
            first: (first, 0),
            last: (last, u64::MAX),
            traits: Traits::ANY,
        }
    }

    #[inline]
    pub fn stream(stream: u64) -> Self {
        Self::streams(stream, stream)
    }

    /// The opens of `stream` whose share mode does not go with `sharing` (MS-FSA 2.1.5.1.2.2).
    #[inline]
    pub fn conflicting(stream: u64, sharing: Sharing) -> Self {
        Self::stream(stream).with(Traits::sharing(sharing.denies(), sharing.uses))
    }

    /// The same for the other streams. Deleting or overwriting a file deletes its named streams.
    pub(super) fn conflicting_elsewhere(stream: u64, sharing: Sharing, truncates: bool) -> Self {
        let (none, delete) = (ShareAccess::NONE, ShareAccess::DELETE);
        if stream != DEFAULT_STREAM {
            Self::stream(DEFAULT_STREAM).with(Traits::sharing(sharing.denies() & delete, none))
        } else if truncates {
            Self::NAMED_STREAMS
        } else {
            Self::NAMED_STREAMS.with(Traits::sharing(none, sharing.uses & delete))
        }
    }

    #[inline]
    pub(super) fn with(self, traits: Traits) -> Self {
        Self { traits, ..self }
    }

    #[inline]
    pub(super) fn keys(self) -> RangeInclusive<OpenKey> {
        let key = |(stream, lease), serial| OpenKey {
            stream,
            lease,
            serial,
        };
        key(self.first, 0)..=key(self.last, u64::MAX)
    }
}
