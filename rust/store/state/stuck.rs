// SPDX-License-Identifier: GPL-2.0

//! Lets a walk over many opens pass by a file whose lock is held by an operation that has stalled.

use super::open::Open;
use kernel::{
    sync::atomic::Relaxed,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

const LONGEST_WAIT: Delta = Delta::from_secs(1);
/// On a file system that is known to hold up operations, where many files may be stuck.
const SHORT_WAIT: Delta = Delta::from_millis(10);
const POLL_TIME: Delta = Delta::from_micros(100);

impl Open {
    /// Whether its node stays locked. That is remembered, so the node's other opens cost no wait.
    pub(crate) fn is_stuck(&self) -> bool {
        let (node, start) = (&self.node, Instant::<Monotonic>::now());
        let is_slow = self.tree.allowance.is_slow();
        let limit = if is_slow { SHORT_WAIT } else { LONGEST_WAIT };
        while node.state.try_lock().is_none() {
            if node.seems_stuck.load(Relaxed) || start.elapsed() >= limit {
                node.seems_stuck.store(true, Relaxed);
                return true;
            }
            fsleep(POLL_TIME);
        }
        node.seems_stuck.store(false, Relaxed);
        false
    }
}
