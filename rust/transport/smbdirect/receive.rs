// SPDX-License-Identifier: GPL-2.0

//! Taking messages out of the receive buffers.

use super::{Failure, Link, State};
use crate::message::Arrival;
use kapi::{
    buffer::{Buffer, Pool},
    errno::EPROTO,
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
    /// Copies received fragments into the message, until that is whole. After `ENOMEM` it can
    /// resume.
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

impl Link {
    /// The next whole message, if it has at most `allowed` bytes.
    pub(crate) async fn receive(&self, allowed: usize) -> Result<Arrival> {
        let link = &*self.0;
        let message = link.retry_for_memory(&link.arrivals, move |state| {
            let message = state.reassemble(&link.pool, allowed)?;
            // A message may be waiting for a free buffer to grant with its last credit.
            if state.outgoing.is_some() || state.credits.wants_message() {
                state.flush()?;
                link.room.wake_all();
            }
            message.ok_or(EAGAIN)
        });
        message.await.inspect_err(|&error| {
            let failure = match error {
                EMSGSIZE => Failure::peer(c"fragments of a wrong length"),
                _ => Failure::local(c"receiving a message", error),
            };
            link.clean_up(|state| _ = state.fail(failure));
        })
    }
}
