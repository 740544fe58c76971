// SPDX-License-Identifier: GPL-2.0

//! Receiving a connection's messages within the server's budget for arrivals.

use super::Connection;
use core::{future::poll_fn, task::Poll};
use kapi::{buffer::Buffer, task::Permit};
use kernel::{prelude::*, sync::atomic::Relaxed};
use transport::{Arrival, Inbox, MemoryBackoff};

/// The limit of MS-SMB2 3.3.5.2 on a request that is not multi-credit.
const MAX_SMALL_MESSAGE: usize = 68 * 1024;
pub(super) const NOT_ARRIVING: i64 = i64::MAX;
/// By then the client has given up on the request.
const ARRIVAL_SECONDS: i64 = 60;

impl Connection {
    /// The next message. A long one comes with its share of the server's budget for arrivals.
    ///
    /// Only for the task that watches the link and the connection's end.
    pub(crate) async fn receive(&self, inbox: &mut Inbox) -> Result<(Buffer, Option<Permit<'_>>)> {
        if !self.overflow.has_room() {
            self.overflow.room().await;
        }
        let (mut allowed, mut room, mut backoff) =
            (MAX_SMALL_MESSAGE, None, MemoryBackoff::default());
        loop {
            let arrival = poll_fn(|_| match self.link.try_receive(inbox, allowed) {
                Err(EAGAIN) => Poll::Pending,
                arrival => Poll::Ready(arrival),
            });
            let arrival = match arrival.await {
                Ok(arrival) => arrival,
                Err(error) if error == ENOMEM && backoff.wait().await => continue,
                Err(error) => {
                    self.link.give_up_receiving(error);
                    return Err(error);
                }
            };
            allowed = match arrival {
                Arrival::Message(message) => {
                    self.arriving_since.store(NOT_ARRIVING, Relaxed);
                    self.active.store(true, Relaxed);
                    return Ok((message, room));
                }
                Arrival::Longer(len) if len <= self.max_message() => len,
                Arrival::Longer(_) => return Err(EMSGSIZE),
            };
            room = Some(self.budgets.arriving.acquire(allowed).await);
            self.arriving_since.store(self.age(), Relaxed);
        }
    }

    fn max_message(&self) -> usize {
        let negotiated = self.negotiated.as_ref().filter(|_| self.is_authenticated());
        let data = negotiated.map_or(0, |it| it.max_write.max(it.max_transact));
        MAX_SMALL_MESSAGE.saturating_add(data)
    }

    /// The longest that a compressed message may become. Unauthenticated clients send none.
    pub(crate) fn max_expanded(&self) -> usize {
        let negotiated = self.negotiated.as_ref().filter(|_| self.is_authenticated());
        let compresses = negotiated.filter(|it| it.compression.is_any());
        compresses.map_or(0, |it| MAX_SMALL_MESSAGE.saturating_add(it.max_write))
    }

    /// Whether it trickles a long message while others wait for room.
    pub(crate) fn blocks_arrivals(&self) -> bool {
        self.age().saturating_sub(self.arriving_since.load(Relaxed)) >= ARRIVAL_SECONDS
            && self.budgets.arriving.is_contended()
    }
}
