// SPDX-License-Identifier: GPL-2.0

//! Upcalls: the kernel's requests to the helper, over netlink. They fail promptly while no helper
//! is attached.

mod answer;

pub(crate) use answer::Answer;

use crate::{
    bytes::Bytes,
    error::Result,
    identity::{self, Identity},
};
use core::net::IpAddr;
use kapi::{
    netlink::Peer,
    task::{boxed_dyn, sleep, timeout, BoxedFuture, Semaphore, WaitQueue},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    time::Delta,
    types::ScopeGuard,
};
use proto::{
    netlink::{Attributes, PutAttribute},
    security::posix::Id,
    sid::Sid,
    uapi::{command, id_kind_value, upcall},
    wire::{to_u64, Sink},
    Status,
};
use store::{IdMap, Mapping, RecordKeeper};

/// The most logons at once, and the most other upcalls. Further ones wait their turn, which spares
/// the helper's socket. Logons that wait for a domain controller thus hold up no session.
const MAX_IN_FLIGHT: usize = 32;
/// The wait for room in the helper's socket, which fills up when a client with many pipes leaves.
const RETRY_DELAY: Delta = Delta::from_millis(20);
/// The most bytes of records in one upcall.
const RECORDS_PART: usize = 60 << 10;
/// The status while there is no helper. It does not blame the password.
pub(crate) const NO_HELPER: Status = Status::NO_LOGON_SERVERS;

/// The helper that is attached, and the upcalls that wait for it.
struct State {
    /// The helper's socket and process id.
    helper: Option<(Peer, u32)>,
    timeout: Delta,
    /// The questions that were sent, and their answers once they come.
    pending: RBTree<u64, Option<Result<KBox<Answer>>>>,
}

/// The server's channel to the helper.
#[pin_data]
pub(crate) struct Upcalls {
    #[pin]
    state: Mutex<State>,
    #[pin]
    answered: WaitQueue,
    #[pin]
    logons: Semaphore,
    #[pin]
    others: Semaphore,
    last_id: Atomic<u64>,
}

impl Upcalls {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State {
                helper: None,
                timeout: Delta::ZERO,
                pending: RBTree::new(),
            }),
            answered <- WaitQueue::new(),
            logons <- Semaphore::new(MAX_IN_FLIGHT),
            others <- Semaphore::new(MAX_IN_FLIGHT),
            last_id: Atomic::new(0),
        })
    }

    /// A number for an upcall, a conversation or a pipe, which is never used again.
    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed).saturating_add(1)
    }

    /// The port id of the helper's socket, and its process id.
    pub(crate) fn helper(&self) -> Option<(u32, u32)> {
        let state = self.state.lock();
        state.helper.as_ref().map(|(peer, pid)| (peer.port(), *pid))
    }

    pub(crate) fn attach(&self, helper: Peer, pid: u32, timeout: Delta) {
        let mut state = self.state.lock();
        (state.helper, state.timeout) = (Some((helper, pid)), timeout);
    }

    /// Fails what is pending and returns the helper, if it has this port id or `port` is `None`.
    pub(crate) fn detach(&self, port: Option<u32>) -> Option<Peer> {
        let mut state = self.state.lock();
        let matches = |(peer, _): &mut (Peer, u32)| port.is_none_or(|port| port == peer.port());
        let (helper, _) = state.helper.take_if(matches)?;
        for answer in state.pending.values_mut() {
            answer.get_or_insert(Err(NO_HELPER.into()));
        }
        drop(state);
        self.answered.wake_all();
        Some(helper)
    }

    /// Takes an `answer` request of the helper. One that comes too late is dropped.
    pub(crate) fn deliver(&self, attributes: Attributes<'_>) -> Result {
        let id = attributes.uint(upcall::ID)?;
        let answer = Answer::parse(attributes);
        let outcome = answer.as_ref().map(|_| ()).map_err(|error| *error);
        if let Some(slot @ None) = self.state.lock().pending.get_mut(&id) {
            *slot = Some(answer);
        }
        self.answered.wake_all();
        outcome
    }

    /// Sends an event that has no answer, and that the helper can do without.
    pub(crate) fn tell(&self, command: u8, mut question: Bytes) -> Result {
        question.uint(upcall::ID, self.new_id())?;
        self.state.lock().try_send(command, &question).map(drop)
    }

    /// Sends a question and waits for the answer. It fails only if none comes; the answer has a
    /// status of its own.
    pub(crate) async fn ask(&self, command: u8, mut question: Bytes) -> Result<KBox<Answer>> {
        let id = self.new_id();
        question.uint(upcall::ID, id)?;
        let _forget = ScopeGuard::new(|| {
            let _late_answer = self.state.lock().pending.remove(&id);
        });
        let limit = self.state.lock().timeout;
        let exchange = async {
            let places = match command {
                command::AUTHENTICATE => &self.logons,
                _ => &self.others,
            };
            // A directory has one of these at a time, and its disk must not hold up other upcalls.
            let needed = usize::from(command != command::RECORDS_COMMIT);
            let _turn = places.acquire(needed).await;
            {
                let mut state = self.state.lock();
                state.pending.try_create_and_insert(id, None, GFP_KERNEL)?;
            }
            while !self.state.lock().try_send(command, &question)? {
                sleep(RETRY_DELAY).await;
            }
            let answer = || self.state.lock().pending.get_mut(&id)?.take();
            self.answered.until(answer).await
        };
        timeout(limit, exchange)
            .await
            .unwrap_or(Err(NO_HELPER.into()))
    }

    pub(crate) async fn authenticate(
        &self,
        conversation: u64,
        peer: IpAddr,
        token: &[u8],
    ) -> Result<KBox<Answer>> {
        let mut question = Bytes::new();
        question.uint(upcall::HANDLE, conversation)?;
        question.address(upcall::PEER, peer)?;
        question.bytes(upcall::DATA, token)?;
        let answer = self.ask(command::AUTHENTICATE, question).await?;
        sleep(answer.delay).await;
        Ok(answer)
    }

    pub(crate) async fn tree_connect(
        &self,
        user: &Identity,
        peer: IpAddr,
        group: &[u8],
        share: &[u8],
    ) -> Result<KBox<Answer>> {
        let mut question = Self::about(user, peer, share)?;
        Self::put_group(&mut question, group)?;
        self.ask(command::TREE_CONNECT, question).await
    }

    /// Has the helper judge the tree connects of `session` by its new token.
    pub(crate) async fn token_changed(&self, session: u64) -> Result {
        let mut question = Bytes::new();
        question.uint(upcall::HANDLE, session)?;
        self.ask(command::TOKEN_CHANGED, question)
            .await?
            .success()
            .map(drop)
    }

    /// The snapshot of `share` at `seconds` since 1970, or without them the list of all.
    pub(crate) async fn snapshot(
        &self,
        user: &Identity,
        peer: IpAddr,
        share: &[u8],
        seconds: Option<u64>,
    ) -> Result<KBox<Answer>> {
        let mut question = Self::about(user, peer, share)?;
        seconds.map_or(Ok(()), |seconds| question.uint(upcall::TIME, seconds))?;
        self.ask(command::SNAPSHOT, question).await?.success()
    }

    pub(crate) async fn referral(
        &self,
        user: &Identity,
        peer: IpAddr,
        group: &[u8],
        request: [&[u8]; 2],
        max_len: u32,
    ) -> Result<KBox<Answer>> {
        let mut question = Bytes::new();
        question.nest(upcall::IDENTITY, |nest| identity::encode(user, nest))?;
        question.address(upcall::PEER, peer)?;
        question.attribute(upcall::DATA, |sink| {
            request.iter().try_for_each(|part| sink.put(part))
        })?;
        question.u32(upcall::MAX_DATA, max_len)?;
        Self::put_group(&mut question, group)?;
        self.ask(command::REFERRAL, question).await?.success()
    }

    /// The start of a question on whether `user` may use the share or pipe `name`.
    pub(crate) fn about(user: &Identity, peer: IpAddr, name: &[u8]) -> Result<Bytes> {
        let mut question = Bytes::new();
        question.nest(upcall::IDENTITY, |nest| identity::encode(user, nest))?;
        question.address(upcall::PEER, peer)?;
        question.text(upcall::NAME, name)?;
        Ok(question)
    }

    /// Says which cluster group a question concerns, unless that name is empty.
    pub(crate) fn put_group(question: &mut Bytes, group: &[u8]) -> Result {
        if !group.is_empty() {
            question.text(upcall::GROUP, group)?;
        }
        Ok(())
    }

    async fn map_sid(&self, sid: &Sid) -> Result<Mapping> {
        let mut question = Bytes::new();
        question.attribute(upcall::SID, |sink| sid.encode(sink))?;
        let answer = self.ask(command::MAP_SID, question).await?;
        match answer.status {
            Status::NONE_MAPPED | Status::INVALID_SID => Ok(Mapping::None),
            _ => Ok(answer.success()?.mapping),
        }
    }

    /// The SID of `id`, if the helper has one.
    async fn map_id(&self, id: Id) -> Result<Option<Sid>> {
        let (kind, number) = match id {
            Id::User(uid) => (id_kind_value::USER, uid),
            Id::Group(gid) => (id_kind_value::GROUP, gid),
        };
        let mut question = Bytes::new();
        question.u32(upcall::ID_KIND, kind)?;
        question.u32(upcall::UNIX_ID, number)?;
        let answer = self.ask(command::MAP_SID, question).await?;
        Ok(answer.success()?.sid)
    }

    async fn commit_records(&self, group: &[u8], directory: &[u8], changes: &[u8]) -> Result {
        let mut offset = 0usize;
        for part in changes.chunks(RECORDS_PART) {
            let mut question = Bytes::new();
            question.text(upcall::PATH, directory)?;
            Self::put_group(&mut question, group)?;
            question.uint(upcall::OFFSET, to_u64(offset))?;
            question.uint(upcall::TOTAL, to_u64(changes.len()))?;
            question.bytes(upcall::DATA, part)?;
            match self.ask(command::RECORDS_COMMIT, question).await {
                Err(error) if error.status() == NO_HELPER => return Err(Status::IO_TIMEOUT.into()),
                answer => answer?.success()?,
            };
            offset = offset.saturating_add(part.len());
        }
        Ok(())
    }
}

/// The way to the records of one cluster group or, with an empty name, of the node's own shares.
pub(crate) struct GroupRecords {
    upcalls: Arc<Upcalls>,
    group: KVec<u8>,
}

impl GroupRecords {
    pub(crate) fn new(upcalls: Arc<Upcalls>, name: &[u8]) -> kernel::error::Result<Self> {
        let mut group = KVec::new();
        group.extend_from_slice(name, GFP_KERNEL)?;
        Ok(Self { upcalls, group })
    }
}

impl RecordKeeper for GroupRecords {
    fn commit<'a>(
        &'a self,
        directory: &'a [u8],
        changes: &'a [u8],
    ) -> Result<BoxedFuture<'a, Result>> {
        Ok(boxed_dyn(|| {
            self.upcalls.commit_records(&self.group, directory, changes)
        })?)
    }
}

impl IdMap for Upcalls {
    fn id_of<'a>(&'a self, sid: &'a Sid) -> Result<BoxedFuture<'a, Result<Mapping>>> {
        Ok(boxed_dyn(|| self.map_sid(sid))?)
    }

    fn sid_of(&self, id: Id) -> Result<BoxedFuture<'_, Result<Option<Sid>>>> {
        Ok(boxed_dyn(|| self.map_id(id))?)
    }
}

impl State {
    /// Returns whether the helper's socket had room.
    fn try_send(&self, command: u8, question: &[u8]) -> Result<bool> {
        let (helper, _) = self.helper.as_ref().ok_or(NO_HELPER)?;
        match helper.send(command, question) {
            Ok(()) => Ok(true),
            Err(error) if error == EAGAIN => Ok(false),
            Err(_) => Err(NO_HELPER.into()),
        }
    }
}
