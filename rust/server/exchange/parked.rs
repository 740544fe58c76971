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
pub(super) struct Parked {
    pub(super) header: Header,
    /// Whether an interim reply was sent.
    pub(super) is_async: bool,
    pub(super) encrypted_by: Option<Arc<Channel>>,
    /// The replies to the earlier requests of its compound.
    pub(super) output: Output,
    pub(super) charge: Option<Charge>,
    pub(super) allowance: Arc<Allowance>,
    pub(super) age: Age,
}

/// How long a request has been parked, in rounds of the watchdog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    New,
    Seen,
    /// Its allowance counts it as late.
    Late,
}

enum Slot {
    /// With the index of the next free one.
    Free(Option<usize>),
    Used(Parked),
    /// The watchdog is sending its interim reply, which the final one must not overtake.
    Lent,
}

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

    /// Parks what `make` returns, and calls `start_watchdog` first unless one runs.
    pub(super) fn insert(
        &self,
        start_watchdog: impl FnOnce() -> Result,
        make: impl FnOnce() -> Parked,
    ) -> Result<usize> {
        let state = &mut *self.state.lock();
        if !state.has_watchdog {
            start_watchdog()?;
            state.has_watchdog = true;
        }
        let index = state.first_free.unwrap_or(state.slots.len());
        if state.first_free.is_none() {
            state.slots.push(Slot::Free(None), GFP_KERNEL)?;
        }
        let slot = state.slots.get_mut(index).ok_or(EINVAL)?;
        if let Slot::Free(next) = mem::replace(slot, Slot::Used(make())) {
            state.first_free = next;
        }
        state.used = state.used.saturating_add(1);
        Ok(index)
    }

    /// Takes a request out, as soon as the watchdog does not have it.
    pub(super) fn remove(&self, index: usize) -> impl Future<Output = Parked> + Send + '_ {
        self.given_back.until(move || {
            let state = &mut *self.state.lock();
            let parked = state
                .slots
                .get_mut(index)?
                .take(Slot::Free(state.first_free))?;
            state.first_free = Some(index);
            state.used = state.used.saturating_sub(1);
            Some(parked)
        })
    }

    /// Visits each request. Returns whether the watchdog is to go on, which it does only if
    /// `may_go_on` and there is a request.
    pub(super) fn inspect(&self, may_go_on: bool, mut visit: impl FnMut(&mut Parked)) -> bool {
        let state = &mut *self.state.lock();
        for slot in &mut state.slots {
            if let Slot::Used(parked) = slot {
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
            |slot: &Slot| matches!(slot, Slot::Used(it) if it.age == Age::Late && !it.is_async);
        let mut state = self.state.lock();
        let mut slots = state.slots.iter_mut().enumerate().skip(from);
        let (index, slot) = slots.find(|(_, slot)| is_due(slot))?;
        Some((index, slot.take(Slot::Lent)?))
    }

    pub(super) fn give_back(&self, index: usize, parked: Parked) {
        if let Some(slot) = self.state.lock().slots.get_mut(index) {
            *slot = Slot::Used(parked);
        }
        self.given_back.wake_all();
    }
}

impl Slot {
    /// Takes its request, if it has one, and leaves `rest` in its place.
    fn take(&mut self, rest: Self) -> Option<Parked> {
        match mem::replace(self, rest) {
            Self::Used(parked) => Some(parked),
            other => {
                *self = other;
                None
            }
        }
    }
}
