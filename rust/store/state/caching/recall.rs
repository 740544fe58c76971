// SPDX-License-Identifier: GPL-2.0

//! Recalls the caches of many opens at once: before the server closes them, or when their client
//! has stopped answering.

use super::ACKNOWLEDGMENT_TIME;
use crate::state::{open::Open, store::Store, table::OpenTable};
use kernel::{
    sync::{atomic::Relaxed, Arc},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use proto::file::caching::Caching;

/// For a stop. It leaves room within the 90 seconds that systemd allows.
const STOP_TIME: Delta = Delta::from_secs(75);
/// A client that neither writes nor answers for this long is not waited for any more.
const SILENCE_TIME: Delta = Delta::from_secs(10);
const SHORTEST_PAUSE: Delta = Delta::from_millis(2);
const LONGEST_PAUSE: Delta = Delta::from_millis(200);

/// The opens whose caches are recalled.
#[derive(Clone, Copy)]
pub enum Recall<'a> {
    /// All of the store's. It grants no more caching afterwards.
    All(&'a Store),
    /// Those of one table: of the tree connect with this id, or all of them.
    Table(&'a OpenTable, Option<u32>),
    /// One open.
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
            Self::All(store) => store.for_each_open(visit),
            Self::Table(table, tree) => table.for_each(tree, visit),
            Self::Open(open) => visit(open),
        }
    }

    fn time(self) -> Delta {
        match self {
            Self::All(_) => STOP_TIME,
            _ => ACKNOWLEDGMENT_TIME,
        }
    }

    /// Breaks what is still cached.
    fn break_all(self) -> Outstanding {
        let mut outstanding = Outstanding::default();
        self.for_each(|open| {
            let mut node = open.lock_node();
            if node.opens.awaits_client(open.lease_id) {
                return;
            }
            // A persistent open outlives a stop. Its writes are asked for, since the stop may last.
            let outlives = matches!(self, Self::All(_)) && open.is_persistent();
            let keep = (Caching::READ | Caching::HANDLE).when(outlives);
            let is_outstanding = node.recall(open, keep, self.time()).is_err()
                || node
                    .opens
                    .lease(open.lease_id)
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
    pub fn start(self) {
        if let Self::All(store) = self {
            store.is_draining.store(true, Relaxed);
        }
        self.break_all();
    }

    /// Blocks until the clients were told and have sent their cached writes, or their time is up.
    /// `started` is when [`Self::start`] was called.
    pub fn wait(self, started: Instant<Monotonic>) {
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

impl OpenTable {
    /// Asks for all writes that the client has cached, and gives it `time` to send them.
    pub fn recall_writes(&self, time: Delta) {
        self.for_each(None, |open| {
            // The break that asks for this must still be able to time out.
            if open.is_stuck() {
                return;
            }
            let mut node = open.lock_node();
            if node
                .opens
                .lease(open.lease_id)
                .is_some_and(|it| it.may_cache_writes())
            {
                // If it fails, this file is broken when it is wanted, as any other is.
                let _ = node.recall(open, Caching::READ | Caching::HANDLE, time);
            }
        });
    }
}
