// SPDX-License-Identifier: GPL-2.0

//! Waiting for memory, where doing without it would cost a client its connection or its data.

use kapi::task::sleep;
use kernel::time::Delta;

/// The waits, in milliseconds. Reclaim needs a moment, and other users of bounce buffers soon give
/// theirs back.
const WAITS: [i64; 5] = [1, 4, 16, 64, 256];

/// The waits between the attempts at one step that lacks memory or a DMA mapping.
#[derive(Default)]
pub struct MemoryBackoff {
    waited: u8,
}

impl MemoryBackoff {
    /// Sleeps and returns true, or returns false if the waits are used up.
    pub async fn wait(&mut self) -> bool {
        let Some(&wait) = WAITS.get(usize::from(self.waited)) else {
            return false;
        };
        self.waited = self.waited.saturating_add(1);
        sleep(Delta::from_millis(wait)).await;
        true
    }
}
