// SPDX-License-Identifier: GPL-2.0

//! The one way to change the data, the size or the allocation of an open stream.
//!
//! Writes, server-side copies, zeroing and truncation all begin here. So each takes its turn at the
//! cache gate, respects byte-range locks where those apply, breaks the read caching of other
//! clients, and has the leases on its directory broken. Watches learn of it from fsnotify.
//!
//! Only a CREATE that overwrites does not come here. It has broken the leases by then, and an empty
//! file has no page to keep coherent.

use crate::{
    error::Result,
    state::{gate::Route, open::Open},
};
use core::ops::Range;
use kapi::task::{boxed, Permit};
use kernel::sync::atomic::Relaxed;

/// Whose byte-range locks a long copy respects. Each step checks them, since they can be taken
/// between two steps.
#[derive(Clone, Copy)]
pub(super) enum Locks<'a> {
    Ignored,
    OfTarget,
    OfTargetAnd(&'a Open),
}

impl Locks<'_> {
    /// The part of the target that must be free of locks for `range` to be written.
    pub(super) fn on_target(self, range: Range<u64>) -> Option<Range<u64>> {
        (!matches!(self, Self::Ignored)).then_some(range)
    }
}

/// A change that is under way. At its end it breaks what was granted meanwhile.
///
/// It may hold the cache gate, so no other change to the same file can begin inside it.
#[must_use]
pub(super) struct DataChange<'a> {
    open: &'a Open,
    gate: Option<Permit<'a>>,
}

impl<'a> DataChange<'a> {
    /// Begins a change. `bytes` must be free of others' locks. As on Windows, locks hold up neither
    /// a change of size nor a clone, which pass `None`.
    #[inline]
    pub(super) async fn begin(
        open: &'a Open,
        bytes: Option<Range<u64>>,
        route: Route,
    ) -> Result<Self> {
        let gate = &open.node.cache_gate;
        let gate = if route == Route::Direct || gate.is_used() {
            Some(boxed(|| gate.enter(route))?.await)
        } else {
            None
        };
        if let Some(Range { start, end }) = bytes {
            open.check_range(start, end.saturating_sub(start), true)?;
        }
        open.is_dirty.store(true, Relaxed);
        open.node.was_written.store(true, Relaxed);
        open.break_reads().map(|()| Self { open, gate })
    }

    /// Lets the rest of a direct write go through the cache.
    pub(super) async fn switch_to_cache(&mut self) {
        self.gate = None;
        self.gate = Some(self.open.node.cache_gate.enter(Route::Cached).await);
    }
}

impl Drop for DataChange<'_> {
    #[inline]
    fn drop(&mut self) {
        self.gate = None;
        // Either this sees a new grant of read caching, or that grant's client reads the change.
        kapi::barrier::smp_mb(kapi::barrier::Full);
        if self.open.break_reads().is_err() {
            self.open.lock_node().kernel_lease.recall_later();
        }
    }
}
