// SPDX-License-Identifier: GPL-2.0

//! The messages that a connection's task finds waiting, one after the other.
//!
//! Their replies leave together, and if they are much work, other CPUs take a share.

use core::{
    future::Future,
    mem,
    pin::Pin,
    task::{Context, Poll},
};
use kapi::system::Cpu;
use transport::Link;

/// After so many messages, their requests get their turn.
const MAX_MESSAGES: usize = 32;
/// The weight of the requests for which another CPU is worth waking.
const SHARE: usize = 4;

/// What a connection's task has started since it last had to wait.
#[derive(Default)]
pub(super) struct Round {
    messages: usize,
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
    /// runs again, and uncorks, as soon as each has replied or has begun to wait.
    pub(super) fn poll_next<F: Future>(
        &mut self,
        link: &Link,
        next: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<F::Output> {
        if mem::take(&mut self.is_corked) {
            link.set_cork(false);
        }
        if self.messages < MAX_MESSAGES {
            if let Poll::Ready(message) = next.poll(context) {
                self.messages = self.messages.saturating_add(1);
                return Poll::Ready(message);
            }
        }
        (self.weight, self.helper) = (0, None);
        if mem::take(&mut self.messages) > 1 {
            link.set_cork(true);
            self.is_corked = true;
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// The other CPU, if any, that is to serve a request which may run anywhere.
    pub(super) fn helper_for(&mut self, weight: usize) -> Option<Cpu> {
        if self.weight >= SHARE {
            let next = self.last_helper.unwrap_or_else(Cpu::current).next_helper();
            (self.weight, self.helper, self.last_helper) = (0, Some(next), Some(next));
        }
        self.weight = self.weight.saturating_add(weight);
        self.helper
    }
}
