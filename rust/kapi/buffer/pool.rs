// SPDX-License-Identifier: GPL-2.0

//! Keeps buffers for reuse, which spares allocating, zeroing and mapping them.

use super::block::Block;
use kernel::{
    new_mutex, new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex, SpinLock},
};

const MAX_IDLE_BLOCKS: usize = 256;
/// The size of the small buffers that are kept. The headers of most messages fit.
pub(super) const SPARE_LEN: usize = 256;
const MAX_SPARES: usize = 16;

/// The blocks that no buffer uses, and their total size.
struct Idle {
    /// The most recently used is last.
    blocks: KVec<Block>,
    bytes: usize,
}

/// Idle memory for [`super::Buffer`]s.
#[pin_data]
pub struct Pool {
    blocks: Arc<Blocks>,
    #[pin]
    spares: SpinLock<KVec<KVec<u8>>>,
}

impl Pool {
    /// An empty pool that will keep at most `max_idle_bytes` in large buffers.
    pub fn new(max_idle_bytes: usize) -> Result<Arc<Self>> {
        let blocks = KVec::with_capacity(MAX_IDLE_BLOCKS, GFP_KERNEL)?;
        let blocks = pin_init!(Blocks {
            max_idle_bytes,
            idle <- new_mutex!(Idle { blocks, bytes: 0 }),
        });
        Self::around(Arc::pin_init(blocks, GFP_KERNEL)?)
    }

    /// A pool with the same large buffers, and small ones of its own, which so share no lock.
    pub fn branch(&self) -> Result<Arc<Self>> {
        Self::around(self.blocks.clone())
    }

    fn around(blocks: Arc<Blocks>) -> Result<Arc<Self>> {
        let spares = KVec::with_capacity(MAX_SPARES, GFP_KERNEL)?;
        let pool = pin_init!(Self { blocks, spares <- new_spinlock!(spares) });
        Arc::pin_init(pool, GFP_KERNEL)
    }

    pub(super) fn blocks(&self) -> &Blocks {
        &self.blocks
    }

    pub(super) fn take_spare(&self) -> Result<KVec<u8>> {
        let spare = self.spares.lock().pop();
        Ok(spare.map_or_else(|| KVec::with_capacity(SPARE_LEN, GFP_KERNEL), Ok)?)
    }

    pub(super) fn give_back_spare(&self, spare: KVec<u8>) {
        let _surplus = self.spares.lock().push_within_capacity(spare);
    }
}

/// The large buffers of a pool, which its branches share.
#[pin_data]
pub(super) struct Blocks {
    max_idle_bytes: usize,
    #[pin]
    idle: Mutex<Idle>,
}

impl Blocks {
    /// Sizes are a power of two and a page, so that a payload fits with its headers.
    pub(super) fn take(&self, len: usize) -> Result<Block> {
        let size = len.saturating_sub(PAGE_SIZE).max(PAGE_SIZE);
        let size = size.checked_next_power_of_two().ok_or(ENOMEM)? + PAGE_SIZE;
        let mut idle = self.idle.lock();
        let fits = |block: &Block| block.size() == size && block.is_unshared();
        if let Some(index) = idle.blocks.iter().rposition(fits) {
            idle.bytes -= size;
            return Ok(idle.blocks.remove(index)?);
        }
        drop(idle);
        Block::new(size)
    }

    pub(super) fn give_back(&self, block: Block) {
        if block.size() > self.max_idle_bytes {
            return;
        }
        loop {
            let mut idle = self.idle.lock();
            let bytes = idle.bytes + block.size();
            if bytes <= self.max_idle_bytes && idle.blocks.len() < MAX_IDLE_BLOCKS {
                if idle.blocks.push_within_capacity(block).is_ok() {
                    idle.bytes = bytes;
                }
                return;
            }
            let Ok(oldest) = idle.blocks.remove(0) else {
                return;
            };
            idle.bytes -= oldest.size();
            drop(idle);
        }
    }
}
