// SPDX-License-Identifier: GPL-2.0

//! Keeps buffers for reuse, which spares allocating, zeroing and mapping them.

use super::{block::Block, storage::Storage};
use crate::system::{online_cpus, Cpu};
use kernel::{
    new_mutex, new_spinlock,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLock,
    },
};

/// The size of the small buffers that are kept. The headers of most messages fit.
const SPARE_LEN: usize = 256;
const MAX_SPARES: usize = 64;
/// Up to here, a block would waste too much.
pub(super) const MAX_SLAB_LEN: usize = PAGE_SIZE / 2;
/// How many sizes of block are kept. Each is about twice the one before.
const SIZES: usize = 13;
const MAX_BLOCKS_OF_A_SIZE: usize = 256;

pub(super) type Memory = KBox<Storage<Arc<Pool>>>;

/// Idle memory for [`super::Buffer`]s.
#[pin_data]
pub struct Pool {
    blocks: Arc<Blocks>,
    #[pin]
    spares: SpinLock<KVec<Memory>>,
}

impl Pool {
    /// An empty pool that will keep about `max_idle_bytes` at most in large buffers.
    pub fn new(max_idle_bytes: usize) -> Result<Arc<Self>> {
        Self::with_shards(max_idle_bytes, online_cpus())
    }

    pub(super) fn with_shards(max_idle_bytes: usize, shards: u32) -> Result<Arc<Self>> {
        Self::around(Arc::new(Blocks::new(max_idle_bytes, shards)?, GFP_KERNEL)?)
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

    /// Empty memory for at least `len` bytes.
    #[inline]
    pub(super) fn take(&self, len: usize) -> Result<Memory> {
        let spare = (len <= SPARE_LEN).then(|| self.spares.lock().pop());
        spare.flatten().map_or_else(|| self.take_other(len), Ok)
    }

    #[inline(never)]
    fn take_other(&self, len: usize) -> Result<Memory> {
        if len <= MAX_SLAB_LEN {
            Storage::in_slab(len.max(SPARE_LEN))
        } else {
            self.blocks.take(len)
        }
    }

    /// Takes memory from [`Self::take`] that is empty and has no home.
    #[inline]
    pub(super) fn give_back(&self, memory: Memory) {
        if memory.capacity == SPARE_LEN {
            let _surplus = self.spares.lock().push_within_capacity(memory);
        } else if memory.block().is_some() {
            self.blocks.give_back(memory);
        }
    }
}

/// Idle blocks by size. Of each size, the most recently used is last.
type Shard = Mutex<[KVec<Memory>; SIZES]>;

/// The large buffers of a pool, which its branches share. Each CPU takes from a shard of its own,
/// and a block returns to the shard that it was taken for.
struct Blocks {
    shards: KVec<Pin<KBox<Shard>>>,
    idle_bytes: Atomic<usize>,
    max_idle_bytes: usize,
    /// Counts evictions, so that they go round the shards and the sizes.
    evictions: Atomic<usize>,
}

/// The place among the [`SIZES`] of a block that holds `len` bytes.
fn size_index(len: usize) -> usize {
    let pages = len.saturating_sub(PAGE_SIZE).div_ceil(PAGE_SIZE);
    pages.next_power_of_two().ilog2() as usize
}

impl Blocks {
    fn new(max_idle_bytes: usize, count: u32) -> Result<Self> {
        let mut shards = KVec::new();
        for _ in 0..count {
            let shard = KBox::pin_init(new_mutex!([const { KVec::new() }; SIZES]), GFP_KERNEL)?;
            shards.push(shard, GFP_KERNEL)?;
        }
        Ok(Self {
            shards,
            idle_bytes: Atomic::new(0),
            max_idle_bytes,
            evictions: Atomic::new(0),
        })
    }

    /// Sizes are a power of two and a page, so that a payload fits with its headers.
    fn take(&self, len: usize) -> Result<Memory> {
        let (shard, index) = (Cpu::current().number() % self.shards.len(), size_index(len));
        if let Some(idle) = self.shards[shard].lock().get_mut(index) {
            let is_free = |memory: &Memory| memory.block().is_some_and(Block::is_unshared);
            if let Some(place) = idle.iter().rposition(is_free) {
                let memory = idle.remove(place)?;
                self.idle_bytes.fetch_sub(memory.capacity, Relaxed);
                return Ok(memory);
            }
        }
        let payload = 1usize.checked_shl((index + PAGE_SHIFT) as u32);
        let mut memory = Storage::in_pages(payload.ok_or(ENOMEM)? + PAGE_SIZE)?;
        memory.shard = shard;
        Ok(memory)
    }

    #[inline(never)]
    fn give_back(&self, memory: Memory) {
        let (size, index) = (memory.capacity, size_index(memory.capacity));
        if size > self.max_idle_bytes {
            return;
        }
        while self.idle_bytes.load(Relaxed) + size > self.max_idle_bytes && self.evict() {}
        let mut shard = self.shards[memory.shard].lock();
        let Some(idle) = shard.get_mut(index) else {
            return;
        };
        let _oldest = (idle.len() == MAX_BLOCKS_OF_A_SIZE).then(|| self.take_oldest(idle));
        if idle.push(memory, GFP_KERNEL).is_ok() {
            self.idle_bytes.add(size, Relaxed);
        }
        // Unmapping the oldest takes long.
        drop(shard);
    }

    fn take_oldest(&self, idle: &mut KVec<Memory>) -> Option<Memory> {
        let oldest = idle.remove(0).ok()?;
        self.idle_bytes.fetch_sub(oldest.capacity, Relaxed);
        Some(oldest)
    }

    /// Frees one idle block, if it finds any.
    fn evict(&self) -> bool {
        let turn = self.evictions.fetch_add(1, Relaxed);
        let shards = self.shards.iter().cycle().skip(turn % self.shards.len());
        let oldest = shards.take(self.shards.len()).find_map(|shard| {
            let mut shard = shard.lock();
            let mut sizes =
                (0..SIZES).map(|step| (turn / self.shards.len() % SIZES + step) % SIZES);
            sizes.find_map(|index| self.take_oldest(&mut shard[index]))
        });
        oldest.is_some()
    }
}
