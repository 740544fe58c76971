// SPDX-License-Identifier: GPL-2.0

//! Closing many opens at once, as when a session ends (MS-SMB2 3.3.7.1).
//!
//! The opens of each file system are closed by a task of their own. So a stalled file system holds
//! up neither the others' files nor, for long, whoever asked.

use super::close::{discard, preserve};
use crate::{
    allowance::Allowance,
    state::{open::Open, persistence::Unsaved, table::OpenTable},
};
use kapi::task::{race, timeout, Spawner, WaitQueue};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        Arc,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// If no open is closed for this long, the rest are not waited for.
const STALL_TIME: Delta = Delta::from_secs(5);
const POLL_TIME: Delta = Delta::from_millis(2);

/// Counts the opens that the tasks of one [`Closing`] have left.
#[pin_data]
struct Tally {
    left: Atomic<usize>,
    #[pin]
    done: WaitQueue,
}

/// Opens on one file system.
struct Batch {
    allowance: Arc<Allowance>,
    opens: KVVec<Arc<Open>>,
}

/// Opens that are being closed. That goes on whether or not anybody waits for it.
#[derive(Default)]
pub struct Closing(Option<Arc<Tally>>);

impl Closing {
    /// Starts to close one open.
    pub fn add_open(&mut self, open: &Arc<Open>) {
        self.add(false, |visit| visit(open.clone()));
    }

    /// Starts to close the opens of one tree connect.
    pub fn add_tree(&mut self, table: &OpenTable, tree: u32) {
        self.add(false, |visit| table.drain(Some(tree), visit));
    }

    /// Starts to close all opens of `table`, but for durable ones if they `may_survive`.
    pub fn add_table(&mut self, table: &OpenTable, may_survive: bool) {
        self.add(may_survive, |visit| table.drain(None, visit));
    }

    /// Without memory for a batch or its task, the opens are closed here and now.
    fn add(&mut self, may_survive: bool, list: impl FnOnce(&mut dyn FnMut(Arc<Open>))) {
        let mut batches = KVec::new();
        list(&mut |open| {
            if add_to_batch(&mut batches, &open).is_err() {
                finish(&open, may_survive);
            }
        });
        for batch in batches {
            let spawner = batch.opens.first().map(|it| it.store.spawner.clone());
            match (spawner, Spawner::allocate(), self.tally()) {
                (Some(spawner), Ok(memory), Ok(tally)) => {
                    tally.left.fetch_add(batch.opens.len(), Full);
                    // This fails only after the stop, which closes all opens that are left.
                    let _ = spawner.spawn_in(memory, batch.run(may_survive, tally));
                }
                _ => batch.opens.iter().for_each(|it| finish(it, may_survive)),
            }
        }
    }

    fn tally(&mut self) -> Result<Arc<Tally>> {
        if let Some(tally) = &self.0 {
            return Ok(tally.clone());
        }
        let tally = pin_init!(Tally { left: Atomic::new(0), done <- WaitQueue::new() });
        Ok(self.0.insert(Arc::pin_init(tally, GFP_KERNEL)?).clone())
    }

    /// Resolves when all are closed, or their file systems have stopped making progress.
    pub async fn wait(self) {
        let Some(tally) = self.0 else {
            return;
        };
        loop {
            let before = tally.left.load(Acquire);
            let done = || (tally.left.load(Acquire) == 0).then_some(());
            let is_done = timeout(STALL_TIME, tally.done.until(done)).await.is_some();
            if is_done || tally.left.load(Acquire) == before {
                return;
            }
        }
    }

    /// Like [`Self::wait`], for a thread that is not a task.
    pub fn block(self) {
        let left = || self.0.as_ref().map_or(0, |it| it.left.load(Acquire));
        let (mut before, mut since) = (left(), Instant::<Monotonic>::now());
        while before != 0 && since.elapsed() < STALL_TIME {
            fsleep(POLL_TIME);
            if left() != before {
                (before, since) = (left(), Instant::now());
            }
        }
    }
}

impl Batch {
    async fn run(mut self, may_survive: bool, tally: Arc<Tally>) {
        // A client that reconnects must not find its durable opens queued behind a slow close.
        if may_survive {
            self.opens.retain(|open| {
                let is_kept = !open.is_stuck() && preserve(open);
                if is_kept {
                    tally.count_one();
                }
                !is_kept
            });
            self.put_stuck_opens_first();
        }
        let Some(store) = self.opens.first().map(|it| it.store.clone()) else {
            return;
        };
        let mut records = KVec::<Unsaved>::new();
        let place = self.allowance.enter().await;
        // The records count as one more, since whoever asked must not be told before they are gone.
        tally.left.fetch_add(1, Full);
        for open in self.opens {
            finish(&open, may_survive);
            if let Some(latest) = open.unsaved() {
                records.retain(|it| !Arc::ptr_eq(&it.journal, &latest.journal));
                let _ = records.push(latest, GFP_KERNEL);
            }
            drop(open);
            tally.count_one();
        }
        drop(place);
        for unsaved in &records {
            race(unsaved.wait(true), store.backend.stopping.wait()).await;
        }
        tally.count_one();
    }

    /// Their reconnects wait for the same locks, and must not get those first. A sort could panic,
    /// since the key may change meanwhile.
    fn put_stuck_opens_first(&mut self) {
        let is_stuck = |open: &Arc<Open>| open.node.seems_stuck.load(Relaxed);
        let mut front = 0;
        for index in 0..self.opens.len() {
            if self.opens.get(index).is_some_and(is_stuck) {
                self.opens.swap(front, index);
                front = front.saturating_add(1);
            }
        }
    }
}

impl Tally {
    fn count_one(&self) {
        if self.left.fetch_sub(1, Full) == 1 {
            self.done.wake_all();
        }
    }
}

fn add_to_batch(batches: &mut KVec<Batch>, open: &Arc<Open>) -> Result {
    let allowance = &open.tree.allowance;
    let is_its = |batch: &&mut Batch| Arc::ptr_eq(&batch.allowance, allowance);
    if let Some(batch) = batches.iter_mut().find(is_its) {
        return Ok(batch.opens.push(open.clone(), GFP_KERNEL)?);
    }
    let mut opens = KVVec::new();
    opens.push(open.clone(), GFP_KERNEL)?;
    let allowance = allowance.clone();
    Ok(batches.push(Batch { allowance, opens }, GFP_KERNEL)?)
}

fn finish(open: &Arc<Open>, may_survive: bool) {
    if !(may_survive && preserve(open)) {
        discard(open);
    }
}
