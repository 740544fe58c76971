// SPDX-License-Identifier: GPL-2.0

//! The task that delivers one break, and ends it if the client does not answer (MS-SMB2 3.3.4.6,
//! 3.3.4.7 and 3.3.6).

use super::Clients;
use crate::{
    connection::{Connection, Delivery},
    connections::FreshBreak,
    counters::Counter,
    error::Result,
    exchange::{lease_break, oplock_break},
    session::Session,
};
use kapi::task::timeout;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::{Delta, Instant, Monotonic},
};
use proto::{
    file::breaks::{LeaseBreak, OplockBreak},
    smb2::Guid,
    Status,
};
use store::{Break, BreakQueue, ProgressMark, Reachability, Recipient};

/// After this long, a break that the client's transport has not confirmed goes to all channels.
const UNDELIVERED_TIME: Delta = Delta::from_secs(1);
/// After this long, so does one that is not acknowledged, and its client counts as overdue.
const OVERDUE_TIME: Delta = Delta::from_secs(4);
const SHORTEST_PAUSE: Delta = Delta::from_millis(250);
const LONGEST_PAUSE: Delta = Delta::from_secs(8);

/// How long to wait at most, and the progress that ends the wait sooner.
type Pause = (Delta, ProgressMark);

/// The delivery of one break.
pub(super) struct BreakTask {
    clients: Clients,
    subject: Break,
    started: Instant<Monotonic>,
    /// The connections that it was sent on, in that order.
    tried: KVec<Delivery>,
    /// The session that it was last sent to.
    session: Option<Arc<Session>>,
    has_recalled_others: bool,
    /// Set while the client is away, and a persistent open waits for it.
    absence: Option<ProgressMark>,
}

impl BreakTask {
    pub(super) fn new(clients: Clients, subject: Break) -> Self {
        Self {
            clients,
            subject,
            started: Instant::now(),
            tried: KVec::new(),
            session: None,
            has_recalled_others: false,
            absence: None,
        }
    }

    pub(super) async fn run(mut self, fresh: FreshBreak) {
        let queue = self.subject.queue();
        // A file that its storage keeps locked must not use up the client's time.
        let mut next = self.step(&queue).await;
        drop(fresh);
        let is_in_time = loop {
            self.started = Instant::now();
            let answered = timeout(self.subject.time, self.wait_for_answer(&queue, next)).await;
            let Some(absence) = self.absence.take() else {
                break answered.is_some();
            };
            // The client's time starts over when it is back (MS-SMB2 3.3.5.9.12).
            self.tried.clear();
            if !self.wait_for_return(&queue, &absence).await {
                break false;
            }
            next = self.step(&queue).await;
        };
        if self.subject.notice.needs_acknowledgment() {
            if !is_in_time {
                self.clients.counters.count(Counter::BreakTimeouts);
                // While the file is stuck, only the break whose turn it is holds a worker.
                drop(queue.turn().await);
                self.subject.expire().await;
            } else if let Some(session) = &self.session {
                session.opens.is_overdue.store(false, Relaxed);
            }
        }
        let _turn = queue.turn().await;
        self.subject.conclude();
    }

    /// Returns false if a local program waits, and the client has been away for the time of a break.
    async fn wait_for_return(&self, queue: &BreakQueue, absence: &ProgressMark) -> bool {
        while timeout(self.subject.time, absence.progress())
            .await
            .is_none()
        {
            let _turn = queue.turn().await;
            if self.subject.is_awaited_locally() {
                return false;
            }
        }
        true
    }

    /// Ends when the break is answered, or there is nobody to answer it.
    async fn wait_for_answer(&mut self, queue: &BreakQueue, mut next: Option<Pause>) {
        while let Some((time, mark)) = next {
            timeout(time, mark.progress()).await;
            next = self.step(queue).await;
        }
    }

    /// Sends what is due. Unless the break is over, returns the pause before the next step.
    async fn step(&mut self, queue: &BreakQueue) -> Option<Pause> {
        let _turn = queue.turn().await;
        let (reachability, mark) = self.subject.reachability();
        let is_over = match reachability {
            Reachability::Unreachable => return None,
            Reachability::Absent => {
                self.absence = Some(mark);
                return None;
            }
            Reachability::Unannounced => Ok(false),
            Reachability::Reachable(recipient) => self.advance(&recipient),
        };
        let time = match is_over {
            Ok(true) => return None,
            Ok(false) => self.started.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            // Without memory for the break, the client would go on using its cache.
            Err(_) => SHORTEST_PAUSE,
        };
        Some((time, mark))
    }

    /// Sends the break wherever that is due by now, and returns whether it is over.
    fn advance(&mut self, to: &Recipient) -> Result<bool> {
        // A session that is ending is about to close or disconnect its opens, which is progress.
        let session = &self
            .clients
            .sessions
            .get(to.owner)
            .ok_or(Status::USER_SESSION_DELETED)?;
        self.session = Some(session.clone());
        let needs_answer = self.subject.notice.needs_acknowledgment();
        let Some(first) = self.tried.first().map(|it| it.connection.clone()) else {
            let first = self.first_connection(session)?;
            self.send(session, to, &first)?;
            let has_one_way = session.connections()?.iter().all(|it| it.id == first.id);
            return Ok(has_one_way && !needs_answer);
        };
        let is_lost = first.closed.is_set();
        // An RDMA transport does not say when a short message has arrived.
        let is_in_transit = self.subject.is_queued()
            || first.link.is_rdma()
            || first.link.delivered() < first.link.sent();
        if !self.subject.is_pending(is_lost || is_in_transit) {
            return Ok(true);
        }
        self.tried.iter_mut().for_each(Delivery::check);
        let elapsed = self.started.elapsed();
        let is_overdue = elapsed >= OVERDUE_TIME;
        if is_overdue && !self.has_recalled_others && self.subject.is_awaited_locally() {
            self.has_recalled_others = true;
            let left = self
                .subject
                .time
                .as_nanos()
                .saturating_sub(elapsed.as_nanos());
            self.recall_all_writes(session, Delta::from_nanos(left));
        }
        if is_lost || is_overdue || is_in_transit && elapsed >= UNDELIVERED_TIME {
            self.send_on_other_channels(session, to)?;
            return Ok(!needs_answer);
        }
        Ok(false)
    }

    /// Asks for all cached writes of the client of `session`, which has `time` left for this break.
    /// They end together, so that a backup waits once and not for each file.
    fn recall_all_writes(&self, session: &Session, time: Delta) {
        if session.opens.is_overdue.xchg(true, Relaxed) {
            return;
        }
        // SMB 2.0.2 clients have no GUID.
        if session.client_guid == Guid::default() {
            return session.opens.recall_writes(time);
        }
        let mut next = 0;
        while let Some((other, _)) = self.clients.sessions.first_logged_on_from(next) {
            next = other.id.saturating_add(1);
            if other.client_guid == session.client_guid
                && other.group_name() == session.group_name()
            {
                other.opens.recall_writes(time);
            }
        }
    }

    /// A lease belongs to the client, and an oplock to the session. The oldest connection is first.
    fn first_connection(&self, session: &Session) -> Result<Arc<Connection>> {
        let Some((client, _)) = self.subject.client_and_key() else {
            let channels = session.connections()?;
            let first = channels.iter().find(|it| !it.closed.is_set()).cloned();
            return Ok(first.ok_or(Status::CONNECTION_DISCONNECTED)?);
        };
        let first = self
            .clients
            .connections
            .first_of_client(client, session.group_name());
        Ok(first.ok_or(Status::CONNECTION_DISCONNECTED)?)
    }

    fn send_on_other_channels(&mut self, session: &Session, to: &Recipient) -> Result {
        for channel in &session.connections()? {
            if self.tried.iter().any(|it| it.connection.id == channel.id) {
                continue;
            }
            if !self.subject.may_repeat() {
                return Err(Status::INSUFFICIENT_RESOURCES.into());
            }
            self.send(session, to, channel)?;
        }
        Ok(())
    }

    /// Sends in a task of its own, since a connection whose path is dead may take nothing more.
    fn send(&mut self, session: &Session, to: &Recipient, connection: &Arc<Connection>) -> Result {
        let notice = &self.subject.notice;
        let message = match self.subject.client_and_key() {
            Some((_, key)) => lease_break(&LeaseBreak::new(key, notice)),
            None => oplock_break(
                session,
                to.is_encrypted,
                &OplockBreak::new(to.file_id, notice.to),
            ),
        }?;
        self.tried.reserve(1, GFP_KERNEL)?;
        let delivery = Delivery::new(connection.clone());
        let (link, time) = (connection.clone(), self.subject.time);
        self.subject.send(|sending| {
            Ok(self.clients.spawner.spawn(async move {
                // A failure closes the connection, which is how the break's task learns of it.
                timeout(time, link.send(message)).await;
                drop(sending);
            })?)
        })?;
        Ok(self.tried.push(delivery, GFP_KERNEL)?)
    }
}
