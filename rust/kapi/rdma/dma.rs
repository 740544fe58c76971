// SPDX-License-Identifier: GPL-2.0

//! The limits of a device's DMA mapping.

use super::{bindings, verbs::Handles};
use crate::errno::ENOBUFS;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Far more than a link has in flight. It bounds what a peer that stalls can pin.
const MAX_IN_FLIGHT: usize = 16 << 20;
/// The pool of bounce buffers has 64 MiB by default, for all connections and the disks.
const MAX_BOUNCED_IN_FLIGHT: usize = 2 << 20;
/// The pool allows 256 KiB, but only where a whole segment of it happens to be free.
const MAX_BOUNCED_PIECE: usize = 64 << 10;

/// What the receive buffers of all connections may take of the pool. Anybody can connect.
const MAX_BOUNCED_LASTING: usize = 24 << 20;
/// The pool hands out multiples of this.
const BOUNCE_SLOT: usize = 2048;

static BOUNCED_LASTING: Atomic<usize> = Atomic::new(0);

/// A share of the bounce pool, for buffers that stay mapped.
#[derive(Default)]
pub(super) struct BounceShare(usize);

impl BounceShare {
    /// For `count` buffers of `size` bytes. `ENOBUFS` if the disks would be left too little.
    pub(super) fn take(count: u16, size: u16) -> Result<Self> {
        let share = Self(usize::from(count) * usize::from(size).next_multiple_of(BOUNCE_SLOT));
        let before = BOUNCED_LASTING.fetch_add(share.0, Relaxed);
        (before + share.0 <= MAX_BOUNCED_LASTING)
            .then_some(share)
            .ok_or(ENOBUFS)
    }
}

impl Drop for BounceShare {
    fn drop(&mut self) {
        BOUNCED_LASTING.fetch_sub(self.0, Relaxed);
    }
}

/// How much memory may be mapped for a device, in one piece and in all.
#[derive(Clone, Copy)]
pub(super) struct DmaLimits {
    /// The most pages that one physically contiguous piece may span. At least one.
    pub(super) piece_pages: usize,
    /// The bytes that may be mapped in one direction before more has to wait.
    pub(super) in_flight: usize,
}

impl DmaLimits {
    pub(super) fn of(handles: Handles) -> Self {
        // SAFETY: The device is valid.
        let (mapping, segment) = unsafe {
            (
                bindings::ib_dma_max_mapping_size(handles.device),
                bindings::ib_dma_max_seg_size(handles.device) as usize,
            )
        };
        // Only bounce buffers limit the size of a mapping.
        let (piece, in_flight) = if mapping == usize::MAX {
            (segment, MAX_IN_FLIGHT)
        } else {
            let piece = segment.min(mapping).min(MAX_BOUNCED_PIECE);
            (piece, MAX_BOUNCED_IN_FLIGHT)
        };
        Self {
            piece_pages: (piece / PAGE_SIZE).max(1),
            in_flight,
        }
    }
}
