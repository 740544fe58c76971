// SPDX-License-Identifier: GPL-2.0

//! Moving a request's data to and from the peer's memory (MS-SMBD 3.1.4.5 and 3.1.4.6).
//!
//! A transfer that cannot be mapped fails alone, and the connection goes on.

use super::{
    region::{start_of, Cursor},
    Link, State,
};
use core::{future::poll_fn, task::Poll};
use kapi::{
    buffer::{Buffer, Payload},
    rdma::MAX_BUFFERED,
};
use kernel::{prelude::*, types::ScopeGuard};
use proto::{smb2::Descriptor, wire::to_usize};

impl Link {
    /// Like [`Self::push`], from a copy, if `payload` is short and that can be done at once.
    #[inline]
    pub(crate) fn try_push_copy(&self, descriptors: &[Descriptor], payload: &Payload) -> bool {
        let fits =
            |it: &&Descriptor| (1..=MAX_BUFFERED.min(to_usize(it.length))).contains(&payload.len());
        descriptors.first().filter(fits).is_some_and(|descriptor| {
            let stage = |state: &mut State| {
                self.0.require_turn(state)?;
                state
                    .queues
                    .stage_buffered_write(payload, start_of(descriptor))
            };
            self.0.with(stage).is_ok()
        })
    }

    /// Puts `payload` in the send queue as RDMA Writes, which a later message cannot overtake.
    ///
    /// The last of them are posted with the next message, so that both take one doorbell.
    pub(crate) async fn push(&self, descriptors: &[Descriptor], payload: Payload) -> Result {
        let link = &*self.0;
        let _turn = link.send_turn.acquire(1).await;
        let (mut cursor, mut payload) = (Cursor::new(payload.len()), Some(payload));
        let staged = link.retry_for_memory(&link.room, |state| {
            // A message that waits for credits still uses the source.
            if state.outgoing.is_some() {
                return Err(EAGAIN);
            }
            if payload.is_some() {
                state.queues.load(payload.take());
            }
            let staged = cursor.walk(descriptors, |range, remote| {
                state.queues.stage_write(range, remote)
            });
            match staged {
                Ok(()) => state.queues.load(None),
                Err(_) => state.post()?,
            }
            staged
        });
        let staged = staged.await;
        if staged.is_err() {
            link.clean_up(|state| state.queues.load(None));
        }
        staged
    }

    /// Fetches `len` bytes by RDMA Read.
    ///
    /// Even if it fails, it waits for the Reads that it has posted. A Send may overtake those, and
    /// the reply can invalidate the memory that they read.
    pub(crate) async fn pull(&self, descriptors: &[Descriptor], len: usize) -> Result<Buffer> {
        let link = &*self.0;
        let turn = link.pull_turn.acquire(1).await;
        let buffer = Buffer::with_capacity(&link.pool, len)?;
        let id = link.with(|state| state.queues.begin_read(buffer))?;
        let abandon = ScopeGuard::new(|| link.clean_up(|state| state.queues.abandon_read(id)));
        let mut cursor = Cursor::new(len);
        let posted = link.retry_for_memory(&link.room, |state: &mut State| {
            let staged = cursor.walk(descriptors, |range, remote| {
                state.queues.stage_read(id, range.len(), remote)
            });
            match staged {
                Ok(()) => state.post_unless_corked()?,
                Err(_) => state.post()?,
            }
            staged
        });
        let posted = posted.await;
        drop(turn);
        let completion = poll_fn(|context| {
            let polled = link.with(|state| Ok(state.queues.poll_read(id, context)));
            polled.unwrap_or_else(|error| Poll::Ready(Err(error)))
        });
        let buffer = completion.await;
        // The id is another's now, or the connection has ended.
        abandon.dismiss();
        posted.and(buffer)
    }
}
