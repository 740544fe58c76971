// SPDX-License-Identifier: GPL-2.0

//! Memory for messages and file data.
//!
//! A [`Buffer`] is owned: it gives slices of the bytes that were filled, and of no others. A
//! [`PageList`] is shared with the page cache: it is never written and never a slice.

bindings!("buffer");

mod block;
mod owned;
mod pages;
mod pool;

pub use owned::Buffer;
pub use pages::PageList;
pub use pool::Pool;

use core::ops::Range;
use kernel::bindings::bio_vec;

/// File data that is to be sent.
pub enum Payload {
    /// References to pages that may change meanwhile.
    Shared(PageList),
    /// A private copy.
    Owned(Buffer),
}

impl Payload {
    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Shared(pages) => pages.len(),
            Self::Owned(buffer) => buffer.len(),
        }
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The physical pieces of `range`, cut to the payload's length. They live as long as `self`.
    #[allow(dead_code)] // Only RDMA needs them.
    pub(crate) fn segments(&self, range: Range<usize>) -> Segments<'_> {
        match self {
            Self::Shared(pages) => Segments::new(pages.bvecs(), range),
            Self::Owned(buffer) => buffer.segments(range.start..range.end.min(buffer.len())),
        }
    }
}

/// Physically contiguous pieces of a range of bytes, each within one folio.
#[derive(Clone)]
pub(crate) struct Segments<'a> {
    single: Option<bio_vec>,
    rest: core::slice::Iter<'a, bio_vec>,
    skip: usize,
    left: usize,
}

impl<'a> Segments<'a> {
    fn new(bvecs: &'a [bio_vec], range: Range<usize>) -> Self {
        Self {
            single: None,
            rest: bvecs.iter(),
            skip: range.start,
            left: range.len(),
        }
    }
}

impl Iterator for Segments<'_> {
    type Item = bio_vec;

    fn next(&mut self) -> Option<bio_vec> {
        while self.left != 0 {
            let mut piece = self.single.take().or_else(|| self.rest.next().copied())?;
            let skipped = self.skip.min(piece.bv_len as usize);
            let len = self.left.min(piece.bv_len as usize - skipped);
            self.skip -= skipped;
            self.left -= len;
            if len != 0 {
                piece.bv_offset += skipped as u32;
                piece.bv_len = len as u32;
                return Some(piece);
            }
        }
        None
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
mod tests;
