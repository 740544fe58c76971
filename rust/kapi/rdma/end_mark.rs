// SPDX-License-Identifier: GPL-2.0

//! Tells whether an RDMA Read has filled its memory.
//!
//! The software devices report success for a Read that the peer has ended early, and the memory would
//! then show what it held before. They fill each segment from its start, so a Read that has reached the
//! mark at the end of each has left nothing of the past.
//!
//! On iWARP the peer may also write to that memory, and so to the marks. There it is zeroed too.

use crate::{buffer::Buffer, system::random};
use core::ops::Range;

/// Bytes that no file is likely to have at the end of a segment.
#[derive(Clone, Copy)]
pub(super) struct EndMark {
    bytes: [u8; LEN],
    peer_may_write: bool,
}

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
    pub(super) fn new(peer_may_write: bool) -> Self {
        Self {
            bytes: random(),
            peer_may_write,
        }
    }

    /// Marks `range` of the room of `buffer`, and zeroes a piece that a mark cannot vouch for.
    ///
    /// # Safety
    ///
    /// No device is accessing that range.
    pub(super) unsafe fn put(self, buffer: &mut Buffer, range: Range<usize>) {
        for (end, len) in ends(buffer, range) {
            // SAFETY: The `len` bytes before `end` are the buffer's room.
            unsafe {
                if len < LEN || self.peer_may_write {
                    end.sub(len).write_bytes(0, len);
                }
                if len >= LEN {
                    end.sub(LEN).cast::<[u8; LEN]>().write(self.bytes);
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
        let is_at = |end: *mut u8| unsafe { end.sub(LEN).cast::<[u8; LEN]>().read() } == self.bytes;
        ends(buffer, 0..len).any(|(end, len)| len >= LEN && is_at(end))
    }
}
