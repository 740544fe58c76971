// SPDX-License-Identifier: GPL-2.0

//! Delivers one break, and ends it if the client does not (MS-SMB2 3.3.4.6, 3.3.4.7 and 3.3.6).

use super::Holder;
use crate::{
    counters::Counter,
    error::Result,
    exchange::{send_lease_break, send_oplock_break},
    file::{
        close,
        node::{Attachment, Locked},
        setback::Ticket,
        sharded::ClientKey,
        Node, Open,
    },
    Server,
};
use kapi::task::{sleep, timeout};
use kernel::{
    prelude::*,
    sync::{atomic::Acquire, Arc},
    time::Delta,
};
use proto::{
    file::{
        breaks::{LeaseBreak, OplockBreak},
        caching::{Caching, Notice},
    },
    Status,
};

/// As on Windows, and less than the kernel's default `lease-break-time`.
const ACKNOWLEDGMENT_TIME: Delta = Delta::from_secs(35);
const RETRY_DELAY: Delta = Delta::from_millis(250);

enum Stage {
    /// All of the holder's opens are closed or disconnected.
    Unreachable,
    Unannounced,
    Reachable {
        attachment: Attachment,
        is_encrypted: bool,
    },
}

struct Courier {
    server: Arc<Server>,
    node: Arc<Node>,
    holder: Holder,
    notice: Notice,
}

pub(super) fn dispatch(node: &Locked<'_>, holder: &Holder, notice: Notice) -> Result {
    let open = node
        .opens()
        .find(|open| open.holder == holder.id)
        .ok_or(Status::INTERNAL_ERROR)?;
    let server = &open.server;
    let courier = Courier {
        server: server.clone(),
        node: node.node.clone(),
        holder: *holder,
        notice,
    };
    server.counters.count(Counter::Breaks);
    server.files.quotas.breaks.overdraw();
    Ok(server.requests.spawn(courier.run())?)
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.server.files.quotas.breaks.give_back(1);
    }
}

impl Courier {
    async fn run(self) {
        if timeout(ACKNOWLEDGMENT_TIME, self.deliver_and_wait())
            .await
            .is_none()
        {
            self.server.counters.count(Counter::BreakTimeouts);
        }
        self.conclude();
    }

    fn lock(&self) -> Locked<'_> {
        self.server.files.lock(&self.node)
    }

    fn is_unanswered(&self, node: &Locked<'_>) -> bool {
        let holder = node.holder(self.holder.id);
        holder
            .is_some_and(|holder| holder.serial == self.holder.serial && holder.grant.is_breaking())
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
            Some((attachment, open)) => Stage::Reachable {
                attachment: attachment.clone(),
                is_encrypted: open.tree.encrypted,
            },
        };
        (stage, ticket)
    }

    async fn send(&self, to: Attachment, is_encrypted: bool) -> Result {
        match self.holder.key {
            Some(ClientKey { key, client }) => {
                send_lease_break(
                    &self.server,
                    &client,
                    LeaseBreak::new(key, &self.notice).as_bytes(),
                )
                .await
            }
            None => {
                let body = OplockBreak::new(to.file_id, self.notice.to);
                send_oplock_break(&to.session, is_encrypted, body.as_bytes()).await
            }
        }
    }

    /// Ends when the break is answered, or there is nobody to answer it.
    async fn deliver_and_wait(&self) {
        let mut is_sent = false;
        loop {
            let (stage, ticket) = self.stage();
            match stage {
                Stage::Unreachable => return,
                Stage::Reachable {
                    attachment,
                    is_encrypted,
                } if !is_sent => {
                    // Without memory for it, the client would go on using its cache.
                    is_sent = self.send(attachment, is_encrypted).await.is_ok();
                    if !is_sent {
                        sleep(RETRY_DELAY).await;
                        continue;
                    }
                }
                Stage::Reachable { .. } | Stage::Unannounced => {}
            }
            if is_sent && !self.is_unanswered(&self.lock()) {
                return;
            }
            ticket.progress().await;
        }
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
