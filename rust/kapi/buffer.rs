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
mod storage;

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
    #[inline]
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

    /// Like `next`, but leaves what is beyond `max` bytes of the piece for later.
    pub(crate) fn next_of_at_most(&mut self, max: usize) -> Option<bio_vec> {
        let mut piece = (max != 0).then(|| self.next())??;
        if let surplus @ 1.. = (piece.bv_len as usize).saturating_sub(max) {
            piece.bv_len = max as u32;
            self.single = Some(bio_vec {
                bv_offset: piece.bv_offset + piece.bv_len,
                bv_len: surplus as u32,
                ..piece
            });
            self.left += surplus;
        }
        Some(piece)
    }

    /// Takes the next pieces while they come whole from a list, and `accept` says so.
    #[inline]
    #[allow(dead_code)] // Only RDMA needs them.
    pub(crate) fn take_run(&mut self, mut accept: impl FnMut(&bio_vec) -> bool) -> &'a [bio_vec] {
        let (all, mut left) = (self.rest.as_slice(), self.left);
        if self.single.is_some() || self.skip != 0 {
            return &[];
        }
        let is_end = |piece: &bio_vec| {
            let rest = left
                .checked_sub(piece.bv_len as usize)
                .filter(|_| accept(piece));
            rest.map(|rest| left = rest).is_none()
        };
        let (run, rest) = all.split_at(all.iter().position(is_end).unwrap_or(all.len()));
        (self.rest, self.left) = (rest.iter(), left);
        run
    }
}

impl Iterator for Segments<'_> {
    type Item = bio_vec;

    #[inline]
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
