// SPDX-License-Identifier: GPL-2.0

//! The audit records that the helper has not delivered yet. They belong to the module, so that they
//! outlast a helper and a stop. Nothing ever waits for room.

use crate::{bytes::Bytes, config::AuditSettings, error::Result};
use kapi::system::{total_memory, wall_clock};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use proto::{
    netlink::PutAttribute,
    uapi::{audit_batch, audit_record},
    wire::Sink,
};

/// A batch ends with the record that reaches this size. No longer record is taken.
const BATCH_LEN: usize = 32 << 10;
/// About what a record takes beside its bytes.
const NODE_LEN: usize = 64;

/// How much of the queue a record may fill.
#[derive(Clone, Copy)]
pub(super) enum Rank {
    /// Half, so that a flood of opens or of failed logons leaves room for what was changed.
    Access,
    Change,
}

/// The records, and what was dropped.
#[derive(Default)]
struct State {
    /// The attributes of each record, by its number.
    records: RBTree<u64, Bytes>,
    last_number: u64,
    /// The memory that the records take.
    used: usize,
    /// How many were dropped since the last record that says so, and the settings of the latest.
    dropped: Option<(u64, Arc<AuditSettings>)>,
    /// Whether the helper was told that there are records.
    is_announced: bool,
}

/// The one queue of the module.
#[pin_data]
pub(crate) struct Queue {
    #[pin]
    state: Mutex<State>,
    capacity: usize,
}

/// The attributes that every record begins with.
pub(super) fn begin_record(settings: &AuditSettings) -> Result<Bytes> {
    let (mut record, (seconds, nanos)) = (Bytes::new(), wall_clock());
    let time = u64::try_from(seconds)
        .unwrap_or(0)
        .saturating_mul(1_000_000_000);
    record.uint(audit_record::TIME, time.saturating_add(nanos.into()))?;
    record.bytes(audit_record::LABEL, &settings.label)?;
    Ok(record)
}

fn cost(record: &Bytes) -> usize {
    record
        .0
        .capacity()
        .next_power_of_two()
        .saturating_add(NODE_LEN)
}

impl State {
    /// Returns whether there was room and memory. The record uses up a number even if not.
    fn append(&mut self, record: Option<Bytes>, limit: usize) -> bool {
        self.last_number = self.last_number.saturating_add(1);
        let Some(record) = record.filter(|it| it.len() <= BATCH_LEN) else {
            return false;
        };
        let used = self.used.saturating_add(cost(&record));
        let is_added = used <= limit
            && (self
                .records
                .try_create_and_insert(self.last_number, record, GFP_KERNEL))
            .is_ok();
        if is_added {
            self.used = used;
        }
        is_added
    }

    /// Appends the record that tells of those which were dropped, if there is room for it.
    fn report_dropped(&mut self, limit: usize) -> Result {
        let Some((count, settings)) = &self.dropped else {
            return Ok(());
        };
        let mut record = begin_record(settings)?;
        record.uint(audit_record::DROPPED, *count)?;
        let number = self.last_number;
        if self.append(Some(record), limit) {
            self.dropped = None;
        } else {
            self.last_number = number;
        }
        Ok(())
    }

    fn first_number(&self) -> Option<u64> {
        self.records.keys().next().copied()
    }

    fn forget_through(&mut self, last: u64) {
        while let Some(first) = self.first_number().filter(|&it| it <= last) {
            let freed = self.records.remove(&first).as_ref().map_or(0, cost);
            self.used = self.used.saturating_sub(freed);
        }
    }
}

impl Queue {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::default()),
            capacity: (total_memory() / 256).min(32 << 20),
        })
    }

    /// Returns whether `record` was taken. `None` stands for one that could not be made.
    pub(super) fn push(
        &self,
        record: Option<Bytes>,
        rank: Rank,
        settings: &Arc<AuditSettings>,
    ) -> bool {
        let limit = match rank {
            Rank::Access => self.capacity / 2,
            Rank::Change => self.capacity,
        };
        let mut state = self.state.lock();
        let is_taken = state.append(record, limit);
        if !is_taken {
            let before = state.dropped.as_ref().map_or(0, |(count, _)| *count);
            state.dropped = Some((before.saturating_add(1), settings.clone()));
        }
        is_taken
    }

    /// Whether the caller is the one to tell the helper that there are records.
    pub(super) fn claim_announcement(&self) -> bool {
        !core::mem::replace(&mut self.state.lock().is_announced, true)
    }

    /// Forgets the records up to the number `delivered`, and returns the oldest of the others.
    pub(crate) fn next_batch(&self, delivered: u64) -> Result<Bytes> {
        let (mut batch, mut state) = (Bytes::new(), self.state.lock());
        state.forget_through(delivered);
        state.report_dropped(self.capacity)?;
        for (&number, record) in state.records.iter() {
            if batch.len() >= BATCH_LEN {
                break;
            }
            batch.nest(audit_batch::RECORD, |nest| {
                nest.uint(audit_record::NUMBER, number)?;
                nest.put(record)
            })?;
        }
        state.is_announced = !batch.is_empty();
        Ok(batch)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let dropped = self.dropped.as_ref().map_or(0, |(count, _)| *count);
        let lost = self
            .records
            .keys()
            .fold(dropped, |sum, _| sum.saturating_add(1));
        if lost != 0 {
            pr_warn!("{} audit records did not reach the log\n", lost);
        }
    }
}
