// SPDX-License-Identifier: GPL-2.0

//! Operations that may have to wait start over afterwards, so they hold nothing meanwhile.

use super::Node;
use crate::{
    error::{Error, Result},
    exchange::TreeRequest,
};
use kapi::task::{sleep, yield_now};
use kernel::{alloc::AllocError, error::code::EAGAIN, sync::Arc, time::Delta};
use proto::Status;

const MAX_RACES: u32 = 100;
const FIRST_DELAY_MS: i64 = 5;
const LONGEST_DELAY_MS: i64 = 500;
/// A little more than the time that the kernel gives the holder of a lease by default.
const MAX_RECALL_MS: i64 = 50_000;

/// A moment in the life of a node.
pub(super) struct Ticket {
    pub(super) node: Arc<Node>,
    pub(super) version: u64,
}

impl Ticket {
    /// Resolves once something was given up since: an open, a lock or some caching.
    pub(super) async fn progress(&self) {
        self.node.progress_since(self.version).await;
    }
}

pub(super) enum Setback {
    Failed(Error),
    /// A client has to answer a break.
    Break(Ticket),
    /// Someone else changed a name that the attempt relied on.
    Raced,
    /// The kernel is recalling an NFS delegation or a local lease.
    Recall,
}

impl Setback {
    /// Whether the next attempt waits for someone else.
    pub(super) fn takes_long(&self) -> bool {
        matches!(self, Self::Break(_) | Self::Recall)
    }
}

pub(super) type Attempt<T = ()> = core::result::Result<T, Setback>;

impl From<kernel::error::Error> for Setback {
    fn from(errno: kernel::error::Error) -> Self {
        match errno {
            EAGAIN => Self::Recall,
            _ => Self::Failed(errno.into()),
        }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Status> for Setback {
    fn from(status: Status) -> Self {
        Self::Failed(status.into())
    }
}

impl From<AllocError> for Setback {
    fn from(error: AllocError) -> Self {
        Self::Failed(error.into())
    }
}

/// Bounds the attempts of one operation. Breaks have their own time limit.
#[derive(Default)]
pub(super) struct Patience {
    races: u32,
    waited_ms: i64,
}

impl Patience {
    /// Resolves when the next attempt is due.
    pub(super) async fn endure(&mut self, setback: Setback) -> Result {
        match setback {
            Setback::Failed(error) => return Err(error),
            Setback::Break(ticket) => ticket.progress().await,
            Setback::Raced if self.races < MAX_RACES => {
                self.races = self.races.saturating_add(1);
                yield_now().await;
            }
            Setback::Recall if !self.is_exhausted() => sleep(self.next_delay()).await,
            Setback::Raced | Setback::Recall => return Err(Status::SHARING_VIOLATION.into()),
        }
        Ok(())
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.waited_ms >= MAX_RECALL_MS
    }

    /// How long to wait for something outside the server, which does not say when it is done.
    pub(super) fn next_delay(&mut self) -> Delta {
        let delay = self.waited_ms.clamp(FIRST_DELAY_MS, LONGEST_DELAY_MS);
        self.waited_ms = self.waited_ms.saturating_add(delay);
        Delta::from_millis(delay)
    }
}

/// Repeats `attempt` until it succeeds or fails. As on Windows, there is no interim reply.
pub(super) async fn persevere(
    request: &mut TreeRequest<'_>,
    mut attempt: impl FnMut() -> Attempt,
) -> Result {
    let mut patience = Patience::default();
    while let Err(setback) = attempt() {
        match setback.takes_long() {
            true => request.wait_quietly(patience.endure(setback)).await??,
            false => patience.endure(setback).await?,
        }
    }
    Ok(())
}
