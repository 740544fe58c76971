// SPDX-License-Identifier: GPL-2.0

//! The receive queue.

use super::QueuePair;
use crate::errno::ENOBUFS;
use crate::rdma::{
    bindings,
    dma::BounceShare,
    fifo::Fifo,
    memory::{Slot, FROM_DEVICE},
    verbs::{Handles, Marker},
    Port,
};
use core::ptr;
use kernel::{error::to_result, prelude::*};

pub(super) static RECEIVED: Marker = Marker::new();

/// A receive buffer, with its work request.
struct Receive {
    slot: Slot,
    /// The length of the message that it keeps.
    len: usize,
    segment: bindings::ib_sge,
    request: bindings::ib_recv_wr,
}

// SAFETY: The request is read only while it is being posted.
unsafe impl Send for Receive {}

/// The receive buffers of a queue pair. Each goes from posted to kept, and from there back to free.
///
/// # Invariants
///
/// Unless `broken`, `posted` holds the slots on the receive queue, in order. No others are lent.
pub(super) struct Receives {
    posted: Fifo<KBox<Receive>>,
    kept: Fifo<KBox<Receive>>,
    free: KVVec<KBox<Receive>>,
    depth: usize,
    broken: bool,
    /// `None` unless the device uses bounce buffers.
    bounced: Option<BounceShare>,
    handles: Handles,
}

impl Receives {
    pub(super) fn new(handles: Handles, port: &Port, depth: usize) -> Result<Self> {
        Ok(Self {
            posted: Fifo::new(depth)?,
            kept: Fifo::new(depth)?,
            free: KVVec::new(),
            depth,
            broken: false,
            bounced: port.bounces.then(BounceShare::default),
            handles,
        })
    }

    fn allocate(&mut self, count: usize, size: usize) -> Result {
        self.free.clear();
        let in_use = self.posted.len() + self.kept.len();
        if in_use != 0 || count > self.depth {
            return Err(EINVAL);
        }
        if let Some(share) = &mut self.bounced {
            *share = BounceShare::take(count.try_into()?, size.try_into()?)?;
        }
        self.free.reserve(count, GFP_KERNEL)?;
        for _ in 0..count {
            let receive = Receive {
                slot: Slot::new(self.handles, size, FROM_DEVICE)?,
                len: 0,
                segment: Default::default(),
                request: Default::default(),
            };
            self.free
                .push_within_capacity(KBox::new(receive, GFP_KERNEL)?)?;
        }
        Ok(())
    }

    fn post_chain(&mut self, count: usize) -> Result {
        let first = self.posted.len();
        if self.broken || count > self.free.len() {
            return Err(ENOBUFS);
        }
        for _ in 0..count {
            self.posted.push(self.free.pop().ok_or(ENOBUFS)?)?;
        }
        let mut next = ptr::null_mut();
        for index in (first..first + count).rev() {
            let Receive {
                slot,
                segment,
                request,
                ..
            } = &mut **self.posted.get_mut(index).ok_or(ENOBUFS)?;
            *segment = slot.lend(usize::MAX);
            (request.next, request.sg_list, request.num_sge) = (next, segment, 1);
            request.__bindgen_anon_1.wr_cqe = RECEIVED.as_ptr();
            next = request;
        }
        // SAFETY: The queue pair and the chain are valid. The slots stay in `posted` until they
        // complete or the queue pair is destroyed.
        to_result(unsafe { bindings::ib_post_recv(self.handles.qp, next) })
    }

    /// Shows the message to `keep`, and keeps it if that says so.
    ///
    /// # Safety
    ///
    /// The oldest receive has completed.
    pub(super) unsafe fn complete(
        &mut self,
        len: usize,
        keep: impl FnOnce(&[u8]) -> Result<bool>,
    ) -> Result {
        if self.broken {
            return Err(ENOBUFS);
        }
        let mut receive = self.posted.pop_oldest().ok_or(EIO)?;
        // SAFETY: Receives complete in order, so this is the one.
        unsafe { receive.slot.reclaim() };
        receive.len = len;
        if keep(receive.slot.bytes().get(..len).ok_or(EIO)?)? {
            self.kept.push(receive)?;
        } else {
            self.recycle(receive);
        }
        Ok(())
    }

    #[inline]
    fn recycle(&mut self, receive: KBox<Receive>) {
        // The list has room for all that were allocated.
        let _ = self.free.push_within_capacity(receive);
    }
}

impl QueuePair {
    /// Replaces the receive buffers, none of which may be posted or kept, by `count` of `size`
    /// bytes. Receiving needs no other memory.
    pub fn allocate_receives(&mut self, count: u16, size: usize) -> Result {
        self.receives.allocate(count.into(), size)
    }

    /// Posts `count` of the free buffers. After an error, nothing more is received.
    #[inline]
    pub fn post_receives(&mut self, count: usize) -> Result {
        if count == 0 {
            return Ok(());
        }
        self.receives
            .post_chain(count)
            .inspect_err(|_| self.receives.broken = true)
    }

    /// The oldest message that was kept.
    #[inline]
    pub fn oldest_message(&self) -> Option<&[u8]> {
        let receive = self.receives.kept.get(0)?;
        receive.slot.bytes().get(..receive.len)
    }

    /// Frees the buffer of [`Self::oldest_message`] to be posted again.
    #[inline]
    pub fn release_message(&mut self) {
        if let Some(receive) = self.receives.kept.pop_oldest() {
            self.receives.recycle(receive);
        }
    }
}
