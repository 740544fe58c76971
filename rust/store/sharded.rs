// SPDX-License-Identifier: GPL-2.0

//! Server-wide tables that have no server-wide lock.

use kapi::vfs::InodeKey;
use kernel::{
    prelude::*,
    sync::{Mutex, MutexGuard},
};
use proto::file::opens::ClientKey;

const SHARDS: usize = 256;

pub(crate) trait Key {
    fn bucket(&self, count: usize) -> usize;
}

impl Key for InodeKey {
    fn bucket(&self, count: usize) -> usize {
        InodeKey::bucket(*self, count)
    }
}

/// The persistent id of an open. Its high bits name its shard, so the shards are in order of id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpenId(pub(crate) u64);

impl OpenId {
    const SHARD_SHIFT: u32 = 48;
    const COUNT_MASK: u64 = (1 << Self::SHARD_SHIFT) - 1;

    /// Never zero. They repeat after 2^48 opens.
    pub(crate) fn nth(count: u64) -> Self {
        let [shard, ..] = count.to_le_bytes();
        Self((u64::from(shard) << Self::SHARD_SHIFT | count & Self::COUNT_MASK).max(1))
    }

    /// Higher for a newer open.
    pub(crate) fn serial(self) -> u64 {
        self.0 & Self::COUNT_MASK
    }
}

impl Key for OpenId {
    fn bucket(&self, _count: usize) -> usize {
        usize::try_from(self.0 >> Self::SHARD_SHIFT).unwrap_or(usize::MAX)
    }
}

impl Key for ClientKey {
    fn bucket(&self, count: usize) -> usize {
        let mixed = self.key.iter().fold(0, |mixed, byte| mixed ^ byte);
        usize::from(mixed).checked_rem(count).unwrap_or(0)
    }
}

/// Hold at most one shard of a table, unless the second is only tried.
#[pin_data]
pub(crate) struct Sharded<T> {
    #[pin]
    others: [Mutex<T>; SHARDS - 1],
    /// It also takes any key that is out of range.
    #[pin]
    last: Mutex<T>,
}

/// Each table has a lock class of its own, so the mutexes are made where this is used.
macro_rules! new_sharded {
    ($empty:expr) => {
        $crate::sharded::Sharded::new(|| ::kernel::new_mutex!($empty))
    };
}
pub(crate) use new_sharded;

impl<T> Sharded<T> {
    pub(crate) fn new<I: PinInit<Mutex<T>>>(shard: impl Fn() -> I + Copy) -> impl PinInit<Self> {
        pin_init!(Self {
            others <- pin_init::pin_init_array_from_fn(move |_| shard()),
            last <- shard(),
        })
    }

    pub(crate) fn lock(&self, key: &impl Key) -> MutexGuard<'_, T> {
        self.others
            .get(key.bucket(SHARDS))
            .unwrap_or(&self.last)
            .lock()
    }

    /// The shard of `key` and those after it.
    pub(crate) fn shards_from(&self, key: &impl Key) -> impl Iterator<Item = &Mutex<T>> {
        self.shards().skip(key.bucket(SHARDS))
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &Mutex<T>> {
        Iterator::chain(self.others.iter(), [&self.last])
    }
}
