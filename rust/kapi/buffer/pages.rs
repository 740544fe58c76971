// SPDX-License-Identifier: GPL-2.0

//! References to pages that belong to someone else, usually the page cache.

use super::{bindings, Buffer, Pool};
use core::slice;
use kernel::{bindings::bio_vec, page::PAGE_SIZE, prelude::*, sync::Arc};

const PIECE_LEN: usize = size_of::<bio_vec>();

/// A range of bytes as references to the pages that hold it.
///
/// # Invariants
///
/// `pieces` holds `bio_vec`s. Each lies in one folio that is not slab memory, and owns a reference to
/// it. Their lengths add up to `len`.
pub struct PageList {
    /// A buffer, so that it comes from a pool. Its memory is aligned as `kmalloc` aligns it.
    pieces: Buffer,
    len: usize,
}

impl PageList {
    /// An empty list. It starts with room for the few pieces of a short range, or of large folios.
    #[inline]
    pub fn new(pool: &Arc<Pool>) -> Result<Self> {
        Ok(Self {
            pieces: Buffer::with_capacity(pool, PIECE_LEN)?,
            len: 0,
        })
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends `len` bytes at `offset` from `page`, with a reference of its own.
    ///
    /// # Safety
    ///
    /// The bytes lie in the folio of `page`, which is not slab memory and to which the caller
    /// holds a reference.
    #[inline]
    pub(crate) unsafe fn push(
        &mut self,
        page: *mut bindings::page,
        offset: u32,
        len: u32,
    ) -> Result {
        let continues = |last: &&mut bio_vec| {
            let end = last.bv_offset as usize + last.bv_len as usize;
            // SAFETY: Both pages are referenced, and `end` is at most the end of the folio.
            unsafe {
                bindings::same_folio(last.bv_page, page)
                    && bindings::page_in_folio(last.bv_page, end / PAGE_SIZE) == page
                    && end % PAGE_SIZE == offset as usize
            }
        };
        let (start, count) = (self.pieces.as_mut_ptr().cast(), self.bvecs().len());
        // SAFETY: By the invariants, and the borrow is exclusive.
        let pieces: &mut [bio_vec] = unsafe { slice::from_raw_parts_mut(start, count) };
        if let Some(last) = pieces.last_mut().filter(continues) {
            last.bv_len = last.bv_len.checked_add(len).ok_or(EOVERFLOW)?;
            self.len += len as usize;
            return Ok(());
        }
        let piece = bio_vec {
            bv_page: page,
            bv_len: len,
            bv_offset: offset,
        };
        let room = self.room_for(1)?;
        // SAFETY: There is room for the piece. The caller holds a reference, and the list takes over
        // the new one.
        unsafe {
            room.write(piece);
            bindings::get_page(page);
            self.adopt(1, len as usize);
        }
        Ok(())
    }

    /// Where `count` more pieces may be written.
    #[inline]
    pub(crate) fn room_for(&mut self, count: usize) -> Result<*mut bio_vec> {
        // A list of small folios would otherwise grow many times.
        const GROWTH: usize = 256 * PIECE_LEN;
        let len = count.saturating_mul(PIECE_LEN);
        if len > self.pieces.room() {
            self.pieces.reserve(None, len.max(GROWTH))?;
        }
        Ok(self.pieces.end().cast())
    }

    /// Appends `count` pieces, and takes over a reference for each.
    ///
    /// # Safety
    ///
    /// They were written where [`Self::room_for`] said, are as the invariants say, and add up to `len`.
    #[inline]
    pub(crate) unsafe fn adopt(&mut self, count: usize, len: usize) {
        // SAFETY: By the caller's guarantee.
        unsafe { self.pieces.advance(count * PIECE_LEN) };
        self.len += len;
    }

    #[inline]
    pub(crate) fn bvecs(&self) -> &[bio_vec] {
        let (start, count) = (self.pieces.as_ptr().cast(), self.pieces.len() / PIECE_LEN);
        // SAFETY: By the invariants.
        unsafe { slice::from_raw_parts(start, count) }
    }
}

impl Drop for PageList {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: Each piece owns a reference.
        unsafe { bindings::put_bvec_pages(self.bvecs().as_ptr(), self.bvecs().len()) };
    }
}
