// SPDX-License-Identifier: GPL-2.0

//! The named pipes of one tree connect to IPC$. The helper holds their data.

use crate::{
    bytes::{release_room, Bytes},
    counters::Counters,
    error::Result,
    identity::Identity,
    upcall::{Answer, Upcalls},
};
use core::{future::Future, net::IpAddr};
use kapi::task::{Latch, Semaphore, WaitQueue};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{
    netlink::PutAttribute,
    smb2::FileId,
    uapi::{command, pipe_action_value as action, upcall},
    wire::narrow,
    Status,
};

const MAX_OPEN: usize = 2048;
/// So many pass the server's budget. An unauthenticated client gets no more.
const RESERVE: usize = 8;
/// What fits a netlink attribute. DCE/RPC fragments are far smaller.
const MAX_DATA: usize = 60 * 1024;

/// Who opens a pipe.
pub(crate) struct Opener<'a> {
    pub(crate) user: &'a Identity,
    pub(crate) peer: IpAddr,
    pub(crate) group: &'a [u8],
    /// Whether it may have more pipes than the reserve.
    pub(crate) is_authenticated: bool,
    pub(crate) counters: &'a Counters,
}

/// One open pipe.
struct Pipe {
    handle: u64,
    writes: u64,
}

/// The pipes that one tree connect has open.
#[pin_data]
pub(crate) struct Pipes {
    ended: Arc<Latch>,
    upcalls: Arc<Upcalls>,
    /// The server's memory for pipes beyond each tree connect's reserve.
    budget: Arc<Semaphore>,
    #[pin]
    open: Mutex<KVec<Pipe>>,
    #[pin]
    changed: WaitQueue,
}

fn question(mut start: Bytes, handle: u64, action: u32) -> Result<Bytes> {
    start.uint(upcall::HANDLE, handle)?;
    start.u32(upcall::PIPE_ACTION, action)?;
    Ok(start)
}

/// What a tree connect with so many pipes has of the server's budget.
fn budgeted(count: usize) -> usize {
    count
        .saturating_sub(RESERVE)
        .saturating_mul(size_of::<Pipe>())
}

impl Pipes {
    pub(crate) fn new(
        ended: Arc<Latch>,
        upcalls: Arc<Upcalls>,
        budget: Arc<Semaphore>,
    ) -> Result<Arc<Self>> {
        let pipes = pin_init!(Self {
            ended,
            upcalls,
            budget,
            open <- new_mutex!(KVec::new()),
            changed <- WaitQueue::new(),
        });
        Ok(Arc::pin_init(pipes, GFP_KERNEL)?)
    }

    pub(crate) async fn open(&self, opener: Opener<'_>, name: &[u8]) -> Result<FileId> {
        let handle = self.upcalls.new_id();
        let mut start = Upcalls::about(opener.user, opener.peer, name)?;
        Upcalls::put_group(&mut start, opener.group)?;
        let answer = self
            .upcalls
            .ask(command::PIPE, question(start, handle, action::OPEN)?)
            .await;
        let listed = answer.and_then(Answer::success).and_then(|_| {
            let mut open = self.open.lock();
            if self.ended.is_set() {
                return Err(Status::NETWORK_NAME_DELETED.into());
            }
            let limit = if opener.is_authenticated {
                MAX_OPEN
            } else {
                RESERVE
            };
            let more = budgeted(open.len().saturating_add(1)).saturating_sub(budgeted(open.len()));
            let permit = self.budget.try_acquire(more);
            let Some(permit) = permit.filter(|_| open.len() < limit) else {
                return Err(opener.counters.over_limit(Status::TOO_MANY_OPENED_FILES));
            };
            open.push(Pipe { handle, writes: 0 }, GFP_KERNEL)?;
            permit.detach();
            Ok(())
        });
        listed.inspect_err(|_| self.tell_closed(handle))?;
        Ok(FileId::new(handle, handle))
    }

    /// The number of writes to an open pipe so far.
    pub(crate) fn writes(&self, id: FileId) -> Result<u64> {
        let open = self.open.lock();
        let pipe = open
            .iter()
            .find(|pipe| id == FileId::new(pipe.handle, pipe.handle));
        Ok(pipe.ok_or(Status::FILE_CLOSED)?.writes)
    }

    /// Resolves when the pipe was closed, or written to since it had seen `writes`.
    pub(crate) fn changed(&self, id: FileId, writes: u64) -> impl Future<Output = ()> + Send + '_ {
        self.changed
            .until(move || (self.writes(id) != Ok(writes)).then_some(()))
    }

    /// Writes `input`, reads up to `max_output` bytes, or both. A status that is an error fails.
    pub(crate) async fn transfer(
        &self,
        id: FileId,
        input: Option<&[u8]>,
        max_output: Option<usize>,
    ) -> Result<KBox<Answer>> {
        self.writes(id)?;
        let (handle, mut start) = (id.volatile.get(), Bytes::new());
        if let Some(input) = input {
            start.bytes(upcall::DATA, input)?;
        }
        let max_data = max_output.unwrap_or(0).min(MAX_DATA);
        start.u32(upcall::MAX_DATA, narrow(max_data)?)?;
        let action = match (input, max_output) {
            (Some(_), Some(_)) => action::TRANSACT,
            (Some(_), None) => action::WRITE,
            (None, _) => action::READ,
        };
        let mut answer = self
            .upcalls
            .ask(command::PIPE, question(start, handle, action)?)
            .await?;
        if input.is_some() {
            for pipe in self
                .open
                .lock()
                .iter_mut()
                .filter(|pipe| pipe.handle == handle)
            {
                pipe.writes = pipe.writes.wrapping_add(1);
            }
            self.changed.wake_all();
        }
        if answer.status.is_error() {
            return Err(answer.status.into());
        }
        answer.data.truncate(max_data);
        Ok(answer)
    }

    pub(crate) fn close(&self, id: FileId) -> Result {
        self.writes(id)?;
        let mut open = self.open.lock();
        let before = budgeted(open.len());
        open.retain(|pipe| pipe.handle != id.volatile.get());
        release_room(&mut open);
        self.budget
            .release(before.saturating_sub(budgeted(open.len())));
        drop(open);
        self.changed.wake_all();
        self.tell_closed(id.volatile.get());
        Ok(())
    }

    pub(crate) fn close_all(&self) {
        let open = core::mem::take(&mut *self.open.lock());
        self.budget.release(budgeted(open.len()));
        self.changed.wake_all();
        open.iter().for_each(|pipe| self.tell_closed(pipe.handle));
    }

    /// A helper that is away has forgotten the pipe anyway.
    fn tell_closed(&self, handle: u64) {
        let _ = question(Bytes::new(), handle, action::CLOSE)
            .and_then(|it| self.upcalls.tell(command::PIPE, it));
    }
}
