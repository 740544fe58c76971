// SPDX-License-Identifier: GPL-2.0

//! A growable byte buffer that devices and sockets can address by page.

use super::{
    bindings,
    block::Block,
    pool::{Memory, MAX_SLAB_LEN},
    storage::Storage,
    Pool, Segments,
};
use core::{
    mem::ManuallyDrop,
    ops::{Deref, DerefMut, Range},
    ptr::{self, NonNull},
    slice,
};
use kernel::{bindings::bio_vec, prelude::*, sync::Arc};

/// Without a pool, the slab allocator is cheaper than mapping a block up to here.
const MAX_UNPOOLED_SLAB_LEN: usize = 8192;

/// A growable byte buffer. It dereferences to the bytes that were filled, so what a recycled buffer
/// held before is out of reach.
pub struct Buffer(Option<ManuallyDrop<Memory>>);

impl Buffer {
    /// An empty buffer, which has no memory yet.
    #[inline]
    pub const fn new() -> Self {
        Self(None)
    }

    /// An empty buffer with room for at least `capacity` bytes.
    #[inline]
    pub fn with_capacity(pool: &Arc<Pool>, capacity: usize) -> Result<Self> {
        let mut memory = pool.take(capacity)?;
        memory.home = Some(pool.clone());
        Ok(Self(Some(ManuallyDrop::new(memory))))
    }

    /// Like [`Self::with_capacity`], but it starts at a page, as direct I/O needs.
    pub fn page_aligned(pool: &Arc<Pool>, capacity: usize) -> Result<Self> {
        Self::with_capacity(pool, capacity.max(MAX_SLAB_LEN + 1))
    }

    /// Whether it starts at a page.
    #[inline]
    pub fn is_page_aligned(&self) -> bool {
        self.bvecs().is_some()
    }

    /// The bytes that can be appended without growing.
    #[inline]
    pub fn room(&self) -> usize {
        self.0.as_ref().map_or(0, |it| it.capacity - it.len)
    }

    /// Makes room for `additional` more bytes, from `pool` or else from the pool that it is of.
    #[inline]
    pub fn reserve(&mut self, pool: Option<&Arc<Pool>>, additional: usize) -> Result {
        if additional <= self.room() {
            return Ok(());
        }
        self.grow(pool, additional)
    }

    fn grow(&mut self, pool: Option<&Arc<Pool>>, additional: usize) -> Result {
        let needed = self.len().checked_add(additional).ok_or(ENOMEM)?;
        let capacity = needed.max((self.len() + self.room()).saturating_mul(2));
        let unpooled = |memory| Self(Some(ManuallyDrop::new(memory)));
        let mut larger = match pool.or_else(|| self.0.as_ref()?.home.as_ref()) {
            Some(pool) => Self::with_capacity(pool, capacity)?,
            None if capacity <= MAX_UNPOOLED_SLAB_LEN => unpooled(Storage::in_slab(capacity)?),
            None => unpooled(Storage::in_pages(capacity)?),
        };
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
        if let Some(memory) = &mut self.0 {
            memory.len = memory.len.min(len);
        }
    }

    /// Where its bytes start, and how many were filled.
    #[inline]
    fn filled(&self) -> (*mut u8, usize) {
        let empty = (NonNull::dangling().as_ptr(), 0);
        self.0
            .as_ref()
            .map_or(empty, |it| (it.start.as_ptr(), it.len))
    }

    /// Where the next byte goes. [`Self::room`] bytes may be written there.
    #[inline]
    pub(crate) fn end(&mut self) -> *mut u8 {
        let (start, len) = self.filled();
        start.wrapping_add(len)
    }

    /// Counts `count` more bytes as filled.
    ///
    /// # Safety
    ///
    /// `count` is at most [`Self::room`], and that many bytes were written at [`Self::end`].
    #[inline]
    pub(crate) unsafe fn advance(&mut self, count: usize) {
        if let Some(memory) = &mut self.0 {
            memory.len += count;
        }
    }

    /// All of the buffer's pages, filled or not, if others may take references to them.
    #[inline]
    pub(crate) fn bvecs(&self) -> Option<&[bio_vec]> {
        self.0.as_ref()?.block().map(Block::bvecs)
    }

    /// The physical pieces of `range`, which is cut to the capacity and not to the length. They
    /// stay valid until the buffer grows or is dropped, even if it moves.
    #[inline]
    pub(crate) fn segments(&self, range: Range<usize>) -> Segments<'_> {
        let mut segments = Segments::new(self.bvecs().unwrap_or(&[]), range);
        if let Some(slab) = self
            .0
            .as_ref()
            .filter(|it| it.block().is_none() && it.capacity != 0)
        {
            let mut whole = bio_vec::default();
            let start = slab.start.as_ptr().cast();
            // SAFETY: Slab memory is in the linear mapping.
            unsafe { bindings::bvec_set_virt(&mut whole, start, slab.capacity as u32) };
            segments.single = Some(whole);
        }
        segments
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(memory) = self.0.take() {
            release(ManuallyDrop::into_inner(memory));
        }
    }
}

/// Apart from `drop`, which is then short enough to inline where a buffer is often empty.
fn release(mut memory: Memory) {
    if let Some(pool) = memory.home.take() {
        memory.len = 0;
        pool.give_back(memory);
    }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let (start, len) = self.filled();
        // SAFETY: By the invariants of `Storage`.
        unsafe { slice::from_raw_parts(start, len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.filled();
        // SAFETY: By the invariants of `Storage`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }
}
