// SPDX-License-Identifier: GPL-2.0

//! Recalls the caches of many opens at once: before the server closes them, or when their client
//! has stopped answering.

use super::ACKNOWLEDGMENT_TIME;
use crate::{file::Open, session::Session, Server};
use kernel::{
    sync::{atomic::Relaxed, Arc},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use proto::{file::caching::Caching, smb2::Guid};

/// For a stop. It leaves room within the 90 seconds that systemd allows.
const STOP_TIME: Delta = Delta::from_secs(75);
/// A client that neither writes nor answers for this long is not waited for any more.
const SILENCE_TIME: Delta = Delta::from_secs(10);
const SHORTEST_PAUSE: Delta = Delta::from_millis(2);
const LONGEST_PAUSE: Delta = Delta::from_millis(200);

/// The opens whose caches are recalled.
#[derive(Clone, Copy)]
pub(crate) enum Recall<'a> {
    Server(&'a Server),
    /// With the id of one of its tree connects, or all of them.
    Session(&'a Session, Option<u32>),
    Open(&'a Arc<Open>),
}

/// What a recall still waits for.
#[derive(Default)]
struct Outstanding {
    opens: usize,
    /// One of their files was written to since the last look.
    has_written: bool,
}

impl Recall<'_> {
    fn for_each(self, mut visit: impl FnMut(&Arc<Open>)) {
        match self {
            Self::Server(server) => server.files.for_each_open(visit),
            Self::Session(session, tree) => session.opens.for_each(tree, visit),
            Self::Open(open) => visit(open),
        }
    }

    fn time(self) -> Delta {
        match self {
            Self::Server(_) => STOP_TIME,
            _ => ACKNOWLEDGMENT_TIME,
        }
    }

    /// Breaks what is still cached.
    fn break_all(self) -> Outstanding {
        let mut outstanding = Outstanding::default();
        self.for_each(|open| {
            let mut node = open.lock_node();
            let is_outstanding = node.recall(open, Caching::NONE, self.time()).is_err()
                || node
                    .holder(open.holder)
                    .is_some_and(|it| it.may_cache_writes())
                || open.node.unsent_breaks.load(Relaxed) != 0;
            if is_outstanding {
                outstanding.opens = outstanding.opens.saturating_add(1);
                outstanding.has_written |= open.node.was_written.xchg(false, Relaxed);
            }
        });
        outstanding
    }

    /// Starts the breaks, so that the waits of several recalls overlap.
    pub(crate) fn start(self) {
        if let Self::Server(server) = self {
            server.files.is_draining.store(true, Relaxed);
        }
        self.break_all();
    }

    /// Blocks until the clients were told and have sent their cached writes, or their time is up.
    /// `started` is when [`Self::start`] was called.
    pub(crate) fn wait(self, started: Instant<Monotonic>) {
        let (mut last_progress, mut before) = (Instant::<Monotonic>::now(), None);
        loop {
            let Outstanding { opens, has_written } = self.break_all();
            if has_written || before.is_some_and(|before| opens < before) {
                last_progress = Instant::now();
            }
            before = Some(opens);
            let elapsed = started.elapsed();
            if opens == 0 {
                return;
            }
            if elapsed >= self.time() || last_progress.elapsed() >= SILENCE_TIME {
                kernel::pr_warn!("closing {opens} files whose clients have not answered a break\n");
                return;
            }
            fsleep(
                (Delta::from_nanos(elapsed.as_nanos() / 8)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            );
        }
    }
}

/// Asks for all cached writes of the client of `session`, which has `time` left for a break that a
/// local program waits for. They end together, so that a backup waits once and not for each file.
pub(super) fn from_overdue_client(server: &Server, session: &Session, time: Delta) {
    if session.is_overdue.xchg(true, Relaxed) {
        return;
    }
    let recall_writes = |session: &Session| {
        session.opens.for_each(None, |open| {
            let mut node = open.lock_node();
            if node
                .holder(open.holder)
                .is_some_and(|it| it.may_cache_writes())
            {
                // If it fails, this file is broken when it is wanted, as any other is.
                let _ = node.recall(open, Caching::READ | Caching::HANDLE, time);
            }
        });
    };
    // SMB 2.0.2 clients have no GUID.
    if session.client_guid == Guid::default() {
        return recall_writes(session);
    }
    let mut next = 0;
    while let Some((other, _)) = server.sessions.first_logged_on_from(next) {
        next = other.id.saturating_add(1);
        if other.client_guid == session.client_guid {
            recall_writes(&other);
        }
    }
}
