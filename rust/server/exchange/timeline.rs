// SPDX-License-Identifier: GPL-2.0

//! Where an exchange spends its time, for the counters. Reading the clock costs as much as several
//! locks, so one reading both ends a phase and begins the next.

use crate::counters::{Counter, Stopwatch};

/// What an exchange is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Storage,
    Network,
    Crypto,
    Other,
    /// It waits for a client or an event, which is no latency.
    Waiting,
}

/// The nanoseconds of each phase so far.
pub(super) struct Timeline {
    phase: Phase,
    since: Stopwatch,
    nanos: [u64; Phase::Waiting as usize],
}

impl Timeline {
    pub(super) fn start() -> Self {
        Self {
            phase: Phase::Other,
            since: Stopwatch::start(),
            nanos: [0; _],
        }
    }

    /// Begins `phase` now, and returns the one that ends.
    pub(super) fn begin(&mut self, phase: Phase) -> Phase {
        let nanos = self.since.lap();
        if let Some(total) = self.nanos.get_mut(self.phase as usize) {
            *total = total.saturating_add(nanos);
        }
        self.rename(phase)
    }

    /// Like [`Self::begin`], where the current phase has only just begun and may count as `phase`.
    pub(super) fn rename(&mut self, phase: Phase) -> Phase {
        core::mem::replace(&mut self.phase, phase)
    }

    /// What the phases that have ended add to each counter.
    pub(super) fn counts(&self) -> [(Counter, u64); 4] {
        let [storage, network, crypto, _] = self.nanos;
        [
            (
                Counter::RequestTime,
                self.nanos.into_iter().fold(0, u64::saturating_add),
            ),
            (Counter::StorageTime, storage),
            (Counter::NetworkTime, network),
            (Counter::CryptoTime, crypto),
        ]
    }
}
