// SPDX-License-Identifier: GPL-2.0

//! References to pages that belong to someone else, usually the page cache.

use super::bindings;
use kernel::{bindings::bio_vec, page::PAGE_SIZE, prelude::*};

/// A range of bytes as references to the pages that hold it.
///
/// # Invariants
///
/// Each piece lies in one folio that is not slab memory, and owns a reference to it. Their lengths
/// add up to `len`.
pub struct PageList {
    bvecs: KVVec<bio_vec>,
    len: usize,
}

// SAFETY: Page references belong to no thread.
unsafe impl Send for PageList {}
// SAFETY: `&PageList` gives out only addresses.
unsafe impl Sync for PageList {}

impl PageList {
    /// An empty list that will seldom have to grow to hold `len` bytes.
    pub fn for_len(len: usize) -> Result<Self> {
        Ok(Self {
            bvecs: KVVec::with_capacity((len / PAGE_SIZE + 2).min(256), GFP_KERNEL)?,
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
        if let Some(last) = self.bvecs.last_mut().filter(continues) {
            last.bv_len = last.bv_len.checked_add(len).ok_or(EOVERFLOW)?;
        } else {
            let piece = bio_vec {
                bv_page: page,
                bv_len: len,
                bv_offset: offset,
            };
            self.bvecs.push(piece, GFP_KERNEL)?;
            // SAFETY: The caller holds a reference.
            unsafe { bindings::get_page(page) };
        }
        self.len += len as usize;
        Ok(())
    }

    pub(crate) fn bvecs(&self) -> &[bio_vec] {
        &self.bvecs
    }
}

impl Drop for PageList {
    fn drop(&mut self) {
        for piece in &self.bvecs {
            // SAFETY: Each piece owns a reference.
            unsafe { bindings::put_page(piece.bv_page) };
        }
    }
}
