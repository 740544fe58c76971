// SPDX-License-Identifier: GPL-2.0

//! SMB Direct (MS-SMBD).
//!
//! The task that receives a connection's messages also polls its completion queue, keeps the credits,
//! and goes on with a message that had to wait. A second task, the supervisor, keeps the keepalive.
//! It alone tears the connection down, so a device that is being removed does not wait for file I/O.

mod failure;
mod handshake;
mod placement;
mod receive;
mod region;
mod send;
mod supervisor;

pub(crate) use failure::{Failure, FailureKind};
pub(crate) use handshake::{accept, describe};
pub(crate) use supervisor::Supervisor;

use crate::backoff::MemoryBackoff;
use core::{future::Future, net::SocketAddr};
use kapi::{
    buffer::Pool,
    errno::ECONNRESET,
    rdma::{Events, QueuePair},
    task::{Latch, Semaphore, WaitQueue},
};
use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::smbd::{Credits, Parameters};

/// Work that moves this much is worth a doorbell of its own.
const MAX_CORKED_BYTES: usize = 64 << 10;

/// The mutable state of one connection, under the lock in [`Shared`].
struct State {
    queues: KBox<QueuePair>,
    parameters: Parameters,
    credits: Credits,
    incoming: receive::Incoming,
    /// The message that waits for credits or for room in the send queue.
    outgoing: Option<send::Job>,
    /// Whether short work waits for more, to be posted with one doorbell.
    is_corked: bool,
    /// Why this side ended the connection.
    failure: Option<Failure>,
}

impl State {
    /// Ends the connection, and returns the error that says so.
    fn fail(&mut self, failure: Failure) -> Error {
        let events = self.queues.events();
        // A step that fails after the end is an effect of that.
        if !events.has_ended() {
            self.failure = Some(failure);
            events.end();
        }
        ECONNRESET
    }

    /// Posts what is staged, or ends the connection.
    #[inline]
    fn post(&mut self) -> Result {
        let posted = self.queues.post();
        posted.map_err(|error| self.fail(Failure::local(c"posting work", error)))
    }

    /// Like [`Self::post`], unless the link is corked and little is staged.
    #[inline]
    fn post_unless_corked(&mut self) -> Result {
        if self.is_corked && self.queues.staged_bytes() < MAX_CORKED_BYTES {
            return Ok(());
        }
        self.post()
    }
}

/// What a [`Link`] and its [`Supervisor`] share.
#[pin_data]
struct Shared {
    addresses: (SocketAddr, SocketAddr),
    parameters: Parameters,
    pool: Arc<Pool>,
    events: Arc<Events>,
    /// `None` once the connection has ended.
    #[pin]
    state: Mutex<Option<State>>,
    /// Set when the connection is of no more use, for the supervisor.
    #[pin]
    broken: Latch,
    /// Woken when there may be room for more work. The two semaphores keep its waiters to two.
    #[pin]
    room: WaitQueue,
    #[pin]
    send_turn: Semaphore,
    #[pin]
    pull_turn: Semaphore,
}

impl Shared {
    #[inline]
    fn with<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        let state = state.as_mut().filter(|_| !self.events.has_ended());
        action(state.ok_or(ECONNRESET)?)
    }

    /// Runs `action` even if the connection has ended, unless it is torn down.
    fn clean_up(&self, action: impl FnOnce(&mut State)) {
        if let Some(state) = &mut *self.state.lock() {
            action(state);
        }
    }

    /// Repeats `attempt` after each wake-up of `queue`, until it does not fail with `EAGAIN`.
    fn retry<'a, T>(
        &'a self,
        queue: &'a WaitQueue,
        mut attempt: impl FnMut(&mut State) -> Result<T> + Send + 'a,
    ) -> impl Future<Output = Result<T>> + Send + 'a {
        queue.until(move || Some(self.with(&mut attempt)).filter(|it| !matches!(it, Err(EAGAIN))))
    }

    /// Like [`Self::retry`], and also after a [`MemoryBackoff`] if it fails with `ENOMEM`.
    async fn retry_for_memory<T>(
        &self,
        queue: &WaitQueue,
        mut attempt: impl FnMut(&mut State) -> Result<T> + Send,
    ) -> Result<T> {
        let mut backoff = MemoryBackoff::default();
        loop {
            let error = match self.retry(queue, &mut attempt).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if error != ENOMEM || !backoff.wait().await {
                return Err(error);
            }
        }
    }
}

/// A negotiated connection. Dropping it ends it.
pub struct Link(Arc<Shared>);

impl Link {
    /// The local address and the peer's.
    pub(crate) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        self.0.addresses
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    /// The largest message that the peer reassembles.
    #[inline]
    pub(crate) fn max_send(&self) -> usize {
        self.0.parameters.max_send()
    }

    /// The most that one request moves by RDMA Read or Write.
    pub(crate) fn max_placement(&self) -> usize {
        self.0.parameters.max_placement()
    }

    pub(crate) fn set_cork(&self, is_corked: bool) {
        // An error has ended the connection.
        let _ = self.0.with(|state| {
            state.is_corked = is_corked;
            state.post_unless_corked()
        });
    }

    /// Ends the connection, and with it all waits.
    pub(crate) fn shut_down(&self) {
        self.0.events.end();
        self.0.broken.set();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shut_down();
    }
}
