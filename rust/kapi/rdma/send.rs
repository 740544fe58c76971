// SPDX-License-Identifier: GPL-2.0

//! Sends and RDMA Writes. Nobody waits for them: they own their memory until they complete.

use super::{
    memory::{Gather, Slot, MAX_GATHERED, TO_DEVICE},
    transfer::{Chunk, Remote},
    verbs::{Handles, Marker},
    work::{Entry, Message, Work, WorkQueue},
    Port, QueuePair,
};
use crate::buffer::Payload;
use core::ops::Range;
use kernel::{prelude::*, types::Opaque};

/// The most bytes of a Send that are copied. For so few, that is cheaper than mapping them.
pub const MAX_COPIED: usize = 512;
const MAX_ENTRIES: usize = 128;

pub(super) static SENT: Marker = Marker::new();

/// Takes its data from one loaded payload at a time.
///
/// # Invariants
///
/// A payload that entries refer to is the `source`, or the owner of the last of them or of a later
/// entry. If `source_used`, the newest entry owns none.
pub(super) struct Sends {
    queue: WorkQueue<Option<Payload>>,
    source: Option<Payload>,
    source_used: bool,
    free: KVec<Slot>,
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
        Ok(Self {
            queue: WorkQueue::new(handles, &SENT, MAX_ENTRIES, requests)?,
            source: None,
            source_used: false,
            free: KVec::new(),
            chunk: Chunk::new(port.max_fast_reg_page_list_len, segments, requests / 2)?,
            max_gathered: MAX_GATHERED.min((segments as usize).saturating_sub(1)),
        })
    }

    pub(super) fn post(&mut self) -> Result {
        self.queue.post()
    }

    pub(super) fn abort(&mut self) {
        self.queue.abort();
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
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
                // Without memory for the list, the slot is freed.
                let _ = self.free.push(slot, GFP_KERNEL);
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
        if core::mem::take(&mut self.sends.source_used) {
            if let Some(owner) = self.sends.queue.newest_owner() {
                *owner = previous;
            }
        }
    }

    /// Of all bytes that were ever staged from a source, those that the device may still read.
    pub fn source_bytes_in_flight(&self) -> Range<u64> {
        self.sends.queue.in_flight()
    }

    /// Whether a Send can be staged.
    #[inline]
    pub fn can_send(&self) -> bool {
        self.sends.queue.has_room(1)
    }

    /// How many bytes from the start of `range` of the source one Send can gather.
    pub fn reach(&self, range: Range<usize>) -> usize {
        let pieces = self
            .sends
            .source
            .iter()
            .flat_map(|source| source.segments(range.clone()));
        let lengths = pieces.map(|piece| piece.bv_len as usize);
        lengths.take(self.sends.max_gathered).sum()
    }

    /// Stages a Send of a copy of `copied`, followed by `range` of the source, which must be within
    /// [`Self::reach`]. It has the peer invalidate the key `invalidate`.
    pub fn stage_send(
        &mut self,
        copied: &[&[u8]],
        range: Range<usize>,
        invalidate: Option<u32>,
    ) -> Result {
        let (handles, len) = (self.sends.queue.handles, range.len());
        let new = || Slot::new(handles, MAX_COPIED, TO_DEVICE);
        let (mut slot, mut filled) = (self.sends.free.pop().map_or_else(new, Ok)?, 0);
        for part in copied {
            let room = slot.bytes_mut().get_mut(filled..filled + part.len());
            room.ok_or(EMSGSIZE)?.copy_from_slice(part);
            filled += part.len();
        }
        let pieces = self
            .sends
            .source
            .iter()
            .flat_map(|source| source.segments(range.clone()));
        // SAFETY: The source outlives the entry, since it is marked as used once there is one.
        let gather = unsafe { Gather::new(handles, slot.lend(filled), pieces) }?;
        let message = Message {
            slot,
            gather,
            invalidate,
            request: Opaque::uninit(),
        };
        self.sends.queue.stage_message(message, len, None)?;
        self.sends.source_used |= len != 0;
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
