// SPDX-License-Identifier: GPL-2.0

//! A counting semaphore for tasks: a budget, or with one unit a lock to hold across `.await`.

use super::WaitQueue;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
    types::ScopeGuard,
};

/// A counting semaphore. Waiters are served in order, but a newcomer takes what is free without
/// queueing.
#[pin_data]
pub struct Semaphore {
    capacity: usize,
    free: Atomic<usize>,
    #[pin]
    waiters: WaitQueue,
}

impl Semaphore {
    /// A semaphore with all of its `capacity` free.
    pub fn new(capacity: usize) -> impl PinInit<Self> {
        pin_init!(Self {
            free: Atomic::new(capacity),
            capacity,
            waiters <- WaitQueue::new(),
        })
    }

    /// Takes `units`, or the whole capacity if that is less, unless it would have to wait.
    #[inline]
    pub fn try_acquire(&self, units: usize) -> Option<Permit<'_>> {
        let units = units.min(self.capacity);
        let mut free = self.free.load(Relaxed);
        loop {
            match self.free.cmpxchg(free, free.checked_sub(units)?, Full) {
                Ok(_) => return Some(Permit(self, units)),
                Err(current) => free = current,
            }
        }
    }

    /// Takes `units`, or the whole capacity if that is less.
    pub async fn acquire(&self, units: usize) -> Permit<'_> {
        if let Some(permit) = self.try_acquire(units) {
            return permit;
        }
        // Only the first waiter is woken, so it hands the turn on when it leaves for any reason.
        let _hand_on = ScopeGuard::new(|| {
            if self.free.load(Relaxed) != 0 {
                self.waiters.wake_first();
            }
        });
        let turn = self.waiters.until(|| self.try_acquire(units));
        turn.await
    }

    /// Whether all of its units are free just now.
    #[inline]
    pub fn is_free(&self) -> bool {
        self.free.load(Relaxed) == self.capacity
    }

    /// Whether a task waits for units.
    pub fn is_contended(&self) -> bool {
        self.waiters.has_waiters()
    }

    /// Gives back units that [`Permit::detach`] kept. Callable in any context.
    #[inline]
    pub fn release(&self, units: usize) {
        self.free.fetch_add(units, Full);
        self.waiters.wake_first();
    }
}

/// Units of a [`Semaphore`], given back on drop.
pub struct Permit<'a>(&'a Semaphore, usize);

impl Permit<'_> {
    /// How many it has.
    #[inline]
    pub fn units(&self) -> usize {
        self.1
    }

    /// Keeps the units beyond the borrow, and returns their number for [`Semaphore::release`].
    #[inline]
    pub fn detach(self) -> usize {
        core::mem::ManuallyDrop::new(self).1
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}
