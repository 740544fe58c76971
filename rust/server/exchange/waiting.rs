// SPDX-License-Identifier: GPL-2.0

//! How a request waits: for its place in a file system, or outside it for a client or an event.
//!
//! A request gives up its place before each wait whose length a client decides.

use super::{
    request::{Request, TreeRequest},
    Exchange, Phase,
};
use crate::error::Result;
use core::{future::Future, pin::Pin};
use kapi::task::{boxed, boxed_dyn, race, BoxedFuture, Either, Latch, Permit, Semaphore};
use proto::Status;
use store::{Open, Unsaved, Wait, Waiter};

impl<S, T> Request<'_, S, T> {
    /// Leaves the storage, sends the interim reply unless it was sent before, and awaits `future`.
    /// Fails with `CANCELLED` on a CANCEL or the loss of the connection.
    pub(crate) async fn wait<F: Future>(&mut self, future: F) -> Result<F::Output> {
        self.leave_storage().await;
        boxed(|| self.exchange.wait(Wait::Announced, future))?.await
    }

    /// Gives up the request's place, if it has one.
    pub(crate) async fn leave_storage(&mut self) {
        self.place = None;
        self.exchange.unpark().await;
    }
}

impl TreeRequest<'_> {
    /// Says that it will need a place later, so that it counts as stalled now if the storage is.
    pub(crate) fn expect_storage(&mut self) {
        self.exchange.set_aside_if_slow(&self.tree.allowance);
    }

    /// Takes a place in the share's file system, which the request needs to use the VFS.
    pub(crate) async fn enter_storage(&mut self) {
        self.exchange.park(&self.tree.allowance);
        self.place = Some(self.tree.allowance.enter().await);
    }

    /// Like [`Self::enter_storage`], for a request that has done nothing yet. Fails with
    /// `CANCELLED` if a CANCEL or the loss of the connection comes while it waits.
    pub(crate) async fn enter_storage_unless_cancelled(&mut self) -> Result {
        let (allowance, connection) = (&self.tree.allowance, self.connection);
        self.exchange.park(allowance);
        self.place = allowance.try_enter();
        if self.place.is_some() {
            return Ok(());
        }
        let id = self.header.message_id.get();
        connection.add_charged_pending(id)?;
        let entered = self.queue_for_place(Some(&connection.closed)).await;
        if connection.remove_pending(id) {
            return Err(Status::CANCELLED.into());
        }
        entered
    }

    /// Takes one of `turns`, for a request that has its place and has done nothing yet. It gives up
    /// the place while it waits, and fails like [`Self::enter_storage_unless_cancelled`].
    pub(crate) async fn take_turn<'t>(&mut self, turns: &'t Semaphore) -> Result<Permit<'t>> {
        if let Some(turn) = turns.try_acquire(1) {
            return Ok(turn);
        }
        let (connection, id) = (self.connection, self.header.message_id.get());
        connection.add_charged_pending(id)?;
        // It stays parked, since it is still storage that holds it up.
        self.place = None;
        let closed = Some(&connection.closed);
        let cancelled = connection.pending.cancelled(id, closed);
        let turn = match race(turns.acquire(1), cancelled).await {
            Either::First(turn) => self.queue_for_place(closed).await.map(|()| turn),
            Either::Second(()) => Err(Status::CANCELLED.into()),
        };
        if connection.remove_pending(id) {
            return Err(Status::CANCELLED.into());
        }
        turn
    }

    /// Waits until changes to persistent opens are on the disk. It gives up its place meanwhile, but
    /// stays parked, since this is a wait for storage. No CANCEL ends it: the change is made.
    pub(crate) async fn await_records(&mut self, unsaved: Unsaved, may_fail: bool) -> Result {
        let had_place = self.place.take().is_some();
        let outcome = race(unsaved.wait(may_fail), self.connection.closed.wait()).await;
        if had_place {
            self.place = Some(self.tree.allowance.enter().await);
        }
        match outcome {
            Either::First(outcome) => outcome,
            Either::Second(()) => {
                // Whoever closes it may not have come that far, and no reply would be true.
                self.connection.link.shut_down();
                Err(Status::CONNECTION_DISCONNECTED.into())
            }
        }
    }

    /// Holds the reply back until the records of the file of `open` are on the disk. For a
    /// persistent open that takes as long as it must, since an error would deny a change that holds.
    pub(crate) async fn settle(&mut self, open: &Open) {
        if let Some(unsaved) = open.unsaved() {
            // It fails only if no reply can be sent, or nothing was promised to this client.
            let _ = self.await_records(unsaved, !open.is_persistent()).await;
        }
    }

    /// For a request that is parked and pending.
    async fn queue_for_place(&mut self, closed: Option<&Latch>) -> Result {
        let id = self.header.message_id.get();
        let cancelled = self.connection.pending.cancelled(id, closed);
        let Either::First(place) = race(self.tree.allowance.enter(), cancelled).await else {
            return Err(Status::CANCELLED.into());
        };
        self.place = Some(place);
        Ok(())
    }
}

impl Waiter for TreeRequest<'_> {
    fn wait_for<'a>(
        &'a mut self,
        how: Wait,
        event: Pin<&'a mut (dyn Future<Output = ()> + Send)>,
    ) -> Result<BoxedFuture<'a, Result>> {
        Ok(boxed_dyn(|| async move {
            self.leave_storage().await;
            // Only a wait that outlasts its connection needs the session to end it.
            let session = self.session;
            let ended = async {
                if !matches!(how, Wait::Replayable) {
                    core::future::pending::<()>().await;
                }
                session.ended.wait().await;
            };
            if let Either::Second(()) = self.exchange.wait(how, race(event, ended)).await? {
                return Err(Status::CANCELLED.into());
            }
            self.exchange.park(&self.tree.allowance);
            self.queue_for_place(None).await
        })?)
    }

    fn has_left(&self) -> bool {
        self.session.ended.is_set()
    }
}

impl Exchange {
    async fn wait<F: Future>(&mut self, how: Wait, future: F) -> Result<F::Output> {
        let id = self.element.header.message_id.get();
        let connection = self.connection.clone();
        if !self.element.pending {
            let held = self.message_len.saturating_add(self.output.len());
            connection.add_pending(id, held)?;
            self.element.pending = true;
        }
        let before = self.timeline.begin(Phase::Waiting);
        if !matches!(how, Wait::Quietly) && !self.element.is_async {
            boxed(|| self.send_interim())?.await;
        }
        self.output.release_breaks();
        if let Some(charge) = &mut self.charge {
            charge.release();
        }
        // The client may replay a request on another channel of the session.
        let closed = (!matches!(how, Wait::Replayable)).then_some(&connection.closed);
        let winner = race(future, connection.pending.cancelled(id, closed)).await;
        if let Some(charge) = &mut self.charge {
            charge.renew().await;
        }
        self.timeline.begin(before);
        match winner {
            Either::First(output) => Ok(output),
            Either::Second(()) => Err(Status::CANCELLED.into()),
        }
    }
}
