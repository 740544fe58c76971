// SPDX-License-Identifier: GPL-2.0

//! The pacing of long transfers: reading ahead, and writing back and dropping pages behind.
//!
//! A file is cut into windows, and the request that enters one does the work for earlier ones.

use crate::{error::Result, share::ShareOptions, state::open::Open};
use core::ops::Range;
use kapi::{system::total_memory, vfs::File};
use kernel::sync::atomic::Relaxed;
use proto::{fscc::change::Mode, wire::to_u64};

/// How many windows may be on their way to the disk.
const LAG: u64 = 8;

/// The windows of one file, as seen from the one that a request has entered.
struct Windows {
    len: u64,
    entered: u64,
}

impl Windows {
    /// The length of a window. Together they stay far below the kernel's limit on dirty pages, and
    /// where the cache is to be spared, below a tenth of memory.
    fn len(drops_behind: bool) -> u64 {
        let len = to_u64(total_memory() / 128).clamp(1 << 20, 32 << 20);
        if drops_behind {
            len / 4
        } else {
            len
        }
    }

    fn entered_by(range: &Range<u64>, len: u64) -> Option<Self> {
        let entered = range.end.checked_div(len)?;
        (entered != range.start.checked_div(len)?).then_some(Self { len, entered })
    }

    /// From `far` windows back to `near` windows back.
    fn behind(&self, far: u64, near: u64) -> Range<u64> {
        let start = |back| self.entered.saturating_sub(back).saturating_mul(self.len);
        start(far)..start(near)
    }
}

impl Open {
    /// Whether the pages that this open reads and writes are dropped from the cache afterwards.
    #[inline]
    pub(super) fn drops_behind(&self) -> bool {
        self.tree
            .share
            .options
            .intersects(ShareOptions::DROP_BEHIND | ShareOptions::DIRECT_IO)
            || self.meta.mode().contains(Mode::NO_INTERMEDIATE_BUFFERING)
    }

    /// Reads ahead of a read and drops pages behind it. Call it before the position moves.
    pub(super) fn pace_read(&self, offset: u64, count: usize) {
        let Ok(file) = self.file() else { return };
        if offset != 0 && offset == self.meta.position() {
            file.widen_read_ahead((total_memory() / 256).min(16 << 20));
        }
        if self.tree.share.options.contains(ShareOptions::DROP_BEHIND) {
            self.io.pace.has_read.store(true, Relaxed);
            let range = offset..offset.saturating_add(to_u64(count));
            // The network holds the latest pages until the client has them.
            if let Some(windows) = Windows::entered_by(&range, Windows::len(true)) {
                file.drop_cached(windows.behind(4 * LAG, LAG / 2));
            }
        }
    }

    /// Starts the write-back behind a write. A writer that outruns the disk waits here a little at
    /// a time, and so never meets the long pauses at the kernel's limit. Files that fit the lag are
    /// left to the kernel.
    pub(super) fn pace_write(&self, file: &File, range: Range<u64>) -> Result {
        let (count, drops) = (range.end.saturating_sub(range.start), self.drops_behind());
        let (written, len) = (
            self.io.pace.written.fetch_add(count, Relaxed),
            Windows::len(drops),
        );
        let is_long = drops || written >= len.saturating_mul(LAG);
        let Some(windows) = Windows::entered_by(&range, len).filter(|_| is_long) else {
            return Ok(());
        };
        file.start_writeback(windows.behind(4 * LAG, 1));
        file.await_writeback(windows.behind(4 * LAG, LAG));
        if drops {
            file.drop_cached(windows.behind(4 * LAG, LAG));
        }
        // A long copy need not run to its end to learn that it is lost.
        self.check_writeback()
    }

    /// Drops what is left in the cache when the open is closed.
    pub(crate) fn pace_close(&self) {
        let has_moved =
            self.io.pace.has_read.load(Relaxed) || self.io.pace.written.load(Relaxed) != 0;
        if let Some(file) = self
            .file()
            .ok()
            .filter(|_| has_moved && self.drops_behind())
        {
            file.drop_cached(0..u64::MAX);
        }
    }
}
