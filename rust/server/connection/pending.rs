// SPDX-License-Identifier: GPL-2.0

//! The requests of a connection that wait, and that a CANCEL can therefore end.

use super::Connection;
use crate::error::Result;
use core::future::Future;
use kapi::task::{Latch, WaitQueue};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Mutex,
};
use proto::Status;

/// As many as Windows allows by default, of which it keeps one in reserve.
const MAX_REQUESTS: usize = 511;
/// A waiting request keeps its whole message.
const MAX_BYTES: usize = 16 << 20;
/// About what its task takes besides.
const TASK_BYTES: usize = 4096;
/// This much passes the server's budget, so that others cannot keep a client from waiting at all.
const RESERVE: usize = 64 << 10;

struct Entry {
    /// Zero for a request that keeps its charge, and so counts toward no limit here.
    bytes: usize,
    /// What it has of the server's budget.
    shared: usize,
    cancelled: bool,
}

#[derive(Default)]
struct State {
    /// By message id.
    requests: RBTree<u64, Entry>,
    count: usize,
    bytes: usize,
    /// The latest CANCELs that found nothing: their requests may be about to wait.
    early_cancels: [Option<u64>; 8],
}

#[pin_data]
pub(crate) struct Pending {
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: WaitQueue,
}

impl Pending {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::default()),
            changed <- WaitQueue::new(),
        })
    }

    pub(crate) fn cancel(&self, message_id: u64) {
        let mut state = self.state.lock();
        if let Some(entry) = state.requests.get_mut(&message_id) {
            entry.cancelled = true;
            drop(state);
            self.wake_all();
        } else {
            state.early_cancels.rotate_right(1);
            state.early_cancels[0] = Some(message_id);
        }
    }

    pub(super) fn wake_all(&self) {
        self.changed.wake_all();
    }

    /// Resolves when the request is cancelled or the connection's `closed`, if given, is set.
    pub(crate) fn cancelled<'a>(
        &'a self,
        message_id: u64,
        closed: Option<&'a Latch>,
    ) -> impl Future<Output = ()> + Send + 'a {
        self.changed.until(move || {
            let state = self.state.lock();
            let cancelled = state
                .requests
                .get(&message_id)
                .is_none_or(|it| it.cancelled);
            (cancelled || closed.is_some_and(Latch::is_set)).then_some(())
        })
    }
}

impl Connection {
    /// Lists a request that holds `bytes`, until [`Self::remove_pending`].
    pub(crate) fn add_pending(&self, message_id: u64, bytes: usize) -> Result {
        let max_requests = if self.is_authenticated() {
            MAX_REQUESTS
        } else {
            super::MAX_UNAUTHENTICATED
        };
        let refusal = || self.over_limit(Status::INSUFFICIENT_RESOURCES);
        let mut state = self.pending.state.lock();
        let bytes = bytes.saturating_add(TASK_BYTES);
        let total = state.bytes.saturating_add(bytes);
        if state.count >= max_requests || total > MAX_BYTES {
            return Err(refusal());
        }
        let shared = if total > RESERVE { bytes } else { 0 };
        let permit = self.budgets.waiting.try_acquire(shared);
        let permit = permit.ok_or_else(refusal)?;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let entry = Entry {
            bytes,
            shared: permit.detach(),
            cancelled: state.early_cancels.contains(&Some(message_id)),
        };
        state.requests.insert(node.into_node(message_id, entry));
        (state.count, state.bytes) = (state.count.saturating_add(1), total);
        Ok(())
    }

    /// Like [`Self::add_pending`], for a request that keeps its charge while it waits.
    pub(crate) fn add_charged_pending(&self, message_id: u64) -> Result {
        let mut state = self.pending.state.lock();
        let entry = Entry {
            bytes: 0,
            shared: 0,
            cancelled: state.early_cancels.contains(&Some(message_id)),
        };
        state
            .requests
            .try_create_and_insert(message_id, entry, GFP_KERNEL)?;
        Ok(())
    }

    /// Returns whether the request was cancelled.
    pub(crate) fn remove_pending(&self, message_id: u64) -> bool {
        let mut state = self.pending.state.lock();
        let Some(entry) = state.requests.remove(&message_id) else {
            return false;
        };
        if entry.bytes != 0 {
            state.count = state.count.saturating_sub(1);
            state.bytes = state.bytes.saturating_sub(entry.bytes);
            self.budgets.waiting.release(entry.shared);
        }
        entry.cancelled
    }
}
