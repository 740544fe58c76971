// SPDX-License-Identifier: GPL-2.0

//! Sends and RDMA Writes. Nobody waits for them: they own their memory until they complete.

use super::QueuePair;
use crate::buffer::Payload;
use crate::rdma::{
    bindings,
    dma::DmaLimits,
    memory::TO_DEVICE,
    message::{Message, Messages, Verb, MAX_BUFFERED, MAX_GATHERED},
    transfer::{Chunk, Remote},
    verbs::{Handles, Marker},
    work::WorkQueue,
    Port,
};
use core::ops::Range;
use kernel::prelude::*;

const MAX_ENTRIES: usize = 128;

pub(super) static SENT: Marker = Marker::new();

/// How a Send carries its part of the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carry {
    /// The device reads it where it is. It must be within [`QueuePair::reach`].
    Mapped,
    /// It is copied, and counts towards `MAX_COPIED`. This never lacks memory.
    Copied,
    /// It is copied, and counts towards [`MAX_BUFFERED`]. It is not among the source's bytes in flight,
    /// and costs no completion.
    Buffered,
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
    messages: Messages,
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
            messages: Messages::new(handles, port.bounces)?,
            chunk: Chunk::new(port, limits, segments, requests / 2)?,
            max_gathered: MAX_GATHERED.min((segments as usize).saturating_sub(1)),
        })
    }

    /// # Safety
    ///
    /// As for [`WorkQueue::retire`].
    pub(super) unsafe fn complete(&mut self) {
        // The mappings go before the payload that they are of.
        let retired = |message: Option<KBox<Message>>, _, _payload| {
            if let Some(message) = message {
                // SAFETY: Its request has completed.
                unsafe { self.messages.give_back(message) };
            }
        };
        // SAFETY: By the caller's guarantee.
        unsafe { self.queue.retire(retired) };
    }

    /// Fills `message` with `parts` and `range` of the source, and returns the length in its slot.
    ///
    /// # Safety
    ///
    /// What it maps of the source stays until the message is dropped or given back.
    #[inline]
    unsafe fn fill(
        &self,
        message: &mut Message,
        parts: &[&[u8]],
        range: Range<usize>,
        carry: Carry,
    ) -> Result<usize> {
        let mut filled = 0;
        for part in parts {
            let room = message.room().get_mut(filled..filled + part.len());
            room.ok_or(EMSGSIZE)?.copy_from_slice(part);
            filled += part.len();
        }
        if filled == 0 {
            // Some adapters take an empty segment for the longest one.
            return Err(EMSGSIZE);
        }
        if range.is_empty() {
            return Ok(filled);
        }
        let source = self.source.as_ref().ok_or(EINVAL)?;
        if carry != Carry::Mapped {
            return Ok(filled + copy(source, range, &mut message.room()[filled..])?);
        }
        // SAFETY: By the caller's guarantee.
        let gather = |piece| unsafe { message.gather(piece) };
        source.segments(range).try_for_each(gather)?;
        Ok(filled)
    }
}

/// Copies `range` of `payload` to `room`, and returns its length.
#[inline]
fn copy(payload: &Payload, range: Range<usize>, room: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    for piece in payload.segments(range) {
        let room = room.get_mut(filled..filled + piece.bv_len as usize);
        let start = room.ok_or(EMSGSIZE)?.as_mut_ptr().cast();
        // SAFETY: The payload keeps the piece's pages, and there is room for its length.
        filled += unsafe { bindings::copy_from_bvec(start, &piece) };
    }
    Ok(filled)
}

impl QueuePair {
    /// Makes `payload` the source. The one before is freed when the device has finished with it.
    #[inline]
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
    #[inline]
    pub fn source_bytes_in_flight(&self) -> Range<u64> {
        self.sends.queue.in_flight()
    }

    /// How many bytes from the start of `range` of the source one Send can gather.
    pub fn reach(&self, range: Range<usize>) -> usize {
        let pieces = self
            .sends
            .source
            .iter()
            .flat_map(|it| it.segments(range.clone()));
        let lengths = pieces.map(|piece| piece.bv_len as usize);
        lengths.take(self.sends.max_gathered).sum()
    }

    /// Stages a Send of a copy of `parts`, followed by `range` of the source. It has the peer
    /// invalidate the key `invalidate`. `ENOMEM` means that `range` could not be carried in that way.
    #[inline]
    pub fn stage_send(
        &mut self,
        parts: &[&[u8]],
        range: Range<usize>,
        carry: Carry,
        invalidate: Option<u32>,
    ) -> Result {
        let sends = &mut self.sends;
        if !sends.queue.has_room(1) {
            return Err(EAGAIN);
        }
        let (mut message, len) = if carry == Carry::Buffered {
            (sends.messages.take_buffer().ok_or(ENOMEM)?, 0)
        } else {
            (sends.messages.take_short().ok_or(EAGAIN)?, range.len())
        };
        // SAFETY: The source outlives the entry, since it is marked as used once there is one.
        match unsafe { sends.fill(&mut message, parts, range, carry) } {
            Ok(filled) => message.prepare(filled, Verb::Send(invalidate)),
            Err(error) => {
                sends.messages.give_back_unused(message);
                return Err(error);
            }
        }
        sends.queue.stage_message(message, len, None)?;
        sends.source_used |= len != 0;
        if sends.messages.is_exhausted() {
            sends.queue.ask_for_completion();
        }
        Ok(())
    }

    /// Stages an RDMA Write of a copy of `payload`, which has from 1 to [`MAX_BUFFERED`] bytes. It needs
    /// no mapping and costs no completion. `ENOMEM` means that no buffer is free.
    #[inline]
    pub fn stage_buffered_write(&mut self, payload: &Payload, remote: Remote) -> Result {
        let sends = &mut self.sends;
        if !(1..=MAX_BUFFERED).contains(&payload.len()) {
            return Err(EMSGSIZE);
        }
        if !sends.queue.has_room(1) {
            return Err(EAGAIN);
        }
        let mut message = sends.messages.take_buffer().ok_or(ENOMEM)?;
        let len = copy(payload, 0..payload.len(), message.room())?;
        message.prepare(len, Verb::Write(remote));
        sends.queue.stage_message(message, 0, None)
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
