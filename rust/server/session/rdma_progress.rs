// SPDX-License-Identifier: GPL-2.0

//! How far a session has come on the way to SMB Direct, so that status can say what to check.

use kernel::sync::atomic::{Atomic, Relaxed};
use proto::uapi::rdma_step_value;

pub(crate) struct RdmaProgress {
    step: Atomic<u32>,
    offered: Atomic<bool>,
}

impl RdmaProgress {
    pub(super) fn new() -> Self {
        Self {
            step: Atomic::new(rdma_step_value::LOGGED_ON),
            offered: Atomic::new(false),
        }
    }

    /// One of [`rdma_step_value`].
    pub(crate) fn step(&self) -> u32 {
        self.step.load(Relaxed)
    }

    /// Never goes back.
    pub(crate) fn reach(&self, step: u32) {
        let mut current = self.step();
        while current < step {
            current = self
                .step
                .cmpxchg(current, step, Relaxed)
                .err()
                .unwrap_or(step);
        }
    }

    pub(crate) fn was_offered(&self) -> bool {
        self.offered.load(Relaxed)
    }

    pub(crate) fn listed_interfaces(&self, with_rdma: bool) {
        self.offered.store(with_rdma, Relaxed);
        self.reach(rdma_step_value::ASKED_INTERFACES);
    }
}
