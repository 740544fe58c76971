// SPDX-License-Identifier: GPL-2.0

//! The task that delivers one break, and ends it if the client does not answer (MS-SMB2 3.3.4.6,
//! 3.3.4.7 and 3.3.6).

use super::{recall, Holder, RETRY_DELAY};
use crate::{
    connection::Connection,
    counters::Counter,
    error::Result,
    exchange::{lease_break, oplock_break},
    file::{
        close,
        node::{Attachment, Locked},
        setback::Ticket,
        Node, Open, Release,
    },
    session::Session,
    Server,
};
use kapi::task::timeout;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed},
        Arc,
    },
    time::{Delta, Instant, Monotonic},
};
use proto::{
    file::{
        breaks::{LeaseBreak, OplockBreak},
        caching::{Caching, Notice},
    },
    Status,
};

/// After this long, a break that the client's transport has not confirmed goes to all channels.
const UNDELIVERED_TIME: Delta = Delta::from_secs(1);
/// After this long, so does one that is not acknowledged, and its client counts as overdue.
const OVERDUE_TIME: Delta = Delta::from_secs(4);
const LONGEST_PAUSE: Delta = Delta::from_secs(8);

/// Where the holder's client is.
struct Recipient {
    attachment: Attachment,
    is_encrypted: bool,
}

enum Stage {
    /// All of the holder's opens are closed or disconnected.
    Unreachable,
    Unannounced,
    Reachable(Recipient),
}

/// Counts a task against the server's quota of breaks.
struct Permit(Arc<Server>);

impl Permit {
    fn new(server: &Arc<Server>) -> Self {
        server.files.quotas.breaks.overdraw();
        Self(server.clone())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.files.quotas.breaks.give_back(1);
    }
}

/// Counts a break in its node's `unsent_breaks` until a transport has taken it.
struct Unsent(Arc<Node>);

impl Unsent {
    fn new(node: &Arc<Node>) -> Self {
        node.unsent_breaks.fetch_add(1, Relaxed);
        Self(node.clone())
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.unsent_breaks.fetch_sub(1, Relaxed);
    }
}

struct BreakTask {
    permit: Permit,
    node: Arc<Node>,
    holder: Holder,
    notice: Notice,
    started: Instant<Monotonic>,
    /// How long the client has to acknowledge.
    time: Delta,
    unsent: Option<Unsent>,
    /// The connections that it was sent on, in that order.
    tried: KVec<Arc<Connection>>,
    /// The session that it was last sent to.
    session: Option<Arc<Session>>,
    has_recalled_others: bool,
}

/// Starts the delivery of `notice`, which the client has `time` to acknowledge.
pub(super) fn dispatch(node: &Locked<'_>, holder: &Holder, notice: Notice, time: Delta) -> Result {
    let open = node
        .opens()
        .find(|open| open.holder == holder.id)
        .ok_or(Status::INTERNAL_ERROR)?;
    let server = &open.server;
    let task = BreakTask {
        permit: Permit::new(server),
        node: node.node.clone(),
        holder: *holder,
        notice,
        started: Instant::now(),
        time,
        unsent: Some(Unsent::new(node.node)),
        tried: KVec::new(),
        session: None,
        has_recalled_others: false,
    };
    server.counters.count(Counter::Breaks);
    Ok(server.requests.spawn(task.run())?)
}

impl BreakTask {
    async fn run(mut self) {
        let is_in_time = timeout(self.time, self.deliver_and_wait()).await.is_some();
        if !is_in_time && self.notice.needs_acknowledgment() {
            self.server().counters.count(Counter::BreakTimeouts);
            // Whoever waits for the break may change the pages of replies that are still queued.
            let _ = self
                .node
                .drain_holder(self.holder.id, Release::Forced)
                .await;
        }
        let has_answered = is_in_time && self.notice.needs_acknowledgment();
        if let Some(session) = self.session.as_ref().filter(|_| has_answered) {
            session.is_overdue.store(false, Relaxed);
        }
        self.conclude();
    }

    fn server(&self) -> &Arc<Server> {
        &self.permit.0
    }

    fn lock(&self) -> Locked<'_> {
        self.server().files.lock(&self.node)
    }

    /// The holder, unless another break or a promotion has outdated this one.
    fn current<'a>(&self, node: &'a Locked<'_>) -> Option<&'a Holder> {
        node.holder(self.holder.id).filter(|holder| {
            holder.serial == self.holder.serial && holder.grant.state() == self.holder.grant.state()
        })
    }

    fn is_unanswered(&self, node: &Locked<'_>) -> bool {
        self.current(node)
            .is_some_and(|holder| holder.grant.is_breaking())
    }

    /// The state of the break, and a ticket to wait for the next.
    fn stage(&self) -> (Stage, Ticket) {
        let node = self.lock();
        // An announcement takes no lock, so the ticket must be the older.
        let ticket = node.ticket();
        let mut own = node
            .handles
            .iter()
            .filter(|handle| handle.open.holder == self.holder.id);
        let stage = match own.find_map(|handle| Some((handle.attachment.as_ref()?, &handle.open))) {
            None => Stage::Unreachable,
            Some((_, open)) if !open.is_announced.load(Acquire) => Stage::Unannounced,
            Some((attachment, open)) => Stage::Reachable(Recipient {
                attachment: attachment.clone(),
                is_encrypted: open.tree.encrypted,
            }),
        };
        (stage, ticket)
    }

    /// Ends when the break is answered, or there is nobody to answer it.
    async fn deliver_and_wait(&mut self) {
        loop {
            let (stage, ticket) = self.stage();
            let is_over = match stage {
                Stage::Unreachable => return,
                Stage::Unannounced => Ok(false),
                Stage::Reachable(recipient) => self.advance(&recipient),
            };
            let pause = match is_over {
                Ok(true) => return,
                Ok(false) => self.started.elapsed().clamp(RETRY_DELAY, LONGEST_PAUSE),
                // Without memory for the break, the client would go on using its cache.
                Err(_) => RETRY_DELAY,
            };
            timeout(pause, ticket.progress()).await;
        }
    }

    /// Sends the break wherever that is due by now, and returns whether it is over.
    fn advance(&mut self, to: &Recipient) -> Result<bool> {
        let session = &to.attachment.session;
        self.session = Some(session.clone());
        let Some(first) = self.tried.first().cloned() else {
            let first = self.first_connection(session)?;
            self.send(to, &first)?;
            let has_one_way = session.connections()?.iter().all(|it| it.id == first.id);
            return Ok(has_one_way && !self.notice.needs_acknowledgment());
        };
        let is_lost = first.closed.is_set();
        // An RDMA transport does not say when a short message has arrived.
        let is_in_transit = self.node.unsent_breaks.load(Relaxed) != 0
            || first.transport.is_rdma()
            || first.transport.delivered() < first.transport.sent();
        let (is_pending, is_awaited_locally) = {
            let node = self.lock();
            let is_pending = if self.notice.needs_acknowledgment() {
                self.is_unanswered(&node)
            } else {
                self.current(&node).is_some() && (is_lost || is_in_transit)
            };
            (is_pending, node.local.is_awaited())
        };
        if !is_pending {
            return Ok(true);
        }
        let elapsed = self.started.elapsed();
        let is_overdue = elapsed >= OVERDUE_TIME;
        if is_overdue && is_awaited_locally && !self.has_recalled_others {
            self.has_recalled_others = true;
            let left = self.time.as_nanos().saturating_sub(elapsed.as_nanos());
            recall::from_overdue_client(self.server(), session, Delta::from_nanos(left));
        }
        if is_lost || is_overdue || is_in_transit && elapsed >= UNDELIVERED_TIME {
            self.send_on_other_channels(to)?;
            return Ok(!self.notice.needs_acknowledgment());
        }
        Ok(false)
    }

    /// A lease belongs to the client, and an oplock to the session. The oldest connection is first.
    fn first_connection(&self, session: &Session) -> Result<Arc<Connection>> {
        let Some(key) = self.holder.key else {
            let channels = session.connections()?;
            let first = channels.iter().find(|it| !it.closed.is_set()).cloned();
            return Ok(first.ok_or(Status::CONNECTION_DISCONNECTED)?);
        };
        let first = self.server().connections.find(0, |connection| {
            !connection.closed.is_set()
                && connection.terms().is_ok_and(|it| it.client_guid == key.client)
                // One that the client has replaced lingers, and takes data that never arrives.
                && connection.has_session()
        });
        Ok(first.ok_or(Status::CONNECTION_DISCONNECTED)?)
    }

    fn send_on_other_channels(&mut self, to: &Recipient) -> Result {
        for channel in &to.attachment.session.connections()? {
            if self.tried.iter().any(|it| it.id == channel.id) {
                continue;
            }
            if self.server().files.quotas.breaks.is_spent() {
                return Err(Status::INSUFFICIENT_RESOURCES.into());
            }
            self.send(to, channel)?;
        }
        Ok(())
    }

    /// Sends in a task of its own, since a connection whose path is dead may take nothing more.
    fn send(&mut self, to: &Recipient, connection: &Arc<Connection>) -> Result {
        let Attachment { session, file_id } = &to.attachment;
        let message = match self.holder.key {
            Some(key) => lease_break(&LeaseBreak::new(key.key, &self.notice)),
            None => {
                let body = OplockBreak::new(*file_id, self.notice.to);
                oplock_break(session, to.is_encrypted, &body)
            }
        }?;
        self.tried.reserve(1, GFP_KERNEL)?;
        let counted = (Permit::new(self.server()), Unsent::new(&self.node));
        let (link, time) = (connection.clone(), self.time);
        self.server().requests.spawn(async move {
            // A failure closes the connection, which is how the break's task learns of it.
            timeout(time, link.send(message)).await;
            drop(counted);
        })?;
        self.unsent = None;
        Ok(self.tried.push(connection.clone(), GFP_KERNEL)?)
    }

    /// Durable opens that wait for a reconnect go with the handle caching that they rest on. They
    /// go first, so that whoever waits for the break does not find them.
    fn conclude(&self) {
        while let Some(open) = self.stranded_open() {
            let _ = close::close_if(&open, |handle| handle.attachment.is_none());
        }
        let mut node = self.lock();
        if self.is_unanswered(&node) {
            node.holder_mut(self.holder.id)
                .into_iter()
                .for_each(|holder| holder.grant.forfeit());
            node.announce_progress();
        }
    }

    fn stranded_open(&self) -> Option<Arc<Open>> {
        let node = self.lock();
        let state = node.holder(self.holder.id)?.grant.state();
        let is_lost = self.is_unanswered(&node) || !state.contains(Caching::HANDLE);
        let mut own = node
            .handles
            .iter()
            .filter(|handle| is_lost && handle.open.holder == self.holder.id);
        let stranded = own.find(|handle| handle.attachment.is_none() && !handle.is_resilient());
        stranded.map(|handle| handle.open.clone())
    }
}
