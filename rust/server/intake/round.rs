// SPDX-License-Identifier: GPL-2.0

//! The messages that a connection's task finds waiting, one after the other.
//!
//! Their replies leave together, and if they are much work, other CPUs take a share.

use crate::{
    connection::Connection,
    exchange::{Incoming, Work},
    session::SessionTable,
};
use core::{
    future::Future,
    mem,
    pin::Pin,
    task::{Context, Poll},
};
use kapi::{system::Cpu, task::Placement};

/// After so many messages, their requests get their turn.
const MAX_MESSAGES: usize = 32;
/// The weight of the requests for which another CPU is worth waking.
const SHARE: usize = 4;

/// What a connection's task has started since it last had to wait.
#[derive(Default)]
pub(super) struct Round {
    messages: usize,
    /// The memory that they were charged.
    cost: usize,
    /// Whether a READ on another CPU could overtake something but a transfer.
    has_ordered: bool,
    /// The weight of what `helper`, or else this CPU, was given.
    weight: usize,
    helper: Option<Cpu>,
    /// Outlasts the round, so that the helpers take turns.
    last_helper: Option<Cpu>,
    is_corked: bool,
}

impl Round {
    /// Polls `next`, which is the next message. If that has to wait, the round ends.
    ///
    /// After several messages, the link is corked and the task queues behind their requests. So it
    /// runs again, and uncorks, as soon as each on this CPU has replied or has begun to wait.
    pub(super) fn poll_next<F: Future>(
        &mut self,
        connection: &Connection,
        next: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let link = &connection.link;
        if mem::take(&mut self.is_corked) {
            link.set_cork(false);
        }
        // A request finds out only when it runs that its storage has stalled.
        let is_full = self.messages >= MAX_MESSAGES || self.cost >= connection.max_overflow();
        if !is_full {
            if let Poll::Ready(message) = next.poll(context) {
                self.messages = self.messages.saturating_add(1);
                return Poll::Ready(message);
            }
        }
        *self = Self {
            is_corked: self.messages > 1,
            last_helper: self.last_helper,
            ..Self::default()
        };
        if self.is_corked {
            link.set_cork(true);
        }
        if self.is_corked || is_full {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Counts a message, and says where it is to run unless it is bulk work.
    pub(super) fn place(&mut self, incoming: &Incoming, table: &SessionTable) -> Option<Placement> {
        const HERE: Placement = Placement::InOrder { later: None };
        self.cost = self.cost.saturating_add(incoming.cost);
        Some(match incoming.work {
            Work::Bulk => return None,
            Work::InOrder => {
                self.has_ordered = true;
                HERE
            }
            Work::Fetch { weight } => Placement::InOrder {
                later: self.helper_for(weight),
            },
            Work::Read { weight } => {
                let may_leave = !self.has_ordered;
                let helper = self.helper_for(weight);
                let helper = helper.filter(|_| may_leave && incoming.is_for_disk(table));
                helper.map_or(HERE, Placement::On)
            }
        })
    }

    /// The other CPU, if any, whose turn it is to take work of this weight.
    fn helper_for(&mut self, weight: usize) -> Option<Cpu> {
        if self.weight >= SHARE {
            let next = self.last_helper.unwrap_or_else(Cpu::current).next_helper();
            (self.weight, self.helper, self.last_helper) = (0, Some(next), Some(next));
        }
        self.weight = self.weight.saturating_add(weight);
        self.helper
    }
}
