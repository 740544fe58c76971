// SPDX-License-Identifier: GPL-2.0

//! A transport connection (MS-SMB2 3.3.1.7), from its first message to its teardown.
//!
//! `state` is a leaf lock, except that a session's `state` may be taken before it.

mod budget;
mod intake;
mod pending;
mod ration;
mod registry;
mod terms;

pub(crate) use budget::{Budgets, Charge};
pub(crate) use registry::{reap, Connections};
pub(crate) use terms::{Sizes, Terms};

use crate::{
    config::Config,
    counters::{Counter, Counters},
    error::Result,
    session::Channel,
    transport::{Outgoing, Transport},
    Server,
};
use core::net::SocketAddr;
use kapi::task::{Latch, Semaphore};
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SetOnce, SpinLock,
    },
    time::{Instant, Monotonic},
    types::ScopeGuard,
};
use proto::{
    smb2::{credits::Window, keys::PreauthHash, transform},
    Status,
};

/// The limit of MS-SMB2 3.3.5.2 on a request that is not multi-credit.
const MAX_SMALL_MESSAGE: usize = 68 * 1024;
const MAX_CREDITS_BEFORE_LOGON: u16 = 8;
const MAX_CHANNELS: usize = 4096;
const MAX_UNFINISHED_LOGONS: usize = 64;
/// The sessions, the messages in flight and the waiting requests of a connection that is not
/// invited, each.
const MAX_FOR_STRANGERS: usize = 8;

struct State {
    /// By session id, including those whose logon or binding is under way.
    channels: RBTree<u64, Arc<Channel>>,
    channel_count: usize,
    preauth: PreauthHash,
}

#[pin_data]
pub(crate) struct Connection {
    pub(crate) id: u64,
    _enrolment: registry::Enrolment,
    pub(crate) server: Arc<Server>,
    pub(crate) config: Arc<Config>,
    pub(crate) transport: Transport,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) counters: Counters,
    accepted: Instant<Monotonic>,
    /// Seconds after `accepted`, as the reaper last saw a request arrive.
    last_active: Atomic<i64>,
    active: Atomic<bool>,
    /// Seconds after `accepted` at which a long message began to arrive, until it is whole.
    arriving_since: Atomic<i64>,
    terms: SetOnce<Terms>,
    /// Whether anyone has logged on or bound here.
    logged_on: Atomic<bool>,
    /// Whether one of them was not anonymous (MS-SMB2's ConstrainedConnection, negated).
    has_user: Atomic<bool>,
    /// Whether it has such a user, or a share took it as a guest. Anybody can log on anonymously,
    /// so that alone lifts no limit.
    invited: Atomic<bool>,
    ration: ration::Ration,
    #[pin]
    pub(crate) closed: Latch,
    #[pin]
    pub(crate) pending: pending::Pending,
    #[pin]
    memory: Semaphore,
    /// What its requests may hold when the server's budget is spent.
    #[pin]
    reserve: Semaphore,
    #[pin]
    window: SpinLock<Window>,
    #[pin]
    state: Mutex<State>,
}

/// Serves a client that has just connected, or drops it if there are too many.
/// Returns whether it is served, and not refused for a limit or for lack of memory.
pub(crate) fn serve(server: &Arc<Server>, transport: Transport) -> bool {
    let Ok(connection) = Connection::new(server, transport) else {
        return false;
    };
    if server.connections.admit(&connection).is_err() {
        server.counters.count(Counter::LimitRefusals);
        connection.close();
        return false;
    }
    connection.counters.count(Counter::Connections);
    if server.transports.spawn(connection.clone().run()).is_err() {
        connection.tear_down();
        return false;
    }
    true
}

impl Connection {
    fn new(server: &Arc<Server>, transport: Transport) -> kernel::error::Result<Arc<Self>> {
        let (local, peer) = transport.addresses();
        let connection = pin_init!(Self {
            id: server.connections.new_id(),
            _enrolment: registry::Enrolment::new(server),
            config: server.config(),
            server: server.clone(),
            transport,
            local,
            peer,
            counters: Counters::new(),
            accepted: Instant::now(),
            last_active: Atomic::new(0),
            active: Atomic::new(false),
            arriving_since: Atomic::new(intake::NOT_ARRIVING),
            terms: SetOnce::new(),
            logged_on: Atomic::new(false),
            has_user: Atomic::new(false),
            invited: Atomic::new(false),
            ration: ration::Ration::new(),
            closed <- Latch::new(),
            pending <- pending::Pending::new(),
            memory <- Semaphore::new(budget::per_connection()),
            reserve <- Semaphore::new(budget::RESERVE),
            window <- new_spinlock!(Window::default()),
            state <- new_mutex!(State {
                channels: RBTree::new(),
                channel_count: 0,
                preauth: [0; 64],
            }),
        });
        Arc::pin_init(connection, GFP_KERNEL)
    }

    /// In seconds.
    fn age(&self) -> i64 {
        self.accepted.elapsed().as_millis() / 1000
    }

    /// The longest that a compressed message may become. Strangers send none.
    pub(crate) fn max_expanded(&self) -> usize {
        let terms = self
            .terms
            .as_ref()
            .filter(|it| it.compression.is_any() && self.is_invited());
        terms.map_or(0, |terms| MAX_SMALL_MESSAGE.saturating_add(terms.max_write))
    }

    /// The most data that one reply can carry.
    pub(crate) fn max_output(&self) -> usize {
        const LONGEST_HEADERS: usize = transform::LEN + 128;
        self.transport.max_send().saturating_sub(LONGEST_HEADERS)
    }

    /// Disconnects the client, and ends all that waits for it.
    pub(crate) fn close(&self) {
        if self.closed.set() {
            self.transport.shut_down();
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

    /// MS-SMB2 3.3.7.1. Requests that still run find their session and their files gone.
    fn tear_down(&self) {
        self.close();
        let channels = core::mem::take(&mut self.state.lock().channels);
        for channel in channels.values() {
            channel.session.lose_connection(self);
        }
        self.server.connections.remove(self);
    }

    /// Sends a message, or ends the connection.
    pub(crate) async fn send(&self, message: Outgoing) -> Result {
        // Also a sender that gives up may leave half of a message behind.
        let unsent = ScopeGuard::new(|| self.close());
        self.transport.send(message).await?;
        unsent.dismiss();
        Ok(())
    }

    /// Fails before the NEGOTIATE, which the gate rules out for all other commands.
    pub(crate) fn terms(&self) -> Result<&Terms> {
        self.terms.as_ref().ok_or(Status::INVALID_PARAMETER.into())
    }

    /// Returns `false` if they were set before.
    pub(crate) fn set_terms(&self, terms: Terms) -> bool {
        self.terms.populate(terms)
    }

    /// The number of message ids that a request with this credit charge takes.
    pub(crate) fn effective_charge(&self, charge: u16) -> u16 {
        match self.terms.as_ref() {
            Some(terms) if terms.is_multi_credit() => charge.max(1),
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
        self.state.lock().preauth
    }

    /// Folds the NEGOTIATE request or reply into the pre-authentication hash.
    pub(crate) fn extend_preauth(&self, message: &[u8]) {
        let preauth = &mut self.state.lock().preauth;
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
            self.invite();
        }
    }

    pub(crate) fn is_invited(&self) -> bool {
        self.invited.load(Relaxed)
    }

    pub(crate) fn invite(&self) {
        self.invited.store(true, Relaxed);
    }

    /// Refuses one more anonymous session to a stranger who has enough.
    pub(crate) fn check_anonymous_room(&self) -> Result {
        if !self.is_invited() && self.state.lock().channel_count > MAX_FOR_STRANGERS {
            return Err(self.over_limit(Status::REQUEST_NOT_ACCEPTED));
        }
        Ok(())
    }

    pub(crate) fn channel(&self, session_id: u64) -> Option<Arc<Channel>> {
        self.state.lock().channels.get(&session_id).cloned()
    }

    /// Adds a channel whose logon or binding starts.
    pub(crate) fn add_channel(&self, channel: &Arc<Channel>) -> Result {
        let (mut state, id) = (self.state.lock(), channel.session.id);
        // `tear_down` sets the latch before it takes the lock, so it misses no channel.
        if self.closed.is_set() || state.channels.get(&id).is_some() {
            return Err(Status::REQUEST_NOT_ACCEPTED.into());
        }
        let unfinished = state.channels.values().filter(|it| !it.is_established());
        if state.channel_count >= MAX_CHANNELS || unfinished.count() >= MAX_UNFINISHED_LOGONS {
            return Err(self.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        state
            .channels
            .try_create_and_insert(id, channel.clone(), GFP_KERNEL)?;
        state.channel_count = state.channel_count.saturating_add(1);
        Ok(())
    }

    pub(crate) fn remove_channel(&self, session_id: u64) -> Option<Arc<Channel>> {
        let mut state = self.state.lock();
        let channel = state.channels.remove(&session_id)?;
        state.channel_count = state.channel_count.saturating_sub(1);
        Some(channel)
    }

    pub(crate) fn has_session(&self) -> bool {
        let state = self.state.lock();
        let mut channels = state.channels.values();
        channels.any(|it| it.is_established())
    }

    fn has_open_files(&self) -> bool {
        let channels =
            crate::bytes::try_collect(self.state.lock().channels.values().cloned().map(Ok));
        channels.map_or(true, |all| {
            all.iter().any(|it| !it.session.opens.is_empty())
        })
    }

    pub(crate) fn over_limit(&self, status: Status) -> crate::error::Error {
        self.counters.over_limit(status)
    }
}

/// Prints an address in a log line.
pub(crate) struct Peer(pub(crate) SocketAddr);

impl kernel::fmt::Display for Peer {
    fn fmt(&self, formatter: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        core::fmt::Display::fmt(&self.0, formatter)
    }
}
