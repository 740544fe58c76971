// SPDX-License-Identifier: GPL-2.0

//! A share of the send queue, for work that completes in the order of posting.
//!
//! Work is staged, then posted as one chain with one doorbell. At most the last request of a chain
//! is signalled, and its completion retires all that came before. Reads have a share of their own,
//! since siw completes a Send before an earlier Read.

use super::{
    bindings,
    dma::DmaLimits,
    fifo::Fifo,
    message::Message,
    transfer::{Chunk, Remote, Transfer},
    verbs::{Handles, Marker},
};
use crate::errno::ECONNABORTED;
use core::{ops::Range, ptr};
use kernel::{error::to_result, prelude::*};

/// What an entry of the send queue does.
enum Work {
    Message(KBox<Message>),
    Transfer(KBox<Transfer>),
}

/// Work that is staged or posted, with what it keeps alive.
struct Entry<T> {
    work: Work,
    /// The bytes of its owner that it moves.
    len: usize,
    requests: usize,
    signalled: bool,
    /// Dropped after `work`.
    owner: T,
}

/// The work of one share of the send queue, oldest first.
///
/// # Invariants
///
/// The newest `staged` entries have not been posted. The device may access the memory of all others,
/// so they leave only by [`Self::retire`], or by drop after the queue pair is destroyed. Unless it
/// is `broken`, each transfer is mapped, and each `signalled` entry will have one completion.
pub(super) struct WorkQueue<T> {
    entries: Fifo<Entry<T>>,
    /// Transfers that are not mapped, for reuse.
    spare: KVec<KBox<Transfer>>,
    staged: usize,
    staged_bytes: usize,
    free_requests: usize,
    bytes: usize,
    max_bytes: usize,
    /// The bytes of all entries that were retired.
    retired_bytes: u64,
    /// Entries since the last signalled one, and how many of them there may be.
    unsignalled: usize,
    max_unsignalled: usize,
    /// Staged work holds something that is worth a completion to release.
    wants_completion: bool,
    /// The signalled requests whose completions, good or bad, have not been polled.
    awaited: usize,
    broken: bool,
    marker: &'static Marker,
    pub(super) handles: Handles,
}

impl<T> WorkQueue<T> {
    pub(super) fn new(
        handles: Handles,
        marker: &'static Marker,
        entries: usize,
        requests: usize,
        limits: DmaLimits,
    ) -> Result<Self> {
        Ok(Self {
            entries: Fifo::new(entries)?,
            spare: KVec::new(),
            staged: 0,
            staged_bytes: 0,
            free_requests: requests,
            bytes: 0,
            max_bytes: limits.in_flight,
            retired_bytes: 0,
            unsignalled: 0,
            // A chunk takes half of the requests at most, so whoever finds no room has a
            // completion to wait for.
            max_unsignalled: entries.min(requests) / 4,
            wants_completion: false,
            awaited: 0,
            broken: false,
            marker,
            handles,
        })
    }

    /// Whether the device has finished with, or given up, all transfers that were posted.
    pub(super) fn is_quiet(&self) -> bool {
        self.awaited == 0
    }

    /// Counts a completion that has this queue's marker, whatever its status.
    pub(super) fn count_completion(&mut self) {
        self.awaited = self.awaited.saturating_sub(1);
    }

    /// Has the chain that is staged signalled.
    pub(super) fn ask_for_completion(&mut self) {
        self.wants_completion = true;
    }

    /// Where the work that is not retired lies, among all bytes that it ever moved outside slots.
    pub(super) fn in_flight(&self) -> Range<u64> {
        self.retired_bytes..self.retired_bytes + self.bytes as u64
    }

    /// The bytes that staged work moves outside slots.
    #[inline]
    pub(super) fn staged_bytes(&self) -> usize {
        self.staged_bytes
    }

    #[inline]
    pub(super) fn has_room(&self, requests: usize) -> bool {
        !self.entries.is_full() && requests <= self.free_requests && self.bytes < self.max_bytes
    }

    pub(super) fn newest_owner(&mut self) -> Option<&mut T> {
        Some(&mut self.entries.newest()?.owner)
    }

    /// `EAGAIN` if there is no room.
    #[inline]
    pub(super) fn stage_message(&mut self, message: KBox<Message>, len: usize, owner: T) -> Result {
        self.push(Work::Message(message), 1, len, owner)
    }

    /// `EAGAIN` if there is no room. `ENOMEM` if it cannot be mapped, and this queue has no
    /// mappings whose end might help.
    ///
    /// # Safety
    ///
    /// The pages of `chunk` outlive the new entry, and if it reads, nothing else accesses them.
    pub(super) unsafe fn stage_transfer(
        &mut self,
        chunk: &Chunk,
        remote: Remote,
        direction: bindings::dma_data_direction,
        owner: T,
    ) -> Result {
        if !self.has_room(chunk.max_requests()) {
            return Err(EAGAIN);
        }
        let may_pass = self.bytes != 0;
        let or_again = |error| if may_pass { EAGAIN } else { error };
        let transfer = self
            .spare
            .pop()
            .map_or_else(|| Transfer::new(self.handles), Ok);
        let mut transfer = transfer.map_err(or_again)?;
        // SAFETY: The transfer is not mapped, and stays in its box. The caller answers for the pages.
        let requests = unsafe { transfer.map(chunk, remote, direction) }.map_err(or_again)?;
        self.push(Work::Transfer(transfer), requests, chunk.len(), owner)
    }

    #[inline(always)]
    fn push(&mut self, work: Work, requests: usize, len: usize, owner: T) -> Result {
        if !self.has_room(requests) {
            return Err(EAGAIN);
        }
        self.entries.push(Entry {
            work,
            len,
            requests,
            signalled: false,
            owner,
        })?;
        self.free_requests -= requests;
        self.bytes += len;
        self.staged += 1;
        self.staged_bytes += len;
        self.wants_completion |= len != 0;
        Ok(())
    }

    /// Posts what is staged. After an error nothing more is posted or retired.
    #[inline]
    pub(super) fn post(&mut self) -> Result {
        if self.broken {
            return Err(ECONNABORTED);
        }
        if self.staged == 0 {
            return Ok(());
        }
        self.post_chain()
    }

    #[inline(never)]
    fn post_chain(&mut self) -> Result {
        let staged = core::mem::take(&mut self.staged);
        let last = self.entries.newest().ok_or(EINVAL)?;
        self.staged_bytes = 0;
        self.unsignalled += staged;
        let (mut next, mut marker) = (ptr::null_mut(), ptr::null_mut());
        // A transfer is never empty, so a chain that ends with one is always signalled.
        if core::mem::take(&mut self.wants_completion) || self.unsignalled >= self.max_unsignalled {
            (last.signalled, self.unsignalled) = (true, 0);
            marker = self.marker.as_ptr();
        }
        let is_signalled = !marker.is_null();
        let chain = self.entries.len() - staged..self.entries.len();
        for index in chain.rev() {
            let Some(entry) = self.entries.get_mut(index) else {
                continue;
            };
            next = match &mut entry.work {
                Work::Message(message) => message.link(next, marker),
                // SAFETY: It is mapped, and was staged until now.
                Work::Transfer(transfer) => unsafe { transfer.link(next, marker) },
            };
            marker = ptr::null_mut();
        }
        let mut refused = ptr::null();
        // SAFETY: The queue pair and the chain are valid, and the entries keep the memory.
        let posted = unsafe { bindings::ib_post_send(self.handles.qp, next, &mut refused) };
        self.broken = posted != 0;
        // If a part was taken, the wait for the completion that never comes gives that part time.
        if is_signalled && !(self.broken && refused == next.cast_const()) {
            self.awaited += 1;
        }
        to_result(posted)
    }

    /// Gives back what transfers took from the queue pair, which can then be destroyed. The core
    /// unmaps them in the same call, so the device should be quiet or dead. Their memory stays.
    pub(super) fn abort(&mut self) {
        self.broken = true;
        for entry in self.entries.iter_mut() {
            if let Work::Transfer(transfer) = &mut entry.work {
                transfer.unmap();
            }
        }
    }

    /// Retires the entries up to the oldest signalled one. `retired` gets the message of each, if it
    /// has one, with its length and its owner. A transfer is unmapped by then.
    ///
    /// # Safety
    ///
    /// A request with this queue's marker has completed, and neither it nor any before has failed.
    pub(super) unsafe fn retire(
        &mut self,
        mut retired: impl FnMut(Option<KBox<Message>>, usize, T),
    ) {
        while !self.broken && self.entries.len() > self.staged {
            let Some(entry) = self.entries.pop_oldest() else {
                return;
            };
            self.free_requests += entry.requests;
            self.bytes -= entry.len;
            self.retired_bytes += entry.len as u64;
            let message = match entry.work {
                Work::Message(message) => Some(message),
                Work::Transfer(mut transfer) => {
                    transfer.unmap();
                    let _ = self.spare.push(transfer, GFP_KERNEL);
                    None
                }
            };
            retired(message, entry.len, entry.owner);
            if entry.signalled {
                return;
            }
        }
    }
}
