// SPDX-License-Identifier: GPL-2.0

//! Taking and giving up byte-range locks, and waiting for them (MS-FSA 2.1.5.8, 2.1.5.9).

use crate::{
    error::Result,
    retry::Backoff,
    services::{Wait, Waiter},
    state::{locking::Obstacle, open::Open},
};
use core::pin::pin;
use kapi::task::{race, sleep};
use proto::{access::Access, file::lock::Operation, Status};

/// Locks or unlocks ranges of `open`. `sequence` is zero where the dialect has none.
///
/// Before an unlock, the caller awaits [`Open::drain`].
pub async fn apply(
    waiter: &mut dyn Waiter,
    open: &Open,
    operation: Operation<'_>,
    sequence: u32,
    multichannel: bool,
) -> Result {
    if open.is_directory() {
        return Err(Status::INVALID_PARAMETER.into());
    }
    open.require_any(Access::READ_DATA | Access::WRITE_DATA)?;
    if open
        .lock_node()
        .opens
        .is_lock_replay(open.key(), sequence, multichannel)?
    {
        return Ok(());
    }
    let mut backoff = Backoff::default();
    while let Some(obstacle) = open.attempt_locking(&operation, sequence)? {
        match (obstacle, &operation) {
            (Obstacle::Client(mark), Operation::Lock { waits: true, .. }) => {
                waiter
                    .wait_for(Wait::Announced, pin!(mark.progress()))?
                    .await?;
            }
            (Obstacle::Local, Operation::Lock { waits: true, .. }) => {
                let delay = backoff.next_delay();
                let pause = async {
                    race(open.closed.wait(), sleep(delay)).await;
                };
                waiter.wait_for(Wait::Announced, pin!(pause))?.await?;
            }
            _ => return Err(Status::LOCK_NOT_GRANTED.into()),
        }
        // A durable open outlives its session, but what the session asked for must not.
        if waiter.has_left() {
            return Err(Status::RANGE_NOT_LOCKED.into());
        }
    }
    Ok(())
}
