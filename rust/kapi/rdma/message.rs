// SPDX-License-Identifier: GPL-2.0

//! Work requests whose data starts in a slot: Sends, and short RDMA Writes.

use super::{
    bindings,
    memory::{Slot, TO_DEVICE},
    transfer::Remote,
    verbs::Handles,
};
use core::ptr;
use kernel::{error::to_result, prelude::*};

/// The most bytes of a Send that can always be copied. For so few, that is cheaper than mapping them.
pub const MAX_COPIED: usize = 512;
/// The most bytes that are buffered. Up to here, a copy costs less than a mapping and the interrupt
/// that tells when the mapping may end.
pub const MAX_BUFFERED: usize = 8192;
/// More than are ever left unsignalled.
const MAX_BUFFERS: usize = 32;
/// The most pieces of a payload in one Send: 8 KiB at any offset.
pub(super) const MAX_GATHERED: usize = 3;

/// What a message does at the peer.
#[derive(Clone, Copy)]
pub(super) enum Verb {
    /// With a key that the peer is to invalidate.
    Send(Option<u32>),
    Write(Remote),
}

/// A slot with the work request that sends it, and further pieces after it. It is used many times.
///
/// # Invariants
///
/// It owns the mappings of `segments[1..count]`.
pub(super) struct Message {
    slot: Slot,
    segments: [bindings::ib_sge; 1 + MAX_GATHERED],
    count: usize,
    request: bindings::ib_rdma_wr,
    handles: Handles,
}

// SAFETY: Mappings and work requests belong to no thread.
unsafe impl Send for Message {}

impl Message {
    fn new(handles: Handles, size: usize) -> Result<KBox<Self>> {
        let empty = bindings::ib_sge {
            addr: 0,
            length: 0,
            lkey: handles.key,
        };
        let message = Self {
            slot: Slot::new(handles, size, TO_DEVICE)?,
            segments: [empty; 1 + MAX_GATHERED],
            count: 1,
            request: Default::default(),
            handles,
        };
        Ok(KBox::new(message, GFP_KERNEL)?)
    }

    /// The slot's bytes, until [`Self::prepare`].
    #[inline]
    pub(super) fn room(&mut self) -> &mut [u8] {
        self.slot.bytes_mut()
    }

    /// Maps `piece`, to follow the slot. `ENOMEM` if it cannot be mapped.
    ///
    /// # Safety
    ///
    /// The pages of `piece` stay until the message is dropped or given back.
    pub(super) unsafe fn gather(&mut self, mut piece: bindings::bio_vec) -> Result {
        let segment = self.segments.get_mut(self.count).ok_or(EMSGSIZE)?;
        // SAFETY: The device is valid, and the caller keeps the pages.
        unsafe {
            segment.addr = bindings::ib_dma_map_source(self.handles.device, &mut piece);
            to_result(bindings::ib_dma_mapping_error(
                self.handles.device,
                segment.addr,
            ))?;
        }
        segment.length = piece.bv_len;
        self.count += 1;
        Ok(())
    }

    /// Hands the first `len` bytes of the slot to the device.
    #[inline]
    pub(super) fn prepare(&mut self, len: usize, verb: Verb) {
        self.segments[0] = self.slot.lend(len);
        let request = &mut self.request;
        request.wr.opcode = match verb {
            Verb::Send(None) => bindings::ib_wr_opcode_IB_WR_SEND,
            Verb::Send(Some(key)) => {
                request.wr.ex.invalidate_rkey = key;
                bindings::ib_wr_opcode_IB_WR_SEND_WITH_INV
            }
            Verb::Write(remote) => {
                (request.remote_addr, request.rkey) = (remote.address, remote.key);
                bindings::ib_wr_opcode_IB_WR_RDMA_WRITE
            }
        };
    }

    /// Puts its request before `next`, and signals it unless `marker` is null.
    #[inline]
    pub(super) fn link(
        &mut self,
        next: *mut bindings::ib_send_wr,
        marker: *mut bindings::ib_cqe,
    ) -> *mut bindings::ib_send_wr {
        let request = &mut self.request.wr;
        request.next = next;
        (request.sg_list, request.num_sge) = (self.segments.as_mut_ptr(), self.count as c_int);
        request.__bindgen_anon_1.wr_cqe = marker;
        request.send_flags = if marker.is_null() {
            0
        } else {
            bindings::ib_send_flags_IB_SEND_SIGNALED as c_int
        };
        // A driver finds the fields of a Write from this pointer.
        ptr::from_mut(&mut self.request).cast()
    }

    #[inline]
    fn unmap(&mut self) {
        for segment in &self.segments[1..core::mem::replace(&mut self.count, 1)] {
            let (device, size) = (self.handles.device, segment.length as usize);
            // SAFETY: It owned the mapping.
            unsafe { bindings::ib_dma_unmap_source(device, segment.addr, size) };
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        self.unmap();
    }
}

/// The messages that are not in use. A short one is held back for when no new one can be made.
pub(super) struct Messages {
    short: KVec<KBox<Message>>,
    reserve: Option<KBox<Message>>,
    buffers: KVec<KBox<Message>>,
    /// How many more may be made of those.
    buffers_left: usize,
    handles: Handles,
}

impl Messages {
    /// Behind bounce buffers nothing is buffered: a mapping copies anyway, and the pool is small.
    pub(super) fn new(handles: Handles, bounces: bool) -> Result<Self> {
        let buffers_left = if bounces { 0 } else { MAX_BUFFERS };
        Ok(Self {
            short: KVec::new(),
            reserve: Some(Message::new(handles, MAX_COPIED)?),
            buffers: KVec::with_capacity(buffers_left, GFP_KERNEL)?,
            buffers_left,
            handles,
        })
    }

    /// One with room for [`MAX_COPIED`] bytes. `None` only while [`Self::is_exhausted`].
    #[inline]
    pub(super) fn take_short(&mut self) -> Option<KBox<Message>> {
        let new = || Message::new(self.handles, MAX_COPIED).ok();
        self.short
            .pop()
            .or_else(new)
            .or_else(|| self.reserve.take())
    }

    /// One with room for [`MAX_BUFFERED`] bytes, if any is to be had.
    #[inline]
    pub(super) fn take_buffer(&mut self) -> Option<KBox<Message>> {
        self.buffers.pop().or_else(|| {
            let left = self.buffers_left.checked_sub(1)?;
            let new = Message::new(self.handles, MAX_BUFFERED).ok()?;
            self.buffers_left = left;
            Some(new)
        })
    }

    /// Whether even the reserve is in use.
    #[inline]
    pub(super) fn is_exhausted(&self) -> bool {
        self.reserve.is_none()
    }

    /// Takes a message that was not prepared.
    #[inline]
    pub(super) fn give_back_unused(&mut self, mut message: KBox<Message>) {
        message.unmap();
        // Without memory for a list, the message is freed.
        if message.room().len() == MAX_BUFFERED {
            let _ = self.buffers.push_within_capacity(message);
        } else if self.is_exhausted() {
            self.reserve = Some(message);
        } else {
            let _ = self.short.push(message, GFP_KERNEL);
        }
    }

    /// # Safety
    ///
    /// The device has finished with `message`.
    #[inline]
    pub(super) unsafe fn give_back(&mut self, mut message: KBox<Message>) {
        // SAFETY: By the caller's guarantee.
        unsafe { message.slot.reclaim() };
        self.give_back_unused(message);
    }
}
