// SPDX-License-Identifier: GPL-2.0

//! Limits on what all clients together can make the store hold.

use super::token_budget::TokenBudget;
use crate::{error::Result, services::Meter};
use kernel::{
    prelude::{InPlaceInit, GFP_KERNEL},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use proto::Status;

/// The machine has one open for this many bytes of its memory. It takes about a quarter of them,
/// with the file, the dentry and the inode that it pins.
const MEMORY_PER_OPEN: usize = 16 << 10;
const MEMORY_PER_LOCK: usize = 4 << 10;
const MAX_DISCONNECTED: usize = 65_536;
const MAX_BREAKS: usize = 65_536;

/// A count with a limit.
pub(crate) struct Quota {
    used: Atomic<usize>,
    limit: usize,
    meter: Arc<dyn Meter>,
}

impl Quota {
    fn new(limit: usize, meter: &Arc<dyn Meter>) -> Self {
        Self {
            used: Atomic::new(0),
            limit,
            meter: meter.clone(),
        }
    }

    pub(crate) fn take(&self) -> Result {
        if self.used.fetch_add(1, Relaxed) < self.limit {
            return Ok(());
        }
        self.give_back(1);
        Err(self.meter.refuse(Status::INSUFFICIENT_RESOURCES))
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.limit
    }

    pub(crate) fn give_back(&self, count: usize) {
        self.used.fetch_sub(count, Relaxed);
    }
}

/// One unit of a quota, until it is dropped.
pub(crate) struct QuotaUnit(Arc<Quota>);

impl QuotaUnit {
    pub(crate) fn take(quota: &Arc<Quota>) -> Result<Self> {
        quota.take().map(|()| Self(quota.clone()))
    }

    /// For what cannot be refused. Its causes look at [`Quota::is_spent`] instead.
    pub(crate) fn overdraw(quota: &Arc<Quota>) -> Self {
        quota.used.fetch_add(1, Relaxed);
        Self(quota.clone())
    }
}

impl Drop for QuotaUnit {
    fn drop(&mut self) {
        self.0.give_back(1);
    }
}

/// The quotas of one server.
pub(crate) struct Quotas {
    pub(crate) opens: Arc<Quota>,
    pub(crate) locks: Quota,
    /// Opens that wait for a reconnect. Beyond it, they are closed with their session.
    pub(crate) disconnected: Quota,
    /// Breaks that are unsent or unanswered. Beyond it, no more caching is granted.
    pub(crate) breaks: Arc<Quota>,
    /// Tokens of offloaded copies, each of which has a file.
    pub(crate) tokens: Arc<TokenBudget>,
}

impl Quotas {
    pub(crate) fn new(meter: &Arc<dyn Meter>) -> kernel::error::Result<Self> {
        let memory = kapi::system::total_memory();
        Ok(Self {
            opens: Arc::new(Quota::new(memory / MEMORY_PER_OPEN, meter), GFP_KERNEL)?,
            locks: Quota::new(memory / MEMORY_PER_LOCK, meter),
            disconnected: Quota::new(MAX_DISCONNECTED, meter),
            breaks: Arc::new(Quota::new(MAX_BREAKS, meter), GFP_KERNEL)?,
            tokens: Arc::pin_init(TokenBudget::new(meter), GFP_KERNEL)?,
        })
    }
}
