// SPDX-License-Identifier: GPL-2.0

//! The end of a break (MS-SMB2 3.3.6.1, 3.3.6.5).

use super::close;
use crate::state::{breaks::Break, transfer::Release};

impl Break {
    /// For a break that was not answered in time. Whoever waits for it may change the pages of
    /// replies that are still queued, so this waits for those, or discards them.
    pub async fn expire(&self) {
        let _ = self.node.drain(self.lease.id, Release::Forced).await;
    }

    /// Ends it, and takes all caching from a client that has not answered.
    ///
    /// Durable opens that wait for a reconnect go with the handle caching that they rest on. They
    /// go first, so that whoever waits for the break does not find them.
    pub fn conclude(&self) {
        let stranded = || self.lock().opens.first_stranded(&self.lease).cloned();
        while let Some(open) = stranded() {
            let _ = close::close_if(&open, |handle| handle.attachment.is_none());
        }
        let mut node = self.lock();
        let is_forfeited = node.opens.forfeit(&self.lease);
        if is_forfeited || !self.notice.needs_acknowledgment() {
            node.mark_lease(self.lease.id);
        }
        if is_forfeited {
            self.lease_progress.announce();
            node.announce_progress();
        }
    }
}
