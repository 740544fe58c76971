// SPDX-License-Identifier: GPL-2.0

//! RDMA Reads and Writes, in chunks that each take one `rdma_rw_ctx` and at most one region.

use super::{bindings, verbs::Handles};
use crate::buffer::Segments;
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
    segments: usize,
}

// SAFETY: The pages are only named here, for the length of one call.
unsafe impl Send for Chunk {}

impl Chunk {
    /// For chunks of at most `requests` work requests, with `segments` each.
    pub(super) fn new(region_pages: u32, segments: u32, requests: usize) -> Result<Self> {
        let max_pages = MAX_REGION_PAGES.min(region_pages as usize);
        let segments = segments as usize;
        if max_pages == 0 || segments == 0 || requests < REGION_REQUESTS {
            return Err(EINVAL);
        }
        Ok(Self {
            pieces: KVec::new(),
            len: 0,
            max_pieces: segments.saturating_mul(requests),
            max_pages,
            segments,
        })
    }

    /// Takes as much from the start of `pieces` as one chunk holds.
    ///
    /// The core sizes regions by pieces and not by pages, and neither a region nor an IOVA range
    /// can have a gap.
    pub(super) fn fill(&mut self, pieces: Segments<'_>) -> Result {
        self.pieces.clear();
        self.len = 0;
        let mut pages_left = self.max_pages;
        for mut piece in pieces.take(self.max_pieces) {
            let start = piece.bv_offset as usize % PAGE_SIZE;
            if start != 0 && self.len != 0 {
                break;
            }
            let end = (start + piece.bv_len as usize).min(pages_left * PAGE_SIZE);
            piece.bv_len = (end - start) as u32;
            self.pieces.push(piece, GFP_KERNEL)?;
            self.len += end - start;
            pages_left -= end.div_ceil(PAGE_SIZE);
            if pages_left == 0 || end % PAGE_SIZE != 0 {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The most work requests that the core will make of it.
    pub(super) fn max_requests(&self) -> usize {
        REGION_REQUESTS.max(self.pieces.len().div_ceil(self.segments))
    }
}

/// # Invariants
///
/// `context` is initialised exactly when `pieces` is not zero.
pub(super) struct Transfer {
    context: Opaque<bindings::rdma_rw_ctx>,
    pieces: u32,
    direction: bindings::dma_data_direction,
    handles: Handles,
}

impl Transfer {
    pub(super) fn new(handles: Handles, direction: bindings::dma_data_direction) -> Self {
        Self {
            context: Opaque::zeroed(),
            pieces: 0,
            direction,
            handles,
        }
    }

    /// Returns the number of work requests. `EAGAIN` means that all regions are in use.
    ///
    /// # Safety
    ///
    /// It is new, and does not move until it is posted. The pages of `chunk` outlive it, and if it
    /// reads, nothing else accesses them.
    pub(super) unsafe fn map(&mut self, chunk: &Chunk, remote: Remote) -> Result<usize> {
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
        to_result(requests)?;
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
        // SAFETY: The context is initialised and the queue pair valid. Neither the list of pieces
        // nor the context's pointers into itself are used, so it may have moved.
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
