// SPDX-License-Identifier: GPL-2.0

//! A growable byte buffer that devices and sockets can address by page.

use super::{bindings, block::Block, pool::SPARE_LEN, Pool, Segments};
use core::{
    ops::{Deref, DerefMut, Range},
    ptr::{self, NonNull},
    slice,
};
use kernel::{bindings::bio_vec, prelude::*, sync::Arc};

/// Up to here, the slab allocator is cheaper than the pool.
const MAX_SLAB_LEN: usize = 8192;

/// The memory of a large buffer, and the pool that it returns to.
struct Pages {
    /// `None` only while it is dropped.
    block: Option<Block>,
    pool: Option<Arc<Pool>>,
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let (Some(block), Some(pool)) = (self.block.take(), &self.pool) {
            pool.blocks().give_back(block);
        }
    }
}

/// The memory of a small buffer, and the pool that it returns to.
struct Slab {
    bytes: KVec<u8>,
    /// Set if `bytes` is one of its spares.
    pool: Option<Arc<Pool>>,
}

impl Drop for Slab {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.give_back_spare(core::mem::take(&mut self.bytes));
        }
    }
}

/// The owner of a buffer's memory.
enum Backing {
    Slab(#[allow(dead_code)] Slab),
    Pages(KBox<Pages>),
}

/// A growable byte buffer. It dereferences to the bytes that were filled, so what a recycled buffer
/// held before is out of reach.
///
/// # Invariants
///
/// `backing` owns `capacity` bytes at `start`, of which the first `len` were filled.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    backing: Backing,
}

// SAFETY: The buffer owns its memory, which belongs to no thread.
unsafe impl Send for Buffer {}
// SAFETY: `&Buffer` only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// An empty buffer, which has no memory yet.
    #[inline]
    pub const fn new() -> Self {
        Self {
            start: NonNull::dangling(),
            len: 0,
            capacity: 0,
            backing: Backing::Slab(Slab {
                bytes: KVec::new(),
                pool: None,
            }),
        }
    }

    /// An empty buffer with room for at least `capacity` bytes.
    pub fn with_capacity(pool: &Arc<Pool>, capacity: usize) -> Result<Self> {
        Self::allocate(Some(pool), capacity)
    }

    /// Like [`Self::with_capacity`], but it starts at a page, as direct I/O needs.
    pub fn page_aligned(pool: &Arc<Pool>, capacity: usize) -> Result<Self> {
        Self::allocate(Some(pool), capacity.max(MAX_SLAB_LEN + 1))
    }

    /// Whether it starts at a page.
    pub fn is_page_aligned(&self) -> bool {
        self.bvecs().is_some()
    }

    fn allocate(pool: Option<&Arc<Pool>>, capacity: usize) -> Result<Self> {
        let (start, capacity, backing) = if capacity <= MAX_SLAB_LEN {
            let pool = pool.filter(|_| capacity <= SPARE_LEN).cloned();
            let mut bytes = match &pool {
                Some(pool) => pool.take_spare()?,
                None => KVec::with_capacity(capacity, GFP_KERNEL)?,
            };
            (
                bytes.as_mut_ptr(),
                bytes.capacity(),
                Backing::Slab(Slab { bytes, pool }),
            )
        } else {
            let block =
                pool.map_or_else(|| Block::new(capacity), |pool| pool.blocks().take(capacity))?;
            let (start, size) = (block.address(), block.size());
            let pages = Pages {
                block: Some(block),
                pool: pool.cloned(),
            };
            (start, size, Backing::Pages(KBox::new(pages, GFP_KERNEL)?))
        };
        Ok(Self {
            start: NonNull::new(start).ok_or(ENOMEM)?,
            len: 0,
            capacity,
            backing,
        })
    }

    /// The bytes that can be appended without growing.
    #[inline]
    pub fn room(&self) -> usize {
        self.capacity - self.len
    }

    /// Makes room for `additional` more bytes, from `pool` if it is given and they are many.
    #[inline]
    pub fn reserve(&mut self, pool: Option<&Arc<Pool>>, additional: usize) -> Result {
        if additional <= self.room() {
            return Ok(());
        }
        self.grow(pool, additional)
    }

    fn grow(&mut self, pool: Option<&Arc<Pool>>, additional: usize) -> Result {
        let needed = self.len.checked_add(additional).ok_or(ENOMEM)?;
        let mut larger = Self::allocate(pool, needed.max(self.capacity.saturating_mul(2)))?;
        larger.append(self)?;
        *self = larger;
        Ok(())
    }

    /// Appends `bytes`, and grows if it must.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result {
        self.reserve(None, bytes.len())?;
        // SAFETY: There is room for `bytes`, which cannot overlap the unfilled part.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.end(), bytes.len());
            self.advance(bytes.len());
        }
        Ok(())
    }

    /// Appends `count` zeros, and grows if it must.
    pub fn append_zeros(&mut self, count: usize) -> Result {
        self.reserve(None, count)?;
        // SAFETY: There is room for `count` bytes.
        unsafe {
            self.end().write_bytes(0, count);
            self.advance(count);
        }
        Ok(())
    }

    /// Forgets all but the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Where the next byte goes. [`Self::room`] bytes may be written there.
    #[inline]
    pub(crate) fn end(&mut self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(self.len)
    }

    /// Counts `count` more bytes as filled.
    ///
    /// # Safety
    ///
    /// `count` is at most [`Self::room`], and that many bytes were written at [`Self::end`].
    #[inline]
    pub(crate) unsafe fn advance(&mut self, count: usize) {
        self.len += count;
    }

    /// All of the buffer's pages, filled or not, if others may take references to them.
    pub(crate) fn bvecs(&self) -> Option<&[bio_vec]> {
        match &self.backing {
            Backing::Slab(_) => None,
            Backing::Pages(pages) => pages.block.as_ref().map(Block::bvecs),
        }
    }

    /// The physical pieces of `range`, which is cut to the capacity and not to the length. They
    /// stay valid until the buffer grows or is dropped, even if it moves.
    pub(crate) fn segments(&self, range: Range<usize>) -> Segments<'_> {
        let mut segments = Segments::new(self.bvecs().unwrap_or(&[]), range);
        if matches!(self.backing, Backing::Slab(_)) && self.capacity != 0 {
            let mut whole = bio_vec::default();
            let start = self.start.as_ptr().cast();
            // SAFETY: Slab memory is in the linear mapping.
            unsafe { bindings::bvec_set_virt(&mut whole, start, self.capacity as u32) };
            segments.single = Some(whole);
        }
        segments
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: By the invariants.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the invariants, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
