// SPDX-License-Identifier: GPL-2.0

//! RDMA Reads, which append to buffers.

use super::QueuePair;
use crate::buffer::Buffer;
use crate::rdma::{
    bindings,
    dma::DmaLimits,
    end_mark::EndMark,
    memory::FROM_DEVICE,
    transfer::{Chunk, Remote},
    verbs::{Handles, Marker},
    work::WorkQueue,
    Port, Protocol, Sizes,
};
use core::task::{Context, Poll, Waker};
use kernel::prelude::*;

pub(super) static READ: Marker = Marker::new();

/// The id of a buffer, from [`QueuePair::begin_read`] until it is taken or abandoned.
#[derive(Clone, Copy)]
pub struct ReadId(usize);

/// A waker that wakes when it is dropped, so that the end of the connection ends the wait too.
struct Waiter(Waker);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

/// A buffer that RDMA Reads append to.
struct Sink {
    buffer: Buffer,
    /// The bytes after the buffer's end that entries are to fill, in their order.
    pending: usize,
    abandoned: bool,
    /// The peer has ended a Read early.
    fell_short: bool,
    waiter: Option<Waiter>,
}

/// The RDMA Reads of a queue pair, and their buffers.
///
/// # Invariants
///
/// Each entry's owner is the index of its sink. A sink stays, and its buffer is not touched, while
/// it has `pending` bytes; those are within the buffer's room, and marked if there is a `mark`.
pub(super) struct Reads {
    pub(super) queue: WorkQueue<usize>,
    sinks: KVec<Option<Sink>>,
    chunk: Chunk,
    /// For the software devices.
    mark: Option<EndMark>,
}

impl Reads {
    pub(super) fn new(
        handles: Handles,
        port: &Port,
        sizes: &Sizes,
        requests: usize,
    ) -> Result<Self> {
        let segments = sizes.segments.min(port.max_sge_rd);
        // iWARP reads through one region, whatever its number of pieces.
        let segments = match port.protocol {
            Some(Protocol::Iwarp) => u32::MAX,
            _ => segments,
        };
        let limits = DmaLimits::of(handles);
        Ok(Self {
            queue: WorkQueue::new(handles, &READ, sizes.reads as usize, requests, limits)?,
            sinks: KVec::new(),
            chunk: Chunk::new(port, limits, segments, requests / 2)?,
            // SAFETY: The device is valid.
            mark: unsafe { bindings::ib_uses_virt_dma(handles.device) }
                .then(|| EndMark::new(port.protocol == Some(Protocol::Iwarp))),
        })
    }

    /// # Safety
    ///
    /// As for [`WorkQueue::retire`].
    pub(super) unsafe fn complete(&mut self) {
        // The transfer is unmapped, which is what makes its data visible.
        let retired = |_, len, owner| {
            let Some(cell) = self.sinks.get_mut::<usize>(owner) else {
                return;
            };
            cell.take_if(|sink| {
                // SAFETY: This was the sink's oldest Read, so its `len` bytes start the room. Each
                // was filled, marked or zeroed.
                unsafe {
                    if self
                        .mark
                        .is_some_and(|mark| mark.is_left(&mut sink.buffer, len))
                    {
                        sink.buffer.end().write_bytes(0, len);
                        sink.fell_short = true;
                    }
                    sink.buffer.advance(len);
                }
                sink.pending -= len;
                sink.waiter.take_if(|_| sink.pending == 0);
                sink.pending == 0 && sink.abandoned
            });
        };
        // SAFETY: By the caller's guarantee.
        unsafe { self.queue.retire(retired) };
    }
}

impl QueuePair {
    /// Takes `buffer`, to append to it.
    pub fn begin_read(&mut self, buffer: Buffer) -> Result<ReadId> {
        let sink = Some(Sink {
            buffer,
            pending: 0,
            abandoned: false,
            fell_short: false,
            waiter: None,
        });
        let mut cells = self.reads.sinks.iter_mut().enumerate();
        if let Some((index, cell)) = cells.find(|(_, cell)| cell.is_none()) {
            *cell = sink;
            return Ok(ReadId(index));
        }
        self.reads.sinks.push(sink, GFP_KERNEL)?;
        Ok(ReadId(self.reads.sinks.len() - 1))
    }

    /// Stages a Read of up to `len` further bytes that the buffer has room for. Returns how many.
    pub fn stage_read(&mut self, id: ReadId, len: usize, remote: Remote) -> Result<usize> {
        let sink = self.reads.sinks.get_mut(id.0).and_then(Option::as_mut);
        let sink = sink.ok_or(EINVAL)?;
        let start = sink.buffer.len() + sink.pending;
        let pieces = sink.buffer.segments(start..start.saturating_add(len));
        self.reads.chunk.fill(pieces)?;
        // The DMA API allows no two mappings that a device writes to share a cache line.
        if sink.pending != 0 && !self.reads.chunk.starts_cache_line() {
            return Err(EAGAIN);
        }
        if let Some(mark) = self.reads.mark {
            let range = sink.pending..sink.pending + self.reads.chunk.len();
            // SAFETY: No entry refers to the chunk yet.
            unsafe { mark.put(&mut sink.buffer, range) };
        }
        // SAFETY: The chunk is unfilled room of the buffer, and counts as pending once it is staged.
        unsafe {
            self.reads
                .queue
                .stage_transfer(&self.reads.chunk, remote, FROM_DEVICE, id.0)
        }?;
        sink.pending += self.reads.chunk.len();
        Ok(self.reads.chunk.len())
    }

    /// Gives the buffer back once all of its Reads have completed. `EIO` if one fell short.
    pub fn poll_read(&mut self, id: ReadId, context: &Context<'_>) -> Poll<Result<Buffer>> {
        match self.reads.sinks.get_mut(id.0) {
            Some(Some(sink)) if sink.pending != 0 => {
                let waker = context.waker();
                if !matches!(&sink.waiter, Some(known) if known.0.will_wake(waker)) {
                    sink.waiter = Some(Waiter(waker.clone()));
                }
                Poll::Pending
            }
            cell => Poll::Ready(match cell.and_then(Option::take) {
                Some(sink) if sink.fell_short => Err(EIO),
                sink => sink.map(|sink| sink.buffer).ok_or(EINVAL),
            }),
        }
    }

    /// Frees the buffer once all of its Reads have completed.
    pub fn abandon_read(&mut self, id: ReadId) {
        if let Some(cell) = self.reads.sinks.get_mut(id.0) {
            cell.take_if(|sink| {
                sink.abandoned = true;
                sink.pending == 0
            });
        }
    }
}
