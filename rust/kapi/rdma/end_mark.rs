// SPDX-License-Identifier: GPL-2.0

//! Tells whether an RDMA Read has filled its memory.
//!
//! Soft-iWARP reports success for a Read that the peer has ended early, and the memory would then
//! show what it held before. The software devices fill each segment from its start, so a mark at the
//! end of each is gone only if all of it was filled.

use crate::{buffer::Buffer, system::random};
use core::ops::Range;

/// Bytes that no file is likely to have at the end of a segment.
#[derive(Clone, Copy)]
pub(super) struct EndMark([u8; LEN]);

const LEN: usize = 8;

/// Where each physical piece of `range` of the room of `buffer` ends, and its length.
fn ends(buffer: &mut Buffer, range: Range<usize>) -> impl Iterator<Item = (*mut u8, usize)> + '_ {
    let (mut end, start) = (buffer.end().wrapping_add(range.start), buffer.len());
    buffer
        .segments(start + range.start..start + range.end)
        .map(move |piece| {
            end = end.wrapping_add(piece.bv_len as usize);
            (end, piece.bv_len as usize)
        })
}

impl EndMark {
    pub(super) fn new() -> Self {
        Self(random())
    }

    /// Marks `range` of the room of `buffer`, and zeroes a piece that is too short for that.
    ///
    /// # Safety
    ///
    /// No device is accessing that range.
    pub(super) unsafe fn put(self, buffer: &mut Buffer, range: Range<usize>) {
        for (end, len) in ends(buffer, range) {
            // SAFETY: The `len` bytes before `end` are the buffer's room.
            unsafe {
                if len < LEN {
                    end.sub(len).write_bytes(0, len);
                } else {
                    end.sub(LEN).cast::<[u8; LEN]>().write(self.0);
                }
            }
        }
    }

    /// Whether a mark is left in the first `len` bytes of the room of `buffer`.
    ///
    /// # Safety
    ///
    /// Just those bytes were marked, and no device is accessing them.
    pub(super) unsafe fn is_left(self, buffer: &mut Buffer, len: usize) -> bool {
        // SAFETY: These are the bytes that `put` wrote.
        let is_at = |end: *mut u8| unsafe { end.sub(LEN).cast::<[u8; LEN]>().read() } == self.0;
        ends(buffer, 0..len).any(|(end, len)| len >= LEN && is_at(end))
    }
}
