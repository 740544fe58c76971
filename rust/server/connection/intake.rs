// SPDX-License-Identifier: GPL-2.0

//! The task that reads a connection's messages, as fast as the budgets allow, and starts them.

use super::{Charge, Connection, MAX_SMALL_MESSAGE};
use crate::{
    exchange::{self, Incoming},
    memory::Backoff,
    transport::{tcp::Inbox, Arrival},
};
use core::future::Future;
use kapi::{
    buffer::Buffer,
    task::{race, yield_now, Either, Permit, Spawner},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

pub(super) const NOT_ARRIVING: i64 = i64::MAX;
/// By then the client has given up on the request.
const ARRIVAL_SECONDS: i64 = 60;

impl Connection {
    pub(super) async fn run(self: Arc<Self>) {
        let mut inbox = Inbox::default();
        while !self.closed.is_set() {
            match self.start_next(&mut inbox).await {
                // The request runs on this worker now, so requests start in their order of arrival.
                Ok(()) => yield_now().await,
                Err(EMSGSIZE) => self.excess("a message that is too long"),
                Err(_) => self.close(),
            }
        }
        // Closing files can take long, and other connections' messages must not wait for it.
        let this = self.clone();
        let tear_down = async move { this.tear_down() };
        if self.server.requests.spawn(tear_down).is_err() {
            self.tear_down();
        }
    }

    async fn start_next(self: &Arc<Self>, inbox: &mut Inbox) -> Result {
        let (message, _room) = self.receive(inbox).await?;
        self.active.store(true, Relaxed);
        let incoming = Incoming::new(self, message).ok_or(EINVAL)?;
        let charge = self
            .unless_closed(Charge::new(self, incoming.cost()))
            .await?;
        let executor = match incoming.is_bulk() {
            true => &self.server.bulk,
            false => &self.server.requests,
        };
        let mut backoff = Backoff::default();
        loop {
            if let Ok(memory) = Spawner::allocate() {
                return executor.spawn_in(memory, exchange::run(self.clone(), incoming, charge));
            }
            if !backoff.wait().await {
                return Err(ENOMEM);
            }
        }
    }

    /// A long message comes with its share of the server's budget for arrivals.
    async fn receive(&self, inbox: &mut Inbox) -> Result<(Buffer, Option<Permit<'_>>)> {
        let (mut allowed, mut room) = (MAX_SMALL_MESSAGE, None);
        loop {
            allowed = match self.transport.receive(inbox, allowed).await? {
                Arrival::Message(message) => {
                    self.arriving_since.store(NOT_ARRIVING, Relaxed);
                    return Ok((message, room));
                }
                Arrival::Longer(len) if len <= self.max_message() => len,
                Arrival::Longer(_) => return Err(EMSGSIZE),
            };
            let budget = &self.server.budgets.arriving;
            room = Some(self.unless_closed(budget.acquire(allowed)).await?);
            self.arriving_since.store(self.age(), Relaxed);
        }
    }

    /// A budget may be held by others, for whom a closed connection must not wait.
    pub(super) async fn unless_closed<F: Future>(&self, future: F) -> Result<F::Output> {
        match race(self.closed.wait(), future).await {
            Either::First(()) => Err(kapi::errno::ECONNRESET),
            Either::Second(output) => Ok(output),
        }
    }

    fn max_message(&self) -> usize {
        match self.terms.as_ref() {
            Some(terms) if self.is_invited() => {
                MAX_SMALL_MESSAGE.saturating_add(terms.max_write.max(terms.max_transact))
            }
            _ => MAX_SMALL_MESSAGE,
        }
    }

    /// Whether it trickles a long message while others wait for room.
    pub(super) fn blocks_arrivals(&self) -> bool {
        let budget = &self.server.budgets.arriving;
        self.age().saturating_sub(self.arriving_since.load(Relaxed)) >= ARRIVAL_SECONDS
            && budget.is_contended()
    }
}
