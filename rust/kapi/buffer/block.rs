// SPDX-License-Identifier: GPL-2.0

//! Pages that are mapped side by side, so that they are both a slice and a page list.

use super::bindings;
use core::ptr;
use kernel::{bindings::bio_vec, page::PAGE_SIZE, prelude::*};

/// Larger pieces mean fewer segments, but are harder to come by.
const MAX_ORDER: u32 = 4;

/// Pages for a large buffer, with a contiguous mapping of them.
///
/// # Invariants
///
/// The block owns a reference to each compound page in `bvecs`, and `address`, unless it is null,
/// maps all `size` bytes of them in order.
pub(super) struct Block {
    bvecs: KVVec<bio_vec>,
    address: *mut u8,
    size: usize,
}

// SAFETY: Pages and mappings belong to no thread.
unsafe impl Send for Block {}
// SAFETY: `&Block` gives out only addresses.
unsafe impl Sync for Block {}

impl Block {
    pub(super) fn new(size: usize) -> Result<Self> {
        let count = size.div_ceil(PAGE_SIZE);
        let mapped = u32::try_from(count)?;
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        let mut block = Self {
            bvecs: KVVec::new(),
            address: ptr::null_mut(),
            size: 0,
        };
        let mut order = MAX_ORDER;
        while pages.len() < count {
            order = order.min((count - pages.len()).ilog2());
            block.bvecs.reserve(1, GFP_KERNEL)?;
            // SAFETY: This context may sleep.
            let first = unsafe { bindings::alloc_compound(order) };
            if first.is_null() {
                order = order.checked_sub(1).ok_or(ENOMEM)?;
                continue;
            }
            let piece = bio_vec {
                bv_page: first,
                bv_len: (PAGE_SIZE << order) as u32,
                bv_offset: 0,
            };
            block.bvecs.push_within_capacity(piece)?;
            block.size += PAGE_SIZE << order;
            for index in 0..1 << order {
                // SAFETY: `index` is inside the compound page.
                pages.push_within_capacity(unsafe { bindings::page_in_folio(first, index) })?;
            }
        }
        // SAFETY: `pages` holds `mapped` pages, which the block keeps until it has unmapped them.
        block.address = unsafe { bindings::vmap_kernel(pages.as_mut_ptr(), mapped) }.cast();
        if block.address.is_null() {
            return Err(ENOMEM);
        }
        Ok(block)
    }

    pub(super) fn address(&self) -> *mut u8 {
        self.address
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn bvecs(&self) -> &[bio_vec] {
        &self.bvecs
    }

    /// TCP and siw keep references to pages that were sent, also after their completion.
    pub(super) fn is_unshared(&self) -> bool {
        // SAFETY: The block owns a reference to each page.
        let unshared = |piece: &bio_vec| unsafe { bindings::page_count(piece.bv_page) } == 1;
        self.bvecs.iter().all(unshared)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: The mapping, which may be null, and the references are the block's own.
        unsafe {
            bindings::vunmap(self.address.cast());
            bindings::put_bvec_pages(self.bvecs.as_ptr(), self.bvecs.len());
        }
    }
}
