// SPDX-License-Identifier: GPL-2.0

//! The end of a break (MS-SMB2 3.3.6.1, 3.3.6.5).

use super::close;
use crate::state::{breaks::Break, open::Open, transfer::Release};
use kernel::sync::Arc;
use proto::file::caching::Caching;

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
        while let Some(open) = self.stranded_open() {
            let _ = close::close_if(&open, |handle| handle.attachment.is_none());
        }
        let mut node = self.lock();
        if self.is_unanswered(&node) {
            node.lease_mut(self.lease.id)
                .into_iter()
                .for_each(|lease| lease.grant.forfeit());
            node.announce_progress();
        }
    }

    fn stranded_open(&self) -> Option<Arc<Open>> {
        let node = self.lock();
        let state = node.lease(self.lease.id)?.grant.state();
        let is_lost = self.is_unanswered(&node) || !state.contains(Caching::HANDLE);
        let mut own = node
            .handles
            .iter()
            .filter(|handle| is_lost && handle.open.lease_id == self.lease.id);
        let stranded = own.find(|handle| handle.attachment.is_none() && !handle.is_resilient());
        stranded.map(|handle| handle.open.clone())
    }
}
