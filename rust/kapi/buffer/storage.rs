// SPDX-License-Identifier: GPL-2.0

//! The memory of a buffer. It stays on the heap, so that moving a buffer moves one pointer.

use super::block::Block;
use core::ptr::NonNull;
use kernel::prelude::*;

/// The owner of the bytes.
pub(super) enum Backing {
    Slab(#[allow(dead_code)] KVec<u8>),
    Pages(Block),
}

/// A buffer's memory, with the `Home` that it returns to.
///
/// # Invariants
///
/// `backing` owns `capacity` bytes at `start`, of which the first `len` were filled.
pub(super) struct Storage<Home> {
    pub(super) start: NonNull<u8>,
    pub(super) len: usize,
    pub(super) capacity: usize,
    pub(super) backing: Backing,
    /// `None` while it is idle, and if it belongs to no pool.
    pub(super) home: Option<Home>,
    /// The shard of the pool that a block was taken for.
    pub(super) shard: usize,
}

// SAFETY: It owns its memory, which belongs to no thread.
unsafe impl<Home: Send> Send for Storage<Home> {}
// SAFETY: A shared reference only reads.
unsafe impl<Home: Sync> Sync for Storage<Home> {}

impl<Home> Storage<Home> {
    pub(super) fn in_slab(capacity: usize) -> Result<KBox<Self>> {
        let mut bytes = KVec::with_capacity(capacity, GFP_KERNEL)?;
        Self::new(bytes.as_mut_ptr(), bytes.capacity(), Backing::Slab(bytes))
    }

    pub(super) fn in_pages(capacity: usize) -> Result<KBox<Self>> {
        let block = Block::new(capacity)?;
        Self::new(block.address(), block.size(), Backing::Pages(block))
    }

    fn new(start: *mut u8, capacity: usize, backing: Backing) -> Result<KBox<Self>> {
        let storage = Self {
            start: NonNull::new(start).ok_or(ENOMEM)?,
            len: 0,
            capacity,
            backing,
            home: None,
            shard: 0,
        };
        Ok(KBox::new(storage, GFP_KERNEL)?)
    }

    #[inline]
    pub(super) fn block(&self) -> Option<&Block> {
        match &self.backing {
            Backing::Slab(_) => None,
            Backing::Pages(block) => Some(block),
        }
    }
}
