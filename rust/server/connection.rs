// SPDX-License-Identifier: GPL-2.0

//! A transport connection (MS-SMB2 3.3.1.7): what it negotiated, its credits and its limits.

mod budget;
mod negotiated;
mod pending;
mod ration;
mod receive;
mod silence;

pub(crate) use budget::{Budgets, Charge};
pub(crate) use negotiated::{Negotiated, Sizes};
pub(crate) use silence::Delivery;

use crate::{
    config::{Config, Group},
    counters::{Counter, Counters},
    error::Result,
};
use core::{future::Future, net::SocketAddr};
use kapi::task::{race, Either, Latch, Semaphore};
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SetOnce, SpinLock,
    },
    time::{Delta, Instant, Monotonic},
    types::ScopeGuard,
};
use proto::{
    smb2::{credits::Window, keys::PreauthHash, transform, Guid},
    Status,
};
use transport::{Link, Outgoing, Peer};

const MAX_CREDITS_BEFORE_LOGON: u16 = 8;
/// The sessions, the messages in flight and the waiting requests of an unauthenticated connection,
/// each.
pub(crate) const MAX_UNAUTHENTICATED: usize = 8;

/// One client's link to the server. It stays in memory until its last request has ended.
#[pin_data]
pub(crate) struct Connection {
    pub(crate) id: u64,
    pub(crate) config: Arc<Config>,
    /// That of its local address.
    pub(crate) group: Option<Arc<Group>>,
    pub(crate) budgets: Arc<Budgets>,
    _counted: budget::Counted,
    pub(crate) link: Link,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) counters: Counters,
    accepted: Instant<Monotonic>,
    /// Seconds after `accepted`, as the reaper last saw a request arrive.
    last_active: Atomic<i64>,
    active: Atomic<bool>,
    /// Seconds after `accepted` at which a long message began to arrive, until it is whole.
    arriving_since: Atomic<i64>,
    negotiated: SetOnce<Negotiated>,
    /// Whether anyone has logged on or bound here.
    logged_on: Atomic<bool>,
    /// Whether one of them was not anonymous (MS-SMB2's ConstrainedConnection, negated).
    has_user: Atomic<bool>,
    /// Whether it has such a user, or a share took it as a guest. Anybody can log on anonymously,
    /// so that alone lifts no limit.
    authenticated: Atomic<bool>,
    /// How far its link had delivered when a break was last held up on it.
    silent_at: Atomic<u64>,
    pub(crate) ration: ration::Ration,
    #[pin]
    pub(crate) closed: Latch,
    #[pin]
    pub(crate) pending: pending::Pending,
    /// What its requests may hold.
    #[pin]
    memory: Semaphore,
    /// What they may hold when the server's budget is spent.
    #[pin]
    reserve: Semaphore,
    /// What they may hold besides while their storage holds them up.
    #[pin]
    stalled: Semaphore,
    #[pin]
    overflow: budget::Overflow,
    #[pin]
    window: SpinLock<Window>,
    #[pin]
    preauth: Mutex<PreauthHash>,
}

impl Connection {
    pub(crate) fn new(
        id: u64,
        link: Link,
        config: Arc<Config>,
        shared: &Arc<Budgets>,
    ) -> Result<Arc<Self>> {
        let (local, peer) = link.addresses();
        let group = config.group_at(local.ip()).cloned();
        let connection = pin_init!(Self {
            id,
            config,
            group,
            budgets: shared.clone(),
            _counted: budget::Counted::new(shared),
            link,
            local,
            peer,
            counters: Counters::new(),
            accepted: Instant::now(),
            last_active: Atomic::new(0),
            active: Atomic::new(false),
            arriving_since: Atomic::new(receive::NOT_ARRIVING),
            negotiated: SetOnce::new(),
            logged_on: Atomic::new(false),
            has_user: Atomic::new(false),
            authenticated: Atomic::new(false),
            silent_at: Atomic::new(silence::NEVER_SILENT),
            ration: ration::Ration::new(),
            closed <- Latch::new(),
            pending <- pending::Pending::new(),
            memory <- Semaphore::new(budget::per_connection()),
            reserve <- Semaphore::new(budget::RESERVE),
            stalled <- Semaphore::new(budget::stalled_per_connection()),
            overflow <- budget::Overflow::new(),
            window <- new_spinlock!(Window::default()),
            preauth <- new_mutex!([0; 64]),
        });
        Ok(Arc::pin_init(connection, GFP_KERNEL)?)
    }

    /// It is empty on the node's own addresses.
    pub(crate) fn group_name(&self) -> &[u8] {
        Group::name_of(self.group.as_ref())
    }

    /// A group has the same on every node, and another than any node or other group.
    pub(crate) fn server_guid(&self) -> Guid {
        let group = self.group.as_ref();
        group.map_or(self.config.server_guid, |it| it.server_guid)
    }

    /// In seconds.
    pub(crate) fn age(&self) -> i64 {
        self.accepted.elapsed().as_millis() / 1000
    }

    /// Whether it has sent nothing for the dead time, as far as regular calls of this can tell.
    pub(crate) fn is_past_dead_time(&self) -> bool {
        let age = self.age();
        if self.active.xchg(false, Relaxed) {
            self.last_active.store(age, Relaxed);
        }
        let idle = Delta::from_secs(age.saturating_sub(self.last_active.load(Relaxed)));
        self.config.dead_time.is_some_and(|limit| idle >= limit)
    }

    /// For how many seconds it has sent nothing, as far as those calls can tell.
    pub(crate) fn idle_time(&self) -> i64 {
        if self.active.load(Relaxed) {
            return 0;
        }
        self.age().saturating_sub(self.last_active.load(Relaxed))
    }

    /// The most data that one reply can carry.
    pub(crate) fn max_output(&self) -> usize {
        const LONGEST_HEADERS: usize = transform::LEN + 128;
        self.link.max_send().saturating_sub(LONGEST_HEADERS)
    }

    /// Disconnects the client, and ends all that waits for it.
    pub(crate) fn close(&self) {
        if self.closed.set() {
            self.link.shut_down();
            self.pending.wake_all();
        }
    }

    /// Disconnects a client that broke the protocol.
    pub(crate) fn violation(&self, what: &str) {
        self.counters.count(Counter::ProtocolErrors);
        if !self.closed.is_set() && kapi::system::may_log() {
            pr_info!("dropping {}: it sent {what}\n", Peer(self.peer));
        }
        self.close();
    }

    /// Disconnects a client whose message is beyond a limit, and so cannot be answered.
    pub(crate) fn excess(&self, what: &str) {
        self.counters.count(Counter::LimitRefusals);
        self.violation(what);
    }

    /// A budget may be held by others, for whom a closed connection must not wait.
    pub(crate) async fn unless_closed<F: Future>(
        &self,
        future: F,
    ) -> kernel::error::Result<F::Output> {
        match race(self.closed.wait(), future).await {
            Either::First(()) => Err(kapi::errno::ECONNRESET),
            Either::Second(output) => Ok(output),
        }
    }

    /// Sends a message, or ends the connection.
    pub(crate) async fn send(&self, message: Outgoing) -> Result {
        // Also a sender that gives up may leave half of a message behind.
        let unsent = ScopeGuard::new(|| self.close());
        self.link.send(message).await?;
        unsent.dismiss();
        Ok(())
    }

    /// Fails before the NEGOTIATE, which the gate rules out for all other commands.
    pub(crate) fn negotiated(&self) -> Result<&Negotiated> {
        self.negotiated
            .as_ref()
            .ok_or(Status::INVALID_PARAMETER.into())
    }

    /// Returns `false` if they were set before.
    pub(crate) fn set_negotiated(&self, negotiated: Negotiated) -> bool {
        self.negotiated.populate(negotiated)
    }

    /// The number of message ids that a request with this credit charge takes.
    pub(crate) fn effective_charge(&self, charge: u16) -> u16 {
        match self.negotiated.as_ref() {
            Some(negotiated) if negotiated.is_multi_credit() => charge.max(1),
            _ => 1,
        }
    }

    #[must_use]
    pub(crate) fn consume_credits(&self, first_id: u64, charge: u16) -> bool {
        let count = self.effective_charge(charge);
        self.window.lock().consume(first_id, count)
    }

    pub(crate) fn grant_credits(&self, requested: u16) -> u16 {
        let limit = if self.is_logged_on() {
            self.credit_limit()
        } else {
            MAX_CREDITS_BEFORE_LOGON
        };
        self.window.lock().grant(requested, limit)
    }

    pub(crate) fn preauth(&self) -> PreauthHash {
        *self.preauth.lock()
    }

    /// Folds the NEGOTIATE request or reply into the pre-authentication hash.
    pub(crate) fn extend_preauth(&self, message: &[u8]) {
        let preauth = &mut *self.preauth.lock();
        *preauth = kapi::crypto::sha512(&[preauth, message]);
    }

    pub(crate) fn is_logged_on(&self) -> bool {
        self.logged_on.load(Relaxed)
    }

    pub(crate) fn has_user(&self) -> bool {
        self.has_user.load(Relaxed)
    }

    pub(crate) fn note_logon(&self, anonymous: bool) {
        self.logged_on.store(true, Relaxed);
        if !anonymous {
            self.has_user.store(true, Relaxed);
            self.set_authenticated();
        }
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.authenticated.load(Relaxed)
    }

    pub(crate) fn set_authenticated(&self) {
        self.authenticated.store(true, Relaxed);
    }

    pub(crate) fn over_limit(&self, status: Status) -> crate::error::Error {
        self.counters.over_limit(status)
    }
}
