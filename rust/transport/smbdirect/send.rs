// SPDX-License-Identifier: GPL-2.0

//! Sending messages in fragments (MS-SMBD 3.1.5.1 and 3.1.5.4).
//!
//! Half of a message cannot be taken back, so sending never fails for lack of memory.

use super::{Failure, Link, Shared, State};
use crate::message::Outgoing;
use core::{mem, ops::Range};
use kapi::{
    buffer::{Buffer, Payload},
    rdma::{Carry, MAX_BUFFERED, MAX_COPIED},
};
use kernel::prelude::*;
use proto::{smbd::DataHeader, wire::to_u64};
use zerocopy::IntoBytes;

/// The most bytes of a fragment that can be copied behind its header.
const MAX_COPIED_DATA: usize = MAX_COPIED - DataHeader::PADDED_LEN;
const MAX_BUFFERED_DATA: usize = MAX_BUFFERED - DataHeader::PADDED_LEN;

/// One message on its way into the send queue.
pub(super) struct Job {
    /// A short start of the message, and what is left of it. It is copied behind the header.
    head: Buffer,
    copied: Range<usize>,
    /// The rest is gathered from where it is: what is left of the loaded part, then the others.
    gathered: Range<usize>,
    parts: [Option<Payload>; 3],
    remaining: usize,
    invalidate: Option<u32>,
    /// Whether it is short, and has not had to wait. [`Link::sent`] counts the bytes of one that waits,
    /// and buffered bytes would never count as delivered.
    may_buffer: bool,
}

impl Job {
    fn new(outgoing: Outgoing) -> Self {
        let (remaining, mut head) = (outgoing.size(), outgoing.head);
        let is_long = head.len() > MAX_COPIED_DATA;
        let long_head = is_long.then(|| Payload::Owned(mem::take(&mut head)));
        Self {
            copied: 0..head.len(),
            head,
            gathered: 0..0,
            parts: [long_head, outgoing.data, outgoing.tail.map(Payload::Owned)],
            remaining,
            invalidate: outgoing.invalidate,
            may_buffer: remaining <= MAX_BUFFERED_DATA,
        }
    }

    /// The bytes that are still to be staged from a source.
    fn unstaged(&self) -> usize {
        self.remaining.saturating_sub(self.copied.len())
    }

    /// Stages all that it can. After `EAGAIN` it can resume.
    fn stage(&mut self, state: &mut State) -> Result {
        let may_buffer = mem::take(&mut self.may_buffer);
        while self.remaining != 0 {
            while self.gathered.is_empty() {
                let Some(part) = self.parts.iter_mut().find_map(Option::take) else {
                    break;
                };
                self.gathered = 0..part.len();
                state.queues.load(Some(part));
            }
            let mut staged = Err(ENOMEM);
            for carry in [Carry::Buffered, Carry::Mapped, Carry::Copied] {
                let is_apt = carry != Carry::Buffered || may_buffer && !self.gathered.is_empty();
                if is_apt && staged == Err(ENOMEM) {
                    staged = self.stage_fragment(state, carry);
                }
            }
            staged?;
        }
        state.queues.load(None);
        Ok(())
    }

    /// Changes nothing if it fails with `EAGAIN` or `ENOMEM`.
    fn stage_fragment(&mut self, state: &mut State, carry: Carry) -> Result {
        let room = match carry {
            Carry::Mapped | Carry::Buffered => state.parameters.fragment_len(),
            Carry::Copied => state.parameters.fragment_len().min(MAX_COPIED_DATA),
        };
        let copied = first(&self.copied, room);
        let wanted = first(&self.gathered, room.saturating_sub(copied.len()));
        let gathered = first(&self.gathered, state.queues.reach(wanted));
        let len = copied.len().saturating_add(gathered.len());
        let remaining = self.remaining.saturating_sub(len);
        state.stage_fragment(OutgoingFragment {
            copied: self.head.get(copied.clone()).ok_or(EINVAL)?,
            gathered: gathered.clone(),
            carry,
            remaining,
            invalidate: self.invalidate.filter(|_| remaining == 0),
        })?;
        (self.copied.start, self.gathered.start) = (copied.end, gathered.end);
        self.remaining = remaining;
        Ok(())
    }
}

/// Up to `len` from the start of `range`.
fn first(range: &Range<usize>, len: usize) -> Range<usize> {
    range.start..range.end.min(range.start.saturating_add(len))
}

/// The data of one Send: `copied`, then `gathered` of the loaded source.
struct OutgoingFragment<'a> {
    copied: &'a [u8],
    gathered: Range<usize>,
    carry: Carry,
    /// The bytes of the message that follow.
    remaining: usize,
    invalidate: Option<u32>,
}

impl OutgoingFragment<'_> {
    /// A fragment that only carries credits.
    const EMPTY: Self = Self {
        copied: &[],
        gathered: 0..0,
        carry: Carry::Copied,
        remaining: 0,
        invalidate: None,
    };
}

impl State {
    /// Posts what can go out now, or ends the connection.
    #[inline]
    pub(super) fn flush(&mut self) -> Result {
        if self.outgoing.is_none() && !self.credits.wants_message() {
            return self.post();
        }
        let staged = self.stage();
        self.post_staged(staged)?;
        self.post()
    }

    /// Starts to send a message. No other may be waiting.
    #[inline]
    fn start(&mut self, outgoing: Outgoing) -> Result {
        let is_alone = outgoing.data.is_none() && outgoing.tail.is_none();
        let is_short = outgoing.head.len() <= self.parameters.fragment_len().min(MAX_COPIED_DATA);
        let whole = OutgoingFragment {
            copied: &outgoing.head,
            invalidate: outgoing.invalidate,
            ..OutgoingFragment::EMPTY
        };
        if is_alone && is_short && !outgoing.head.is_empty() {
            match self.stage_fragment(whole) {
                Err(EAGAIN) => {}
                staged => return self.post_staged(staged),
            }
        }
        self.start_job(outgoing)
    }

    #[inline(never)]
    fn start_job(&mut self, outgoing: Outgoing) -> Result {
        self.outgoing = Some(Job::new(outgoing));
        let staged = self.stage();
        self.post_staged(staged)
    }

    /// Posts unless the link is corked, or ends the connection, by the outcome of staging.
    #[inline]
    fn post_staged(&mut self, staged: Result) -> Result {
        match staged {
            Ok(()) => self.post_unless_corked(),
            Err(EAGAIN) => self.post(),
            Err(error) => Err(self.fail(Failure::local(c"sending a message", error))),
        }
    }

    /// Stages the waiting message, and then an empty one if that is due. An empty message must not
    /// come between fragments, which carry the grants themselves.
    fn stage(&mut self) -> Result {
        if let Some(mut job) = self.outgoing.take() {
            job.stage(self).inspect_err(|_| self.outgoing = Some(job))?;
        }
        if self.credits.wants_message() {
            self.stage_fragment(OutgoingFragment::EMPTY)?;
        }
        Ok(())
    }

    /// Spends a credit on it, and posts the receives that it grants. `EAGAIN` if it has to wait.
    fn stage_fragment(&mut self, fragment: OutgoingFragment<'_>) -> Result {
        let mut credits = self.credits.clone();
        let flow = credits.spend().ok_or(EAGAIN)?;
        let len = fragment
            .copied
            .len()
            .saturating_add(fragment.gathered.len());
        let header = DataHeader::new(flow, len, fragment.remaining).map_err(|_| EMSGSIZE)?;
        let parts = [header.as_bytes(), header.padding(), fragment.copied];
        self.queues.stage_send(
            &parts,
            fragment.gathered,
            fragment.carry,
            fragment.invalidate,
        )?;
        self.credits = credits;
        // The grant is staged, so a driver's `EAGAIN` or `ENOMEM` must not lead to another try.
        let posted = self.queues.post_receives(flow.granted.into());
        posted.map_err(|error| self.fail(Failure::local(c"posting receives", error)))
    }
}

impl Shared {
    /// Lets a sender pass that has not waited for its turn, unless another has begun or waits.
    #[inline]
    pub(super) fn require_turn(&self, state: &State) -> Result {
        let is_free = state.outgoing.is_none() && self.send_turn.is_free();
        is_free.then_some(()).ok_or(EAGAIN)
    }
}

impl Link {
    /// A position beyond all that was sent. Only the bytes that go by reference count.
    pub(crate) fn sent(&self) -> u64 {
        let position = self.0.with(|state| {
            let unstaged = state.outgoing.as_ref().map_or(0, Job::unstaged);
            let staged = state.queues.source_bytes_in_flight().end;
            Ok(staged.saturating_add(to_u64(unstaged)))
        });
        position.unwrap_or(0)
    }

    /// The position up to which the peer has the data. A link that has ended sends nothing more,
    /// which is as good as delivered.
    pub(crate) fn delivered(&self) -> u64 {
        self.0
            .with(|state| Ok(state.queues.source_bytes_in_flight().start))
            .unwrap_or(u64::MAX)
    }

    /// Sends a message, and resolves when it is next in line. [`Self::watch`] posts whatever of it has
    /// to wait.
    pub(crate) async fn send(&self, outgoing: Outgoing) -> Result {
        if outgoing.size() > self.max_send() {
            return Err(EMSGSIZE);
        }
        let (link, mut outgoing) = (&*self.0, Some(outgoing));
        let at_once = link.with(|state| {
            link.require_turn(state)?;
            state.start(outgoing.take().ok_or(EINVAL)?)
        });
        if at_once != Err(EAGAIN) {
            return at_once;
        }
        let _turn = link.send_turn.acquire(1).await;
        let started = link.retry(&link.room, |state| {
            let outgoing = outgoing.take_if(|_| state.outgoing.is_none());
            state.start(outgoing.ok_or(EAGAIN)?)
        });
        started.await
    }
}
