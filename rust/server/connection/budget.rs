// SPDX-License-Identifier: GPL-2.0

//! Bounds the memory of requests in flight. A connection that has used its share is not read
//! until some of them finish, which slows the client and never disconnects it.

use super::{Connection, MAX_FOR_STRANGERS};
use kapi::task::{race, Either, Permit, Semaphore};
use kernel::{prelude::*, sync::Arc};
use proto::smb2::credits::CREDIT_SIZE;

/// This much of each connection's requests passes the server's budget, so that clients that sit on
/// all of it cannot keep others from logging on or browsing.
pub(super) const RESERVE: usize = 4 * CREDIT_SIZE;

pub(super) fn per_connection() -> usize {
    (kapi::system::total_memory() / 32).min(128 << 20)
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
    /// For named pipes, beyond the few that each tree connect has for itself.
    #[pin]
    pub(crate) pipes: Semaphore,
}

impl Budgets {
    pub(crate) fn new() -> impl PinInit<Self> {
        let memory = kapi::system::total_memory();
        pin_init!(Self {
            arriving <- Semaphore::new(memory / 16),
            running <- Semaphore::new(memory / 8),
            waiting <- Semaphore::new(memory / 16),
            pipes <- Semaphore::new(memory / 1024),
        })
    }
}

/// What one message was allowed, for itself and for its replies.
pub(crate) struct Charge {
    connection: Arc<Connection>,
    cost: usize,
    own: usize,
    reserved: usize,
    shared: usize,
}

impl Charge {
    pub(super) async fn new(connection: &Arc<Connection>, cost: usize) -> Self {
        let is_invited = connection.is_invited();
        let units = match is_invited {
            // The credits that a message claims are not checked yet.
            true => cost.min(per_connection()),
            // Credits do not bound replies that are not read, since each reply grants more.
            false => per_connection() / MAX_FOR_STRANGERS,
        };
        let own = connection.memory.acquire(units).await;
        let (reserve, running) = (&connection.reserve, &connection.server.budgets.running);
        let (reserved, shared) = match units {
            _ if !is_invited => (0, 0),
            ..=RESERVE => match race(reserve.acquire(units), running.acquire(units)).await {
                Either::First(reserved) => (reserved.detach(), 0),
                Either::Second(shared) => (0, shared.detach()),
            },
            _ => (0, running.acquire(units).await.detach()),
        };
        Self {
            connection: connection.clone(),
            cost,
            own: own.detach(),
            reserved,
            shared,
        }
    }

    /// Raises the charge to `cost` if it can do so now: waiting while holding could deadlock.
    pub(crate) fn try_raise(&mut self, cost: usize) -> bool {
        let more = cost.saturating_sub(self.cost);
        if more <= RESERVE {
            return true;
        }
        let own = self.connection.memory.try_acquire(more);
        let shared = self.connection.server.budgets.running.try_acquire(more);
        let Some((own, shared)) = own.zip(shared) else {
            return false;
        };
        self.own = self.own.saturating_add(Permit::detach(own));
        self.shared = self.shared.saturating_add(Permit::detach(shared));
        self.cost = cost;
        true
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
            self.connection.server.budgets.running.release(shared);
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
