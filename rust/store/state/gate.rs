// SPDX-License-Identifier: GPL-2.0

//! The gate that keeps a file's cached writes apart from its direct ones.

use kapi::task::{Permit, Semaphore};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// The direct writes to one file that may be under way.
const MAX_WRITES: usize = 1024;

/// The gate that all writes to one file pass. If a folio turned dirty while a direct write to
/// another part of it was under way, the kernel would keep stale data and report an error.
#[pin_data]
pub(crate) struct CacheGate {
    is_used: Atomic<bool>,
    /// Keeps a stream of direct writes from overtaking a cached one for ever.
    #[pin]
    turn: Semaphore,
    #[pin]
    writes: Semaphore,
}

impl CacheGate {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            is_used: Atomic::new(false),
            turn <- Semaphore::new(1),
            writes <- Semaphore::new(MAX_WRITES),
        })
    }

    /// Whether the file has had a direct write. Until then, cached ones need not pass.
    #[inline]
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Direct writes pass side by side, and a cached one alone.
    pub(crate) async fn enter(&self, route: Route) -> Permit<'_> {
        let units = match route {
            Route::Cached => MAX_WRITES,
            Route::Direct => {
                self.is_used.store(true, Relaxed);
                1
            }
        };
        let _turn = self.turn.acquire(1).await;
        self.writes.acquire(units).await
    }
}

/// The way that written data takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Cached,
    Direct,
}
