// SPDX-License-Identifier: GPL-2.0

//! What the store asks of the server that runs it.

use crate::error::{Error, Result};
use core::future::Future;
use kapi::task::BoxedFuture;
use kernel::prelude::*;
use proto::{security::posix::Id, sid::Sid, Status};

/// How an operation waits for someone else.
#[derive(Clone, Copy)]
pub enum Wait {
    /// A timer bounds the wait, and the client is not told of it.
    Quietly,
    /// The client is told that the operation goes on.
    Announced,
    /// Like `Announced`, and it goes on for as long as the client can come back for the result.
    Replayable,
}

/// Whoever has asked for an operation, and may cancel it while it waits.
pub trait Waiter: Send {
    /// Awaits `event`, or fails with `CANCELLED`.
    fn wait_for<'a>(
        &'a mut self,
        how: Wait,
        event: Pin<&'a mut (dyn Future<Output = ()> + Send)>,
    ) -> Result<BoxedFuture<'a, Result>>;

    /// Whether the client has lost the right to its opens, as by logging off.
    fn has_left(&self) -> bool;
}

/// What a SID is to Unix.
#[derive(Clone, Copy)]
pub enum Mapping {
    /// A user or a group.
    Id(Id),
    /// A group whose gid is free as a uid, so that it can own files.
    OwningGroup(u32),
    /// It has no id, but a domain's user may have it.
    DomainOnly,
    /// It has no id.
    None,
}

/// Translates between SIDs and Unix ids. It fails where it cannot find out.
pub trait IdMap: Send + Sync {
    /// The user or group with this SID.
    fn id_of<'a>(&'a self, sid: &'a Sid) -> Result<BoxedFuture<'a, Result<Mapping>>>;

    /// The SID of this user or group, if it has one.
    fn sid_of(&self, id: Id) -> Result<BoxedFuture<'_, Result<Option<Sid>>>>;
}

/// Keeps the records of persistent opens.
pub trait RecordKeeper: Send + Sync {
    /// Applies all of `changes` to the records of the shared `directory`, or none, and resolves when
    /// they are on the disk. It fails with `IO_TIMEOUT` if it does not know which.
    fn commit<'a>(
        &'a self,
        directory: &'a [u8],
        changes: &'a [u8],
    ) -> Result<BoxedFuture<'a, Result>>;
}

/// Something that the administrator can see counted.
#[derive(Clone, Copy)]
pub enum Event {
    /// An operation was refused for one of the stated limits.
    LimitRefusal,
    /// A directory was read to find a name in another case.
    DirectoryScan,
}

/// Counts events.
pub trait Meter: Send + Sync {
    /// Counts one.
    fn record(&self, event: Event);

    /// Counts a refusal for one of the stated limits, and returns its error.
    fn refuse(&self, status: Status) -> Error {
        self.record(Event::LimitRefusal);
        status.into()
    }
}
