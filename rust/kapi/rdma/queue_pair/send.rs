// SPDX-License-Identifier: GPL-2.0

//! Sends and RDMA Writes. Nobody waits for them: they own their memory until they complete.

use super::QueuePair;
use crate::buffer::Payload;
use crate::rdma::{
    bindings,
    dma::DmaLimits,
    memory::{Gather, SendSlots, MAX_GATHERED, TO_DEVICE},
    transfer::{Chunk, Remote},
    verbs::{Handles, Marker},
    work::{Entry, Message, Work, WorkQueue},
    Port,
};
use core::ops::Range;
use kernel::{prelude::*, types::Opaque};

/// The most bytes of a Send that are copied. For so few, that is cheaper than mapping them.
pub const MAX_COPIED: usize = 512;
const MAX_ENTRIES: usize = 128;

pub(super) static SENT: Marker = Marker::new();

/// How a Send carries its part of the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carry {
    /// The device reads it where it is. It must be within [`QueuePair::reach`].
    Mapped,
    /// It is copied, and counts towards [`MAX_COPIED`]. This never lacks memory.
    Copied,
}

/// The Sends and RDMA Writes of a queue pair. They take their data from one loaded payload at a
/// time.
///
/// # Invariants
///
/// A payload that entries refer to is the `source`, or the owner of the last of them or of a later
/// entry. If `source_used`, the newest entry owns none.
pub(super) struct Sends {
    pub(super) queue: WorkQueue<Option<Payload>>,
    source: Option<Payload>,
    source_used: bool,
    slots: SendSlots,
    chunk: Chunk,
    max_gathered: usize,
}

impl Sends {
    pub(super) fn new(
        handles: Handles,
        port: &Port,
        segments: u32,
        requests: usize,
    ) -> Result<Self> {
        let limits = DmaLimits::of(handles);
        Ok(Self {
            queue: WorkQueue::new(handles, &SENT, MAX_ENTRIES, requests, limits)?,
            source: None,
            source_used: false,
            slots: SendSlots::new(handles, MAX_COPIED)?,
            chunk: Chunk::new(port, limits, segments, requests / 2)?,
            max_gathered: MAX_GATHERED.min((segments as usize).saturating_sub(1)),
        })
    }

    fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = bindings::bio_vec> + '_ {
        let source = self.source.iter();
        source.flat_map(move |source| source.segments(range.clone()))
    }

    /// Copies `parts` and `range` of the source to `room`, and returns their length.
    fn copy(&self, parts: &[&[u8]], range: Range<usize>, room: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        for part in parts {
            let room = room.get_mut(filled..filled + part.len());
            room.ok_or(EMSGSIZE)?.copy_from_slice(part);
            filled += part.len();
        }
        for piece in self.pieces(range) {
            let room = room.get_mut(filled..filled + piece.bv_len as usize);
            let start = room.ok_or(EMSGSIZE)?.as_mut_ptr().cast();
            // SAFETY: The source keeps the piece's pages, and there is room for its length.
            filled += unsafe { bindings::copy_from_bvec(start, &piece) };
        }
        Ok(filled)
    }

    /// # Safety
    ///
    /// As for [`WorkQueue::retire`].
    pub(super) unsafe fn complete(&mut self) {
        let retired = |Entry { work, owner, .. }| {
            // The mappings go before the payload that they are of.
            if let Work::Message(Message { mut slot, .. }) = { work } {
                // SAFETY: Its Send has completed.
                unsafe { slot.reclaim() };
                self.slots.give_back(slot);
            }
            drop(owner);
        };
        // SAFETY: By the caller's guarantee.
        unsafe { self.queue.retire(retired) };
    }
}

impl QueuePair {
    /// Makes `payload` the source. The one before is freed when the device has finished with it.
    pub fn load(&mut self, payload: Option<Payload>) {
        let previous = core::mem::replace(&mut self.sends.source, payload);
        // An entry that has no data might not be signalled, and would keep it for long.
        if core::mem::take(&mut self.sends.source_used) && !self.source_bytes_in_flight().is_empty()
        {
            if let Some(owner) = self.sends.queue.newest_owner() {
                *owner = previous;
            }
        }
    }

    /// Of all bytes that were ever staged from a source, those that the device may still read.
    pub fn source_bytes_in_flight(&self) -> Range<u64> {
        self.sends.queue.in_flight()
    }

    /// How many bytes from the start of `range` of the source one Send can gather.
    pub fn reach(&self, range: Range<usize>) -> usize {
        let lengths = self.sends.pieces(range).map(|piece| piece.bv_len as usize);
        lengths.take(self.sends.max_gathered).sum()
    }

    /// Stages a Send of a copy of `parts`, followed by `range` of the source. It has the peer
    /// invalidate the key `invalidate`. `ENOMEM` means that `range` could not be mapped.
    pub fn stage_send(
        &mut self,
        parts: &[&[u8]],
        range: Range<usize>,
        carry: Carry,
        invalidate: Option<u32>,
    ) -> Result {
        let (sends, len) = (&mut self.sends, range.len());
        if !sends.queue.has_room(1) {
            return Err(EAGAIN);
        }
        let (mapped, copied) = match carry {
            Carry::Mapped => (range, 0..0),
            Carry::Copied => (0..0, range),
        };
        // SAFETY: The source outlives the entry, since it is marked as used once there is one.
        let mut gather = unsafe { Gather::new(sends.queue.handles, sends.pieces(mapped)) }?;
        let mut slot = sends.slots.take().ok_or(EAGAIN)?;
        let filled = sends.copy(parts, copied, slot.bytes_mut())?;
        gather.lead_with(slot.lend(filled));
        let message = Message {
            slot,
            gather,
            invalidate,
            request: Opaque::uninit(),
        };
        sends.queue.stage_message(message, len, None)?;
        sends.source_used |= len != 0;
        if sends.slots.is_exhausted() {
            sends.queue.ask_for_completion();
        }
        Ok(())
    }

    /// Stages an RDMA Write from the start of `range` of the source, and returns its length.
    pub fn stage_write(&mut self, range: Range<usize>, remote: Remote) -> Result<usize> {
        let source = self.sends.source.as_ref().ok_or(EINVAL)?;
        self.sends.chunk.fill(source.segments(range))?;
        // SAFETY: The source outlives the entry, since it is marked as used once there is one.
        unsafe {
            self.sends
                .queue
                .stage_transfer(&self.sends.chunk, remote, TO_DEVICE, None)
        }?;
        self.sends.source_used = true;
        Ok(self.sends.chunk.len())
    }
}
