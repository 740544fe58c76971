// SPDX-License-Identifier: GPL-2.0

//! RDMA Reads and Writes, in chunks that each take one `rdma_rw_ctx` and at most one region.

use super::{bindings, dma::DmaLimits, verbs::Handles, Port};
use crate::{buffer::Segments, trace};
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*, types::Opaque};

/// The length of the regions that the core keeps for a queue pair, if the device allows as much.
const MAX_REGION_PAGES: usize = 256;
/// Invalidate, register, transfer.
const REGION_REQUESTS: usize = 3;

/// A place in the peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    /// Where in the region.
    pub address: u64,
    /// The region's key.
    pub key: u32,
}

/// The pieces of the next chunk.
pub(super) struct Chunk {
    pieces: KVec<bindings::bio_vec>,
    len: usize,
    max_pieces: usize,
    max_pages: usize,
    piece_pages: usize,
    segments: usize,
}

// SAFETY: The pages are only named here, for the length of one call.
unsafe impl Send for Chunk {}

impl Chunk {
    /// For chunks of at most `requests` work requests, with `segments` each.
    pub(super) fn new(
        port: &Port,
        limits: DmaLimits,
        segments: u32,
        requests: usize,
    ) -> Result<Self> {
        let max_pages = MAX_REGION_PAGES.min(port.max_fast_reg_page_list_len as usize);
        let segments = segments as usize;
        if max_pages == 0 || segments == 0 || requests < REGION_REQUESTS {
            return Err(EINVAL);
        }
        Ok(Self {
            pieces: KVec::new(),
            len: 0,
            max_pieces: segments.saturating_mul(requests),
            max_pages,
            piece_pages: limits.piece_pages,
            segments,
        })
    }

    /// Takes as much from the start of `pieces` as one chunk holds.
    ///
    /// The core sizes regions by pieces and not by pages, and neither a region nor an IOVA range
    /// can have a gap. A bounce buffer moves a piece to another offset in its page unless it is
    /// made of whole pages, so any other piece is a chunk of its own.
    pub(super) fn fill(&mut self, mut pieces: Segments<'_>) -> Result {
        self.pieces.clear();
        self.len = 0;
        let mut pages_left = self.max_pages;
        loop {
            // Most pieces need no cutting, and there are hundreds if the folios are small.
            let limit = self.piece_pages.min(pages_left) * PAGE_SIZE;
            let mut room = pages_left * PAGE_SIZE;
            let run = pieces.take_run(|piece| {
                let (len, is_whole) = (
                    piece.bv_len as usize,
                    (piece.bv_offset | piece.bv_len) as usize % PAGE_SIZE == 0,
                );
                let fits = is_whole && len <= limit.min(room);
                room -= if fits { len } else { 0 };
                fits
            });
            let run = &run[..run.len().min(self.max_pieces - self.pieces.len())];
            self.pieces.extend_from_slice(run, GFP_KERNEL)?;
            if self.pieces.len() == self.max_pieces {
                self.len = self.pieces.iter().map(|piece| piece.bv_len as usize).sum();
                return Ok(());
            }
            self.len += pages_left * PAGE_SIZE - room;
            pages_left = room / PAGE_SIZE;
            let Some(mut rest) = pieces.next().filter(|_| pages_left != 0) else {
                return Ok(());
            };
            while rest.bv_len != 0 {
                let start = rest.bv_offset as usize % PAGE_SIZE;
                let limit = pages_left.min(self.piece_pages) * PAGE_SIZE;
                let end = limit.min(start + rest.bv_len as usize);
                let is_whole = start == 0 && end % PAGE_SIZE == 0;
                if !is_whole && self.len != 0 {
                    return Ok(());
                }
                let bv_len = (end - start) as u32;
                self.pieces
                    .push(bindings::bio_vec { bv_len, ..rest }, GFP_KERNEL)?;
                self.len += end - start;
                pages_left -= end.div_ceil(PAGE_SIZE);
                if !is_whole || pages_left == 0 || self.pieces.len() == self.max_pieces {
                    return Ok(());
                }
                rest.bv_offset += bv_len;
                rest.bv_len -= bv_len;
            }
        }
    }

    pub(super) fn starts_cache_line(&self) -> bool {
        // SAFETY: It only reads a constant of the machine.
        let line = unsafe { bindings::dma_cache_line_size() };
        self.pieces
            .iter()
            .take(1)
            .all(|it| it.bv_offset % line == 0)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The most work requests that the core will make of it.
    pub(super) fn max_requests(&self) -> usize {
        REGION_REQUESTS.max(self.pieces.len().div_ceil(self.segments))
    }
}

/// One chunk of an RDMA Read or Write: an `rdma_rw_ctx` and its mapping.
///
/// # Invariants
///
/// `context` is initialised exactly when `pieces` is not zero.
pub(super) struct Transfer {
    context: Opaque<bindings::rdma_rw_ctx>,
    pieces: u32,
    direction: bindings::dma_data_direction,
    handles: Handles,
}

// SAFETY: Mappings and work requests belong to no thread.
unsafe impl Send for Transfer {}

impl Transfer {
    pub(super) fn new(handles: Handles) -> Result<KBox<Self>> {
        let transfer = Self {
            context: Opaque::uninit(),
            pieces: 0,
            direction: Default::default(),
            handles,
        };
        Ok(KBox::new(transfer, GFP_KERNEL)?)
    }

    /// Returns the number of work requests. `EAGAIN` means that all regions are in use, and
    /// `ENOMEM` that it could not be mapped.
    ///
    /// # Safety
    ///
    /// It is not mapped, and does not move while it is. The pages of `chunk` outlive the mapping, and
    /// if it reads, nothing else accesses them.
    pub(super) unsafe fn map(
        &mut self,
        chunk: &Chunk,
        remote: Remote,
        direction: bindings::dma_data_direction,
    ) -> Result<usize> {
        (self.context, self.direction) = (Opaque::zeroed(), direction);
        let pieces = chunk.pieces.len() as u32;
        // SAFETY: By the caller's guarantee. The list adds up to `len` and is not kept.
        let requests = unsafe {
            bindings::rdma_rw_ctx_init_bvecs(
                self.context.get(),
                self.handles.qp,
                self.handles.port,
                chunk.pieces.as_ptr(),
                pieces,
                chunk.len as u32,
                remote.address,
                remote.key,
                self.direction,
            )
        };
        to_result(requests).map_err(|error| {
            if error == EAGAIN {
                return error;
            }
            // The errno depends on the kind of mapping: a full bounce pool can be `EIO`.
            trace::rdma_event(c"mapping failed", requests);
            ENOMEM
        })?;
        self.pieces = pieces;
        Ok(requests as usize)
    }

    /// Puts its requests before `next`. If that is null, the last is signalled with `marker`.
    ///
    /// # Safety
    ///
    /// It is mapped, and this is called once, right before the chain is posted.
    pub(super) unsafe fn link(
        &self,
        next: *mut bindings::ib_send_wr,
        marker: *mut bindings::ib_cqe,
    ) -> *mut bindings::ib_send_wr {
        let Handles { qp, port, .. } = self.handles;
        // SAFETY: By the caller's guarantee.
        unsafe { bindings::rdma_rw_ctx_wrs(self.context.get(), qp, port, marker, next) }
    }

    pub(super) fn unmap(&mut self) {
        if self.pieces == 0 {
            return;
        }
        let (context, Handles { qp, port, .. }) = (self.context.get(), self.handles);
        let (list, count) = (core::ptr::null(), core::mem::take(&mut self.pieces));
        // SAFETY: The context is initialised and the queue pair valid. The list of pieces is not used.
        unsafe {
            bindings::rdma_rw_ctx_destroy_bvec(context, qp, port, list, count, self.direction)
        };
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.unmap();
    }
}
