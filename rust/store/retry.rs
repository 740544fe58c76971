// SPDX-License-Identifier: GPL-2.0

//! Retrying operations. One that has to wait starts over afterwards, and holds nothing meanwhile.

use crate::{
    error::{Error, Result},
    services::{Wait, Waiter},
};
use core::{future::Future, pin::pin};
use kapi::task::{boxed, sleep, yield_now, WaitQueue};
use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
    time::Delta,
};
use proto::Status;

const MAX_RACES: u32 = 100;
const FIRST_DELAY_MS: i64 = 5;
const LONGEST_DELAY_MS: i64 = 500;
/// A little more than the time that the kernel gives the holder of a lease by default.
const MAX_RECALL_MS: i64 = 50_000;

/// A count of what was given up on one file or under one lease: an open, a lock or some caching.
#[pin_data]
pub(crate) struct Progress {
    version: Atomic<u64>,
    #[pin]
    waiters: WaitQueue,
}

impl Progress {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { version: Atomic::new(0), waiters <- WaitQueue::new() })
    }

    /// Lets the holders of marks try again.
    pub(crate) fn announce(&self) {
        self.version.fetch_add(1, Full);
        self.waiters.wake_all();
    }
}

/// A moment in the life of an open file, from which on its progress can be awaited.
pub struct ProgressMark {
    progress: Arc<Progress>,
    version: u64,
}

impl ProgressMark {
    pub(crate) fn new(progress: &Arc<Progress>) -> Self {
        Self {
            progress: progress.clone(),
            version: progress.version.load(Acquire),
        }
    }

    /// Resolves once something was given up since: an open, a lock or some caching.
    pub fn progress(&self) -> impl Future<Output = ()> + Send + '_ {
        let changed = || (self.progress.version.load(Acquire) != self.version).then_some(());
        self.progress.waiters.until(changed)
    }
}

/// Why an attempt has not succeeded, which decides whether and when there is another.
pub(crate) enum Retry {
    Failed(Error),
    /// A client has to answer a break.
    Break(ProgressMark),
    /// Someone else changed a name that the attempt relied on.
    Raced,
    /// The kernel is recalling an NFS delegation or a local lease.
    Recall,
}

impl Retry {
    /// The error for an operation that cannot wait and start over.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            _ => Status::SHARING_VIOLATION.into(),
        }
    }
}

/// The outcome of one attempt.
pub(crate) type Attempt<T = ()> = core::result::Result<T, Retry>;

impl From<kernel::error::Error> for Retry {
    fn from(errno: kernel::error::Error) -> Self {
        match errno {
            EAGAIN => Self::Recall,
            _ => Self::Failed(errno.into()),
        }
    }
}

impl From<Error> for Retry {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Status> for Retry {
    fn from(status: Status) -> Self {
        Self::Failed(status.into())
    }
}

impl From<AllocError> for Retry {
    fn from(error: AllocError) -> Self {
        Self::Failed(error.into())
    }
}

/// Bounds the attempts of one operation. Breaks have their own time limit.
#[derive(Default)]
pub(crate) struct Backoff {
    races: u32,
    waited_ms: i64,
}

impl Backoff {
    /// Resolves when the next attempt is due, or fails if there is to be none.
    pub(crate) async fn wait(
        &mut self,
        retry: Retry,
        waiter: &mut dyn Waiter,
        how: Wait,
    ) -> Result {
        match retry {
            Retry::Failed(error) => Err(error),
            Retry::Break(mark) => waiter.wait_for(how, pin!(mark.progress()))?.await,
            Retry::Raced if self.races < MAX_RACES => {
                self.races = self.races.saturating_add(1);
                yield_now().await;
                Ok(())
            }
            Retry::Recall if !self.is_exhausted() => {
                waiter.wait_for(how, pin!(sleep(self.next_delay())))?.await
            }
            Retry::Raced | Retry::Recall => Err(Status::SHARING_VIOLATION.into()),
        }
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.waited_ms >= MAX_RECALL_MS
    }

    /// How long to wait for something outside the server, which does not say when it is done.
    pub(crate) fn next_delay(&mut self) -> Delta {
        let delay = self.waited_ms.clamp(FIRST_DELAY_MS, LONGEST_DELAY_MS);
        self.waited_ms = self.waited_ms.saturating_add(delay);
        Delta::from_millis(delay)
    }
}

/// Repeats `attempt` until it succeeds or fails. As on Windows, there is no interim reply.
pub(crate) async fn with_retries(
    waiter: &mut dyn Waiter,
    mut attempt: impl FnMut() -> Attempt,
) -> Result {
    let mut backoff = Backoff::default();
    while let Err(retry) = attempt() {
        boxed(|| backoff.wait(retry, waiter, Wait::Quietly))?.await?;
    }
    Ok(())
}
