// SPDX-License-Identifier: GPL-2.0

//! The task that keeps a connection alive, and ends it.

use super::{Failure, Shared};
use kapi::task::timeout;
use kernel::{sync::Arc, time::Delta};
use proto::smbd::TICK_SECONDS;

/// The wait for an event at the end. An adapter may flush the queues first, and then send the event
/// that says why.
const EVENT_TIME: Delta = Delta::from_millis(20);

/// The task that watches over one connection. Dropping it tears the connection down.
pub(crate) struct Supervisor(pub(super) Arc<Shared>);

impl Supervisor {
    /// Resolves at the connection's end, with the first cause unless either side meant to end it.
    pub(crate) async fn run(self) -> Option<Failure> {
        let link = &*self.0;
        while timeout(Delta::from_secs(TICK_SECONDS), link.broken.wait())
            .await
            .is_none()
        {
            // An error has ended the connection.
            let _ = link.with(|state| match state.credits.tick() {
                Ok(()) => state.flush(),
                Err(_) => Err(state.fail(Failure::peer(c"keepalive not answered"))),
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

impl Drop for Supervisor {
    fn drop(&mut self) {
        let link = &*self.0;
        link.events.end();
        let state = link.state.lock().take();
        link.room.wake_all();
        // This waits for the device, which the link's users need not.
        drop(state);
    }
}
