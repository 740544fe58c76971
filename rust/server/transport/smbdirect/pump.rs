// SPDX-License-Identifier: GPL-2.0

//! The task that keeps a connection going, and ends it.

use super::{Shared, State};
use crate::connection::Peer;
use kapi::{
    errno::{ECONNRESET, EPROTO},
    system::may_log,
    task::timeout,
};
use kernel::{prelude::*, sync::Arc, time::Delta};
use proto::smbd::{Fragment, TICK_SECONDS};

/// Dropping it tears the connection down.
pub(crate) struct Pump(pub(super) Arc<Shared>);

impl Pump {
    pub(crate) async fn run(self) {
        let link = &*self.0;
        let error = loop {
            let failure = link.events.until(|| link.service().err());
            let failure = timeout(Delta::from_secs(TICK_SECONDS), failure).await;
            let tick = |state: &mut State| state.credits.tick().map_err(|_| ETIMEDOUT);
            if let Some(error) = failure.or_else(|| link.with(tick).err()) {
                break error;
            }
        };
        link.report(error);
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let link = &*self.0;
        link.events.end();
        let state = link.state.lock().take();
        link.arrivals.wake_all();
        link.room.wake_all();
        // This waits for the device, which the link's users need not.
        drop(state);
    }
}

impl Shared {
    /// It polls even after the end, to learn from the completions what went wrong.
    fn service(&self) -> Result {
        let mut guard = self.state.lock();
        let state = (*guard).as_mut().ok_or(ECONNRESET)?;
        let progress = state.queues.poll(|message| {
            let fragment = Fragment::parse(message).map_err(|_| EPROTO)?;
            state.credits.receive(&fragment).map_err(|_| EPROTO)?;
            Ok(!fragment.data.is_empty())
        })?;
        state.flush()?;
        let has_data = state.queues.oldest_message().is_some();
        drop(guard);
        if progress.received && has_data {
            self.arrivals.wake_all();
        }
        if progress.received || progress.retired {
            self.room.wake_all();
        }
        Ok(())
    }

    fn report(&self, error: Error) {
        let (state, peer) = (self.state.lock(), Peer(self.addresses.1));
        let failure = state.as_ref().and_then(|state| state.queues.failure());
        if failure.is_none() && error == ECONNRESET || !may_log() {
            return;
        }
        match (failure, error) {
            (Some(status), _) => pr_warn!("SMB Direct with {peer} failed: {}\n", status),
            (_, EPROTO) => pr_warn!("SMB Direct with {peer} failed: malformed message\n"),
            (_, ETIMEDOUT) => pr_warn!("SMB Direct with {peer} failed: keepalive not answered\n"),
            _ => pr_warn!("SMB Direct with {peer} failed: {error:?}\n"),
        }
    }
}
