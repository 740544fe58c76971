// SPDX-License-Identifier: GPL-2.0

//! The indexes of names that are in memory, within one budget.

pub(super) mod names;

use crate::sharded::{new_sharded, Sharded};
use kapi::vfs::{DirectoryVersion, InodeKey};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use names::Names;

/// All indexes together get this fraction of the machine's memory.
const MEMORY_SHARE: usize = 32;

/// The names of one directory at one version.
pub(super) struct Index {
    pub(super) directory: InodeKey,
    pub(super) version: DirectoryVersion,
    pub(super) names: Names,
    pub(super) garbage: usize,
}

/// The indexes that share one lock.
#[derive(Default)]
pub(super) struct Shard {
    /// Ordered by their last use, with the latest last.
    pub(super) indexes: KVec<Index>,
    charged: usize,
}

/// All indexes, by the inode of their directory.
#[pin_data]
pub(crate) struct Indexes {
    pub(super) budget: usize,
    used: Atomic<usize>,
    #[pin]
    pub(super) shards: Sharded<Shard>,
}

impl Indexes {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            budget: kapi::system::total_memory() / MEMORY_SHARE,
            used: Atomic::new(0),
            shards <- new_sharded!(Shard::default()),
        })
    }

    fn recharge(&self, shard: &mut Shard) {
        let memory = shard.indexes.iter().map(|index| index.names.memory()).sum();
        let charged = core::mem::replace(&mut shard.charged, memory);
        if memory != charged {
            self.used.fetch_add(memory.wrapping_sub(charged), Relaxed);
        }
    }

    /// Empties other shards, and at last `own`, until the budget holds.
    pub(super) fn enforce_budget(&self, own: &mut Shard) {
        self.recharge(own);
        let mut others = self.shards.shards().filter_map(|shard| shard.try_lock());
        while self.used.load(Relaxed) > self.budget {
            let Some(mut other) = others.next() else {
                own.indexes.clear();
                return self.recharge(own);
            };
            other.indexes.clear();
            self.recharge(&mut other);
        }
    }
}
