// SPDX-License-Identifier: GPL-2.0

//! The task that keeps a connection going, and ends it.

use super::{Failure, Shared};
use kapi::{
    errno::{ECONNRESET, EPROTO},
    task::timeout,
};
use kernel::{prelude::*, sync::Arc, time::Delta};
use proto::smbd::{Fragment, TICK_SECONDS};

/// The wait for an event at the end. An adapter may flush the queues first, and then send the event
/// that says why.
const EVENT_TIME: Delta = Delta::from_millis(20);

/// The task that polls one connection. Dropping it tears the connection down.
pub(crate) struct CompletionTask(pub(super) Arc<Shared>);

impl CompletionTask {
    /// Resolves at the connection's end, with the first cause unless either side meant to end it.
    pub(crate) async fn run(self) -> Option<Failure> {
        let link = &*self.0;
        loop {
            let end = link.events.until(|| link.service().err());
            if timeout(Delta::from_secs(TICK_SECONDS), end).await.is_some() {
                break;
            }
            link.clean_up(|state| {
                if state.credits.tick().is_err() {
                    state.fail(Failure::peer(c"keepalive not answered"));
                }
            });
        }
        let end = link.events.until(|| link.events.has_ended().then_some(()));
        timeout(EVENT_TIME, end).await;
        // A step may have failed because the adapter had, whose completions then say why.
        let _ = link.service();
        let state = link.state.lock();
        let state = (*state).as_ref()?;
        state.queues.fault().map(Failure::from).or(state.failure)
    }
}

impl Drop for CompletionTask {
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
    /// Polls the completions and posts what waits. It polls even after the end, to learn what went
    /// wrong.
    fn service(&self) -> Result {
        let mut guard = self.state.lock();
        let state = (*guard).as_mut().ok_or(ECONNRESET)?;
        let progress = state.queues.poll(|message| {
            let fragment = Fragment::parse(message).map_err(|_| EPROTO)?;
            state.credits.receive(&fragment).map_err(|_| EPROTO)?;
            Ok(!fragment.data.is_empty())
        });
        let progress = progress.map_err(|error| match error {
            ECONNRESET => error,
            EPROTO => state.fail(Failure::peer(c"malformed message")),
            _ => state.fail(Failure::local(c"polling completions", error)),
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
}
