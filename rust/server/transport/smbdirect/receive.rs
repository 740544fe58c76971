// SPDX-License-Identifier: GPL-2.0

//! Taking messages out of the receive buffers, and data out of the peer's memory.

use super::{region::Cursor, Link, State};
use crate::transport::Arrival;
use core::{future::poll_fn, task::Poll};
use kapi::{
    buffer::{Buffer, Pool},
    errno::EPROTO,
};
use kernel::{prelude::*, sync::Arc, types::ScopeGuard};
use proto::{
    smb2::Descriptor,
    smbd::{Fragment, Reassembly},
};

/// The part of a message that has arrived, in a buffer that holds all of it.
#[derive(Default)]
pub(super) struct Incoming {
    reassembly: Reassembly,
    message: Buffer,
}

impl State {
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
            if let Some(len) = reassembly.add(&fragment, limit).map_err(|_| EMSGSIZE)? {
                *message = Buffer::with_capacity(pool, len)?;
            }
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
        let message = link.retry(&link.arrivals, move |state| {
            let message = state.reassemble(&link.pool, allowed)?;
            if state.credits.wants_message() {
                state.flush()?;
                link.room.wake_all();
            }
            message.ok_or(EAGAIN)
        });
        message.await.inspect_err(|_| self.shut_down())
    }

    /// Fetches `len` bytes by RDMA Read.
    pub(crate) async fn pull(&self, descriptors: &[Descriptor], len: usize) -> Result<Buffer> {
        let link = &*self.0;
        let turn = link.pull_turn.acquire(1).await;
        let buffer = Buffer::with_capacity(&link.pool, len)?;
        let id = link.with(|state| state.queues.begin_read(buffer))?;
        let abandon = ScopeGuard::new(|| {
            if let Some(state) = &mut *link.state.lock() {
                state.queues.abandon_read(id);
            }
        });
        let mut cursor = Cursor::new(len);
        let posted = link.retry(&link.room, |State { queues, .. }| {
            let staged = cursor.walk(descriptors, |range, remote| {
                queues.stage_read(id, range.len(), remote)
            });
            queues.post().inspect_err(|_| self.shut_down())?;
            staged
        });
        posted.await?;
        drop(turn);
        let completion = poll_fn(|context| {
            let polled = link.with(|state| Ok(state.queues.poll_read(id, context)));
            polled.unwrap_or_else(|error| Poll::Ready(Err(error)))
        });
        let buffer = completion.await?;
        abandon.dismiss();
        Ok(buffer)
    }
}
