// SPDX-License-Identifier: GPL-2.0

//! Polling completions, and taking messages out of the receive buffers.

use super::{Failure, Link, Shared, State};
use crate::message::Arrival;
use kapi::{
    buffer::{Buffer, Pool},
    errno::{ECONNRESET, EPROTO},
};
use kernel::{prelude::*, sync::Arc};
use proto::smbd::{Fragment, Reassembly};

/// The part of a message that has arrived, in a buffer that holds all of it.
#[derive(Default)]
pub(super) struct Incoming {
    reassembly: Reassembly,
    message: Buffer,
}

impl State {
    /// Ends the connection over an error in receiving, and returns that error.
    fn refuse(&mut self, error: Error) -> Error {
        self.fail(match error {
            EMSGSIZE => Failure::peer(c"fragments of a wrong length"),
            _ => Failure::local(c"receiving a message", error),
        });
        error
    }

    /// Copies received fragments into the message, until that is whole. After `ENOMEM` it can
    /// resume.
    #[inline]
    fn reassemble(&mut self, pool: &Arc<Pool>, allowed: usize) -> Result<Option<Arrival>> {
        let Incoming {
            reassembly,
            message,
        } = &mut self.incoming;
        while let Some(bytes) = self.queues.oldest_message() {
            let fragment = Fragment::parse(bytes).map_err(|_| EPROTO)?;
            if reassembly.is_complete() && fragment.rest_of_message() > allowed {
                return Ok(Some(Arrival::Longer(fragment.rest_of_message())));
            }
            let limit = self.parameters.max_receive();
            let mut advanced = reassembly.clone();
            if let Some(len) = advanced.add(&fragment, limit).map_err(|_| EMSGSIZE)? {
                *message = Buffer::with_capacity(pool, len)?;
            }
            *reassembly = advanced;
            message.append(fragment.data)?;
            self.queues.release_message();
            self.credits.release();
            if reassembly.is_complete() {
                return Ok(Some(Arrival::Message(core::mem::take(message))));
            }
        }
        Ok(None)
    }
}

impl Shared {
    /// Polls the completions and posts what waits. It polls even after the end, to learn what went
    /// wrong.
    pub(super) fn service(&self) -> Result {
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
        drop(guard);
        if progress.received || progress.retired {
            self.room.wake_all();
        }
        Ok(())
    }
}

impl Link {
    /// Polls the completions after each interrupt, until the connection has ended.
    pub(crate) async fn watch(&self) {
        let link = &*self.0;
        let service_until_end = || {
            // The supervisor ends it, once it has learned the cause.
            if link.broken.is_set() || link.service().is_err() {
                link.broken.set();
                return link.events.has_ended().then_some(());
            }
            None
        };
        link.events.until(service_until_end).await;
    }

    /// The next whole message, if it has at most `allowed` bytes.
    #[inline]
    pub(crate) fn try_receive(&self, allowed: usize) -> Result<Arrival> {
        let link = &*self.0;
        link.with(|state| {
            // A post that fails now would hide the cause, which the supervisor is waiting for.
            if link.broken.is_set() {
                return Err(EAGAIN);
            }
            let message = match state.reassemble(&link.pool, allowed) {
                Ok(message) => message,
                Err(ENOMEM) => return Err(ENOMEM),
                Err(error) => return Err(state.refuse(error)),
            };
            // A message may be waiting for a free buffer to grant with its last credit.
            if state.outgoing.is_some() || state.credits.wants_message() {
                state.flush()?;
                link.room.wake_all();
            }
            message.ok_or(EAGAIN)
        })
    }

    /// Ends the connection over a message that could not be received.
    pub(crate) fn give_up_receiving(&self, error: Error) {
        self.0.clean_up(|state| _ = state.refuse(error));
    }
}
