// SPDX-License-Identifier: GPL-2.0

//! The requests of one connection that are inside a file system, or wait to enter one.
//!
//! A task that blocks in the VFS can do nothing else. So it leaves here what another task needs to
//! tell the client that the request goes on.

use super::output::Output;
use crate::{connection::Charge, session::Channel};
use core::{future::Future, mem};
use kapi::task::WaitQueue;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::smb2::Header;
use store::Allowance;

/// The part of an exchange that stays outside the file system.
#[derive(Default)]
pub(super) struct Parked {
    pub(super) header: Header,
    /// Whether an interim reply was sent.
    pub(super) is_async: bool,
    pub(super) encrypted_by: Option<Arc<Channel>>,
    /// The replies to the earlier requests of its compound.
    pub(super) output: Output,
    pub(super) charge: Option<Charge>,
    /// A free slot keeps the last one, which the next request is likely to have too.
    pub(super) allowance: Option<Arc<Allowance>>,
    pub(super) age: Age,
}

/// How long a request has been parked, in rounds of the watchdog.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Age {
    #[default]
    New,
    Seen,
    /// Its allowance counts it as late.
    Late,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// With the index of the next free slot.
    Free(Option<usize>),
    Parked,
    /// The watchdog is sending its interim reply, which the final one must not overtake.
    Lent,
}

/// Requests are parked and taken out in place, since most have no earlier replies to move.
type Slot = (Use, Parked);

/// A slab, so that parking allocates nothing on a busy connection.
#[derive(Default)]
struct State {
    slots: KVVec<Slot>,
    first_free: Option<usize>,
    used: usize,
    has_watchdog: bool,
}

/// The parked requests of one connection, by an index that each exchange keeps.
#[pin_data]
pub(super) struct ParkedRequests {
    #[pin]
    state: Mutex<State>,
    #[pin]
    given_back: WaitQueue,
}

impl ParkedRequests {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::default()),
            given_back <- WaitQueue::new(),
        })
    }

    /// Parks what `fill` puts into a slot, and calls `start_watchdog` first unless one runs.
    #[inline]
    pub(super) fn insert(
        &self,
        start_watchdog: impl FnOnce() -> Result,
        fill: impl FnOnce(&mut Parked),
    ) -> Result<usize> {
        let state = &mut *self.state.lock();
        if !state.has_watchdog {
            start_watchdog()?;
            state.has_watchdog = true;
        }
        let index = state.first_free.map_or_else(|| state.add_slot(), Ok)?;
        let (usage, parked) = state.slots.get_mut(index).ok_or(EINVAL)?;
        if let Use::Free(next) = mem::replace(usage, Use::Parked) {
            state.first_free = next;
        }
        fill(parked);
        state.used = state.used.saturating_add(1);
        Ok(index)
    }

    /// Frees a slot once `empty` has taken its request out, unless the watchdog has that.
    #[inline]
    pub(super) fn try_remove(&self, index: usize, empty: impl FnOnce(&mut Parked)) -> Option<()> {
        let state = &mut *self.state.lock();
        let (usage, parked) = state
            .slots
            .get_mut(index)
            .filter(|it| it.0 == Use::Parked)?;
        empty(parked);
        *usage = Use::Free(state.first_free.replace(index));
        state.used = state.used.saturating_sub(1);
        Some(())
    }

    /// Resolves when the watchdog does not have the request.
    pub(super) fn returned(&self, index: usize) -> impl Future<Output = ()> + Send + '_ {
        let is_here = move || matches!(self.state.lock().slots.get(index), Some((Use::Parked, _)));
        self.given_back.until(move || is_here().then_some(()))
    }

    /// Visits each request. Returns whether the watchdog is to go on, which it does only if
    /// `may_go_on` and there is a request.
    pub(super) fn inspect(&self, may_go_on: bool, mut visit: impl FnMut(&mut Parked)) -> bool {
        let state = &mut *self.state.lock();
        for (usage, parked) in &mut state.slots {
            if *usage == Use::Parked {
                visit(parked);
            }
        }
        if state.used == 0 {
            *state = State::default();
        }
        state.has_watchdog &= may_go_on;
        state.has_watchdog
    }

    /// The first late request from this index on that has had no interim reply.
    pub(super) fn lend_unannounced(&self, from: usize) -> Option<(usize, Parked)> {
        let is_due =
            |(usage, it): &Slot| *usage == Use::Parked && it.age == Age::Late && !it.is_async;
        let mut state = self.state.lock();
        let mut slots = state.slots.iter_mut().enumerate().skip(from);
        let (index, (usage, parked)) = slots.find(|(_, slot)| is_due(slot))?;
        *usage = Use::Lent;
        Some((index, mem::take(parked)))
    }

    pub(super) fn give_back(&self, index: usize, parked: Parked) {
        if let Some(slot) = self.state.lock().slots.get_mut(index) {
            *slot = (Use::Parked, parked);
        }
        self.given_back.wake_all();
    }
}

impl State {
    #[cold]
    fn add_slot(&mut self) -> Result<usize> {
        let index = self.slots.len();
        self.slots
            .push((Use::Free(None), Parked::default()), GFP_KERNEL)?;
        Ok(index)
    }
}
