// SPDX-License-Identifier: GPL-2.0

//! The opens of one file, with their share modes, leases and durability.
//!
//! This is plain data and its transitions. The caller brings the lock, the clock and the I/O. No
//! operation looks at an open or a lease that it does not concern, so each takes logarithmic time
//! for every break that it starts.

mod durability;
mod lease;
mod leases;
mod record;

pub use lease::{ClientKey, Lease, LeaseUse};
pub use leases::{Admission, SendBreak};
pub use record::{Durability, Handle, OpenKey, OpenRecord, Selection, DEFAULT_STREAM};

use crate::{
    summary_tree::{Heap, Slot, SummaryTree},
    Result, Status,
};
use lease::LeaseEntry;
use record::Traits;

/// The opens and the leases of all streams of one file.
///
/// `O` is the caller's own object for an open, and `A` says where its client can use it.
pub struct Opens<O, A, H: Heap> {
    handles: SummaryTree<Handle<O, A>, H>,
    leases: SummaryTree<LeaseEntry, H>,
    /// The stream of each lease id.
    lease_streams: SummaryTree<(u64, u64), H>,
    lease_ids: SummaryTree<(ClientKey, u64), H>,
    len: usize,
}

impl<O, A, H: Heap> Default for Opens<O, A, H> {
    fn default() -> Self {
        Self {
            handles: SummaryTree::default(),
            leases: SummaryTree::default(),
            lease_streams: SummaryTree::default(),
            lease_ids: SummaryTree::default(),
            len: 0,
        }
    }
}

impl<O, A, H: Heap> Opens<O, A, H> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: OpenKey) -> Result<&Handle<O, A>> {
        self.handles.get(key).ok_or(Status::FILE_CLOSED)
    }

    /// The opens in `selection`, by stream, then by lease, and then by age.
    pub fn select(&self, selection: Selection) -> impl Iterator<Item = &Handle<O, A>> {
        let has_trait = move |traits: &Traits| traits.intersects(selection.traits);
        self.handles.filter(selection.keys(), has_trait)
    }

    /// The first open of each named stream.
    pub fn named_streams(&self) -> impl Iterator<Item = &Handle<O, A>> {
        let after = |stream: u64| {
            let later = Selection::streams(stream.checked_add(1)?, u64::MAX);
            self.select(later).next()
        };
        core::iter::successors(after(DEFAULT_STREAM), move |it| after(it.record.key.stream))
    }

    /// Adds an open that no client can use yet. Its share mode has passed [`Self::admit`].
    pub fn insert(&mut self, record: OpenRecord, open: O) -> Result {
        let key = record.key;
        self.handles.insert(Slot::new(Handle {
            record,
            open,
            attachment: None,
        })?);
        self.len = self.len.saturating_add(1);
        self.refresh_lease(key);
        Ok(())
    }

    /// Closes an open, and returns its lease if that ends with it.
    pub fn remove(&mut self, key: OpenKey) -> Option<Lease> {
        self.handles.remove(key)?;
        self.len = self.len.saturating_sub(1);
        let traits = self.refresh_lease(key)?;
        if !traits.is_empty() {
            let has_writer = traits.contains(Traits::WRITER);
            self.update_lease(key.lease, |lease| lease.has_writer = has_writer);
            return None;
        }
        let lease = self.leases.remove((key.stream, key.lease))?.lease;
        self.lease_streams.remove(lease.id);
        lease.key.and_then(|key| self.lease_ids.remove(key));
        Some(lease)
    }

    fn update<T>(
        &mut self,
        key: OpenKey,
        change: impl FnOnce(&mut Handle<O, A>) -> T,
    ) -> Result<T> {
        self.handles.update(key, change).ok_or(Status::FILE_CLOSED)
    }

    /// Tells the lease of an open, if there is one, what its opens are like now.
    fn refresh_lease(&mut self, key: OpenKey) -> Option<Traits> {
        self.leases.update((key.stream, key.lease), |entry| {
            let traits = self.handles.summarize(entry.lease.opens().keys());
            *entry = LeaseEntry::new(entry.lease, traits);
            traits
        })
    }

    /// Whether a LOCK request has succeeded before (MS-SMB2 3.3.5.14).
    pub fn is_lock_replay(
        &mut self,
        key: OpenKey,
        sequence: u32,
        multichannel: bool,
    ) -> Result<bool> {
        self.update(key, |Handle { record, .. }| {
            if sequence != 0 && (multichannel || record.durability.is_some()) {
                record.lock_sequences.get_or_insert_default();
            }
            let sequences = record.lock_sequences.as_mut();
            sequences.is_some_and(|it| it.is_replay(sequence))
        })
    }

    /// Notes that a LOCK request has succeeded.
    pub fn record_lock_sequence(&mut self, key: OpenKey, sequence: u32) {
        self.handles.update(key, |handle| {
            if let Some(sequences) = &mut handle.record.lock_sequences {
                sequences.record(sequence);
            }
        });
    }

    /// Follows the rename of a stream, and shows `moved` each of its opens.
    pub fn move_stream(&mut self, from: u64, to: u64, mut moved: impl FnMut(&O)) {
        let first = |this: &Self| Some(this.select(Selection::stream(from)).next()?.record.key);
        while let Some(key) = first(self).filter(|_| from != to) {
            if let Some(mut handle) = self.handles.remove(key) {
                handle.record.key.stream = to;
                moved(&handle.open);
                self.handles.insert(handle);
            }
            if let Some(mut entry) = self.leases.remove((from, key.lease)) {
                entry.lease.stream = to;
                self.leases.insert(entry);
                self.lease_streams.update(key.lease, |it| it.1 = to);
            }
        }
    }
}

#[cfg(test)]
mod tests;
