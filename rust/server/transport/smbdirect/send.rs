// SPDX-License-Identifier: GPL-2.0

//! Placing data and sending messages in fragments (MS-SMBD 3.1.5.1 and 3.1.5.4).

use super::{region::Cursor, Link, State};
use crate::transport::Outgoing;
use core::{mem, ops::Range};
use kapi::{
    buffer::{Buffer, Payload},
    rdma::{QueuePair, MAX_COPIED},
};
use kernel::prelude::*;
use proto::{smb2::Descriptor, smbd::DataHeader, wire::to_u64};
use zerocopy::{FromBytes, IntoBytes};

/// One message on its way into the send queue.
pub(super) struct Job {
    /// Where the loaded payload is written to, before anything is sent.
    placement: Option<(Buffer, Cursor)>,
    /// A short start of the message, and what is left of it. It is copied behind the header.
    head: Buffer,
    copied: Range<usize>,
    /// The rest is gathered from where it is: what is left of the loaded part, then the others.
    gathered: Range<usize>,
    parts: [Option<Payload>; 3],
    remaining: usize,
    invalidate: Option<u32>,
}

impl Job {
    fn start(outgoing: Outgoing, queues: &mut QueuePair) -> Self {
        let (remaining, mut head) = (outgoing.len(), outgoing.head);
        let is_long = head.len() > MAX_COPIED - DataHeader::PADDED_LEN;
        let long_head = is_long.then(|| Payload::Owned(mem::take(&mut head)));
        let placement = outgoing.placement.map(|placement| {
            let cursor = Cursor::new(placement.payload.len());
            queues.load(Some(placement.payload));
            (placement.descriptors, cursor)
        });
        Self {
            placement,
            copied: 0..head.len(),
            head,
            gathered: 0..0,
            parts: [long_head, outgoing.data, outgoing.tail.map(Payload::Owned)],
            remaining,
            invalidate: outgoing.invalidate,
        }
    }

    /// The bytes that are still to be staged by reference.
    fn unstaged(&self) -> usize {
        let placed = self.placement.as_ref().map_or(0, |(_, it)| it.remaining());
        let gathered = self.remaining.saturating_sub(self.copied.len());
        placed.saturating_add(gathered)
    }

    /// Stages all that it can. After `EAGAIN` it can resume.
    fn stage(&mut self, state: &mut State) -> Result {
        if let Some((descriptors, cursor)) = &mut self.placement {
            let descriptors = <[Descriptor]>::ref_from_bytes(descriptors).map_err(|_| EINVAL)?;
            cursor.walk(descriptors, |range, remote| {
                state.queues.stage_write(range, remote)
            })?;
        }
        while self.remaining != 0 {
            self.stage_fragment(state)?;
        }
        state.queues.load(None);
        Ok(())
    }

    fn stage_fragment(&mut self, state: &mut State) -> Result {
        while self.gathered.is_empty() {
            let Some(part) = self.parts.iter_mut().find_map(Option::take) else {
                break;
            };
            self.gathered = 0..part.len();
            state.queues.load(Some(part));
        }
        let stamp = state.stamp()?;
        let room = state.parameters.fragment_len();
        let copied = take(&mut self.copied, room);
        let wanted = take(
            &mut self.gathered.clone(),
            room.saturating_sub(copied.len()),
        );
        let gathered = take(&mut self.gathered, state.queues.reach(wanted));
        let len = copied.len().saturating_add(gathered.len());
        self.remaining = self.remaining.saturating_sub(len);
        let header = DataHeader::new(stamp, len, self.remaining).map_err(|_| EMSGSIZE)?;
        let copied = self.head.get(copied).ok_or(EINVAL)?;
        let copied = [header.as_bytes(), header.padding(), copied];
        let invalidate = self.invalidate.filter(|_| self.remaining == 0);
        state.queues.stage_send(&copied, gathered, invalidate)
    }
}

/// Splits up to `len` from the start of `range`.
fn take(range: &mut Range<usize>, len: usize) -> Range<usize> {
    let end = range.end.min(range.start.saturating_add(len));
    mem::replace(&mut range.start, end)..end
}

impl State {
    /// Posts what can go out now. An error is the end of the connection.
    pub(super) fn flush(&mut self) -> Result {
        match self.stage() {
            Ok(()) | Err(EAGAIN) => self.queues.post(),
            Err(error) => Err(error),
        }
    }

    /// An empty message must not come between fragments, which carry the grants themselves.
    fn stage(&mut self) -> Result {
        if let Some(mut job) = self.outgoing.take() {
            job.stage(self).inspect_err(|_| self.outgoing = Some(job))?;
        }
        if self.credits.wants_message() {
            let header = DataHeader::new(self.stamp()?, 0, 0).map_err(|_| EINVAL)?;
            self.queues.stage_send(&[header.as_bytes()], 0..0, None)?;
        }
        Ok(())
    }
}

impl Link {
    /// Counts the bytes that go by reference.
    pub(crate) fn sent(&self) -> u64 {
        let position = self.0.with(|state| {
            let unstaged = state.outgoing.as_ref().map_or(0, Job::unstaged);
            let staged = state.queues.source_bytes_in_flight().end;
            Ok(staged.saturating_add(to_u64(unstaged)))
        });
        position.unwrap_or(0)
    }

    /// A link that has ended sends nothing more, which is as good as delivered.
    pub(crate) fn delivered(&self) -> u64 {
        self.0
            .with(|state| Ok(state.queues.source_bytes_in_flight().start))
            .unwrap_or(u64::MAX)
    }

    /// Resolves when the message is next in line. The pump posts whatever of it has to wait.
    pub(crate) async fn send(&self, outgoing: Outgoing) -> Result {
        if outgoing.len() > self.max_send() {
            return Err(EMSGSIZE);
        }
        let (link, mut outgoing) = (&*self.0, Some(outgoing));
        let _turn = link.send_turn.acquire(1).await;
        let started = link.retry(&link.room, |state| {
            let outgoing = outgoing
                .take_if(|_| state.outgoing.is_none())
                .ok_or(EAGAIN)?;
            state.outgoing = Some(Job::start(outgoing, &mut state.queues));
            state.flush().inspect_err(|_| self.shut_down())
        });
        started.await
    }
}
