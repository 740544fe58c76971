// SPDX-License-Identifier: GPL-2.0

//! Limits on what all clients together can make the file layer hold.

use crate::{error::Result, Server};
use kernel::sync::{
    atomic::{Atomic, Relaxed},
    Arc,
};
use proto::Status;

/// The machine has one open for this many bytes of its memory. It takes about a quarter of them,
/// with the file, the dentry and the inode that it pins.
const MEMORY_PER_OPEN: usize = 16 << 10;
const MEMORY_PER_LOCK: usize = 4 << 10;
const MAX_DISCONNECTED: usize = 65_536;
const MAX_BREAKS: usize = 65_536;

pub(super) struct Quota {
    used: Atomic<usize>,
    limit: usize,
}

impl Quota {
    fn new(limit: usize) -> Self {
        Self {
            used: Atomic::new(0),
            limit,
        }
    }

    pub(super) fn take(&self, server: &Server) -> Result {
        if self.used.fetch_add(1, Relaxed) < self.limit {
            return Ok(());
        }
        self.give_back(1);
        Err(server.counters.over_limit(Status::INSUFFICIENT_RESOURCES))
    }

    /// For what cannot be refused. Its causes look at [`Self::is_spent`] instead.
    pub(super) fn overdraw(&self) {
        self.used.fetch_add(1, Relaxed);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.limit
    }

    pub(super) fn give_back(&self, count: usize) {
        self.used.fetch_sub(count, Relaxed);
    }
}

/// One of the server's opens, until it is dropped.
pub(super) struct OpenPermit(Arc<Server>);

impl OpenPermit {
    pub(super) fn server(&self) -> &Server {
        &self.0
    }

    pub(super) fn take(server: &Arc<Server>) -> Result<Self> {
        server.files.quotas.opens.take(server)?;
        Ok(Self(server.clone()))
    }
}

impl Drop for OpenPermit {
    fn drop(&mut self) {
        self.0.files.quotas.opens.give_back(1);
    }
}

pub(super) struct Quotas {
    opens: Quota,
    pub(super) locks: Quota,
    /// Opens that wait for a reconnect. Beyond it, they are closed with their session.
    pub(super) disconnected: Quota,
    /// Breaks that are unsent or unanswered. Beyond it, no more caching is granted.
    pub(super) breaks: Quota,
}

impl Quotas {
    pub(super) fn new() -> Self {
        let memory = kapi::system::total_memory();
        Self {
            opens: Quota::new(memory / MEMORY_PER_OPEN),
            locks: Quota::new(memory / MEMORY_PER_LOCK),
            disconnected: Quota::new(MAX_DISCONNECTED),
            breaks: Quota::new(MAX_BREAKS),
        }
    }
}
