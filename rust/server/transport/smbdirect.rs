// SPDX-License-Identifier: GPL-2.0

//! SMB Direct (MS-SMBD).
//!
//! Each connection has a pump: a task that polls completions, keeps the credits and the keepalive,
//! and goes on with a message that had to wait. It runs on an executor where nothing touches a
//! file, and it alone tears the connection down, so neither a peer nor a device that is being
//! removed waits for file I/O.

mod handshake;
mod pump;
mod receive;
mod region;
mod send;

pub(crate) use handshake::{accept, describe};
pub(crate) use pump::Pump;

use core::{future::Future, net::SocketAddr};
use kapi::{
    buffer::Pool,
    errno::ECONNRESET,
    rdma::{Events, QueuePair},
    task::{Semaphore, WaitQueue},
};
use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::smbd::{Credits, Parameters, Stamp};

struct State {
    queues: KBox<QueuePair>,
    parameters: Parameters,
    credits: Credits,
    incoming: receive::Incoming,
    /// The message that waits for credits or for room in the send queue.
    outgoing: Option<send::Job>,
}

impl State {
    /// Spends a credit and posts the receives that go with it. `EAGAIN` if a Send has to wait.
    fn stamp(&mut self) -> Result<Stamp> {
        let stamp = self.queues.can_send().then(|| self.credits.spend());
        let stamp = stamp.flatten().ok_or(EAGAIN)?;
        let size = self.parameters.receive_size();
        self.queues.post_receives(stamp.granted.into(), size)?;
        Ok(stamp)
    }
}

#[pin_data]
struct Shared {
    addresses: (SocketAddr, SocketAddr),
    parameters: Parameters,
    pool: Arc<Pool>,
    events: Arc<Events>,
    /// `None` once the connection has ended.
    #[pin]
    state: Mutex<Option<State>>,
    /// Woken when there is data to take.
    #[pin]
    arrivals: WaitQueue,
    /// Woken when there may be room for more work. The turns keep its waiters to two.
    #[pin]
    room: WaitQueue,
    #[pin]
    send_turn: Semaphore,
    #[pin]
    pull_turn: Semaphore,
}

impl Shared {
    fn with<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        let state = state.as_mut().filter(|_| !self.events.has_ended());
        action(state.ok_or(ECONNRESET)?)
    }

    /// Repeats `attempt` after each wake-up of `queue`, until it does not fail with `EAGAIN`.
    fn retry<'a, T>(
        &'a self,
        queue: &'a WaitQueue,
        mut attempt: impl FnMut(&mut State) -> Result<T> + Send + 'a,
    ) -> impl Future<Output = Result<T>> + Send + 'a {
        queue.until(move || Some(self.with(&mut attempt)).filter(|it| !matches!(it, Err(EAGAIN))))
    }
}

/// A negotiated connection. Dropping it ends it.
pub(crate) struct Link(Arc<Shared>);

impl Link {
    /// The local address and the peer's.
    pub(crate) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        self.0.addresses
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    /// The largest message that the peer reassembles.
    pub(crate) fn max_send(&self) -> usize {
        self.0.parameters.max_send()
    }

    /// The most that one request moves by RDMA Read or Write.
    pub(crate) fn max_placement(&self) -> usize {
        self.0.parameters.max_placement()
    }

    /// Ends the connection, and with it all waits.
    pub(crate) fn shut_down(&self) {
        self.0.events.end();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shut_down();
    }
}
