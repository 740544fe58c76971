// SPDX-License-Identifier: GPL-2.0

//! Bounds the memory of requests in flight. A connection that has used its share is not read
//! until some of them finish, which slows the client and never disconnects it.

use super::{Connection, MAX_UNAUTHENTICATED};
use core::future::Future;
use kapi::task::{race, Either, Permit, Semaphore, WaitQueue};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};
use proto::smb2::credits::CREDIT_SIZE;

/// This much of each connection's requests passes the server's budget, so that clients that sit on
/// all of it cannot keep others from logging on or browsing.
pub(super) const RESERVE: usize = 4 * CREDIT_SIZE;

pub(super) fn per_connection() -> usize {
    (kapi::system::total_memory() / 32).min(128 << 20)
}

/// Half of the server's budget for stalled requests.
pub(super) fn stalled_per_connection() -> usize {
    kapi::system::total_memory() / 16
}

/// The bytes that all connections together may hold, beyond the little that each has for itself.
/// They are taken in this order.
#[pin_data]
pub(crate) struct Budgets {
    /// For long messages, until they are charged.
    #[pin]
    pub(super) arriving: Semaphore,
    #[pin]
    running: Semaphore,
    #[pin]
    pub(super) waiting: Semaphore,
    /// For requests that their storage holds up, so that they keep no others out.
    #[pin]
    stalled: Semaphore,
    /// How many connections are in memory. A closed one stays until its last request ends.
    connections: Atomic<usize>,
}

impl Budgets {
    pub(crate) fn new() -> impl PinInit<Self> {
        let memory = kapi::system::total_memory();
        pin_init!(Self {
            arriving <- Semaphore::new(memory / 16),
            running <- Semaphore::new(memory / 8),
            waiting <- Semaphore::new(memory / 16),
            stalled <- Semaphore::new(memory / 8),
            connections: Atomic::new(0),
        })
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }
}

/// Counts a connection among [`Budgets::connections`] until it is dropped.
pub(super) struct Counted(Arc<Budgets>);

impl Counted {
    pub(super) fn new(budgets: &Arc<Budgets>) -> Self {
        budgets.connections.fetch_add(1, Relaxed);
        Self(budgets.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

/// The bytes of a connection's stalled requests that did not fit the budgets for those.
/// While they are too many, the connection is not read, so that it cannot fill the other budgets.
#[pin_data]
pub(super) struct Overflow {
    bytes: Atomic<usize>,
    limit: usize,
    #[pin]
    shrunk: WaitQueue,
}

impl Overflow {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            bytes: Atomic::new(0),
            limit: per_connection() / 16,
            shrunk <- WaitQueue::new(),
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.bytes.load(Relaxed) < self.limit
    }

    /// Resolves when it has room.
    pub(super) fn room(&self) -> impl Future<Output = ()> + Send + '_ {
        self.shrunk.until(|| self.has_room().then_some(()))
    }
}

impl Connection {
    /// How much its stalled requests may hold beyond their budgets.
    pub(crate) fn max_overflow(&self) -> usize {
        self.overflow.limit
    }
}

/// What one message was allowed, for itself and for its replies.
pub(crate) struct Charge {
    connection: Arc<Connection>,
    cost: usize,
    own: usize,
    reserved: usize,
    shared: usize,
    stalled: usize,
    overflow: usize,
}

impl Charge {
    /// Like [`Self::new`], if the connection is authenticated and need not wait.
    #[inline]
    pub(crate) fn try_new(connection: &Arc<Connection>, cost: usize) -> Option<Self> {
        if !connection.is_authenticated() {
            return None;
        }
        let own = connection.memory.try_acquire(cost)?;
        let reserved = (cost <= RESERVE).then(|| connection.reserve.try_acquire(cost));
        let (reserved, shared) = match reserved.flatten() {
            Some(reserved) => (reserved.detach(), 0),
            None => (
                0,
                connection
                    .budgets
                    .running
                    .try_acquire(own.units())?
                    .detach(),
            ),
        };
        Some(Self::of(connection, cost, own, reserved, shared))
    }

    pub(crate) async fn new(connection: &Arc<Connection>, cost: usize) -> Self {
        let is_authenticated = connection.is_authenticated();
        let units = if is_authenticated {
            // The credits that a message claims are not checked yet.
            cost.min(per_connection())
        } else {
            // Credits do not bound replies that are not read, since each reply grants more.
            per_connection() / MAX_UNAUTHENTICATED
        };
        let own = connection.memory.acquire(units).await;
        let (reserve, running) = (&connection.reserve, &connection.budgets.running);
        let (reserved, shared) = match units {
            _ if !is_authenticated => (0, 0),
            ..=RESERVE => match race(reserve.acquire(units), running.acquire(units)).await {
                Either::First(reserved) => (reserved.detach(), 0),
                Either::Second(shared) => (0, shared.detach()),
            },
            _ => (0, running.acquire(units).await.detach()),
        };
        Self::of(connection, cost, own, reserved, shared)
    }

    fn of(
        connection: &Arc<Connection>,
        cost: usize,
        own: Permit<'_>,
        reserved: usize,
        shared: usize,
    ) -> Self {
        Self {
            connection: connection.clone(),
            cost,
            own: own.detach(),
            reserved,
            shared,
            stalled: 0,
            overflow: 0,
        }
    }

    /// Raises the charge to `cost` if it can do so now: waiting while holding could deadlock.
    pub(crate) fn try_raise(&mut self, cost: usize) -> bool {
        let more = cost.saturating_sub(self.cost);
        if more <= RESERVE {
            return true;
        }
        let own = self.connection.memory.try_acquire(more);
        let shared = self.connection.budgets.running.try_acquire(more);
        let Some((own, shared)) = own.zip(shared) else {
            return false;
        };
        self.own = self.own.saturating_add(Permit::detach(own));
        self.shared = self.shared.saturating_add(Permit::detach(shared));
        self.cost = cost;
        true
    }

    /// Moves it to the budget for stalled requests or, if that is spent, counts it as overflow.
    pub(crate) fn set_aside(&mut self) {
        if self.own == 0 || self.overflow != 0 {
            return;
        }
        let own = self.connection.stalled.try_acquire(self.own);
        let shared = self.connection.budgets.stalled.try_acquire(self.own);
        let permits = own.zip(shared);
        if let Some((stalled, _)) = permits.map(|(own, shared)| (own.detach(), shared.detach())) {
            self.release();
            self.stalled = stalled;
        } else {
            self.overflow = self.own;
            self.connection.overflow.bytes.add(self.own, Relaxed);
        }
    }

    /// A request that waits for a client must not keep that client's messages out.
    pub(crate) fn release(&mut self) {
        if let own @ 1.. = core::mem::take(&mut self.own) {
            self.connection.memory.release(own);
        }
        if let reserved @ 1.. = core::mem::take(&mut self.reserved) {
            self.connection.reserve.release(reserved);
        }
        if let shared @ 1.. = core::mem::take(&mut self.shared) {
            self.connection.budgets.running.release(shared);
        }
        if let stalled @ 1.. = core::mem::take(&mut self.stalled) {
            self.connection.stalled.release(stalled);
            self.connection.budgets.stalled.release(stalled);
        }
        if let overflow @ 1.. = core::mem::take(&mut self.overflow) {
            self.connection.overflow.bytes.fetch_sub(overflow, Full);
            self.connection.overflow.shrunk.wake_all();
        }
    }

    /// Takes back what [`Self::release`] gave up, unless nobody is left to reply to.
    pub(crate) async fn renew(&mut self) {
        self.release();
        let renewal = Self::new(&self.connection, self.cost);
        if let Ok(renewed) = self.connection.unless_closed(renewal).await {
            *self = renewed;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}
