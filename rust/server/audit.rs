// SPDX-License-Identifier: GPL-2.0

//! The audit log: it adds to each event who caused it and from where, and queues it for the helper.

mod queue;

pub(crate) use queue::Queue;

use crate::{
    bytes::Bytes,
    config::AuditSettings,
    counters::{Counter, Counters},
    error::Result,
    identity::Identity,
    share::Usage,
    upcall::Upcalls,
};
use core::net::IpAddr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{
    netlink::PutAttribute,
    uapi::{audit_record, command, identity},
    Status,
};
use queue::Rank;
use store::audit::{Auditor, Event, Operations, Recorder};

/// The operations that leave no trace in the share.
const ACCESSES: Operations = Operations::LOGON
    .with(Operations::CONNECT)
    .with(Operations::DISCONNECT)
    .with(Operations::OPEN)
    .with(Operations::CLOSE)
    .with(Operations::LIST)
    .with(Operations::READ);

/// Who caused an event.
#[derive(Clone, Copy)]
pub(crate) struct Actor<'a> {
    pub(crate) session: u64,
    pub(crate) peer: IpAddr,
    /// Who has logged on, even if the share acts as another.
    pub(crate) user: Option<&'a Identity>,
    /// The name under which a logon has failed.
    pub(crate) claimed_name: &'a [u8],
}

/// A running server's way to the queue.
#[derive(Clone)]
pub(crate) struct AuditLog {
    pub(crate) queue: Arc<Queue>,
    pub(crate) upcalls: Arc<Upcalls>,
    /// The server's.
    pub(crate) counters: Arc<Counters>,
}

fn put_user(user: &Identity, sink: &mut Bytes) -> proto::Result {
    sink.text(identity::NAME, &user.name)?;
    sink.text(identity::DOMAIN, &user.domain)?;
    sink.text(identity::ACCOUNT, &user.account)?;
    sink.text(identity::WORKSTATION, &user.workstation)?;
    sink.u32(identity::UID, user.uid)?;
    let mut own = user.sids.iter().take(1);
    own.try_for_each(|sid| sink.attribute(identity::SID, |sink| sid.encode(sink)))
}

fn encode(settings: &AuditSettings, actor: Actor<'_>, event: &Event<'_>) -> Result<Bytes> {
    use audit_record::*;

    let mut record = queue::begin_record(settings)?;
    record.u32(OPERATION, event.operation.0)?;
    record.u32(STATUS, event.status.0)?;
    record.uint(SESSION, actor.session)?;
    record.address(PEER, actor.peer)?;
    if let Some(user) = actor.user {
        record.nest(IDENTITY, |nest| put_user(user, nest))?;
    }
    event.open.map_or(Ok(()), |id| record.uint(OPEN, id))?;
    if let Some(creation) = event
        .creation
        .filter(|_| event.operation == Operations::OPEN)
    {
        record.u32(ACCESS, creation.access.0)?;
        record.flag(DIRECTORY, creation.is_directory)?;
        record.u32(DISPOSITION, creation.disposition as u32)?;
        creation
            .action
            .map_or(Ok(()), |it| record.u32(ACTION, it as u32))?;
    }
    for (kind, name) in [
        (CLAIMED_NAME, actor.claimed_name),
        (PATH, event.path),
        (OTHER_PATH, event.other_path),
    ] {
        if !name.is_empty() {
            record.bytes(kind, name)?;
        }
    }
    Ok(record)
}

impl AuditLog {
    /// Queues or drops a record, and returns the counter of which it was.
    fn push(&self, settings: &Arc<AuditSettings>, actor: Actor<'_>, event: &Event<'_>) -> Counter {
        let took_effect = event.status == Status::SUCCESS || event.is_partial;
        let rank = if took_effect && !ACCESSES.contains(event.operation) {
            Rank::Change
        } else {
            Rank::Access
        };
        let record = encode(settings, actor, event).ok();
        let counter = if self.queue.push(record, rank, settings) {
            Counter::AuditRecords
        } else {
            Counter::AuditDrops
        };
        self.counters.count(counter);
        if self.queue.claim_announcement() {
            // A helper also looks when it starts, and from time to time while it audits.
            let _ = self.upcalls.tell(command::AUDIT_READY, Bytes::new());
        }
        counter
    }

    /// Records what happens outside a tree connect, if `settings` select it.
    pub(crate) fn record(&self, settings: &Arc<AuditSettings>, actor: Actor<'_>, event: Event<'_>) {
        if settings
            .selection
            .with_status(event.status)
            .contains(event.operation)
        {
            self.push(settings, actor, &event);
        }
    }
}

/// Makes the records of one tree connect.
#[pin_data]
struct TreeRecorder {
    log: AuditLog,
    session: u64,
    peer: IpAddr,
    user: Arc<Identity>,
    usage: Arc<Usage>,
    #[pin]
    settings: Mutex<Option<Arc<AuditSettings>>>,
}

impl Recorder for TreeRecorder {
    fn record(&self, event: &Event<'_>) {
        let Some(settings) = self.settings.lock().clone() else {
            return;
        };
        let actor = Actor {
            session: self.session,
            peer: self.peer,
            user: Some(&self.user),
            claimed_name: &[],
        };
        self.usage
            .counters
            .count(self.log.push(&settings, actor, event));
    }
}

/// The auditing of one tree connect.
pub(crate) struct TreeAudit {
    pub(crate) auditor: Arc<Auditor>,
    recorder: Arc<TreeRecorder>,
}

impl TreeAudit {
    /// For a tree connect that `user` makes from `peer`. It records nothing yet.
    pub(crate) fn new(
        log: &AuditLog,
        (session, peer): (u64, IpAddr),
        user: Arc<Identity>,
        usage: Arc<Usage>,
    ) -> Result<Self> {
        let recorder = pin_init!(TreeRecorder {
            log: log.clone(),
            session,
            peer,
            user,
            usage,
            settings <- new_mutex!(None),
        });
        let recorder: Arc<TreeRecorder> = Arc::pin_init(recorder, GFP_KERNEL)?;
        let auditor = Arc::new(Auditor::new(recorder.clone()), GFP_KERNEL)?;
        Ok(Self { auditor, recorder })
    }

    /// Makes it follow the share's settings.
    pub(crate) fn configure(&self, settings: Option<Arc<AuditSettings>>) {
        let mut current = self.recorder.settings.lock();
        self.auditor
            .select(settings.as_ref().map(|it| it.selection).unwrap_or_default());
        *current = settings;
    }
}
