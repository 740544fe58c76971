// SPDX-License-Identifier: GPL-2.0

//! The opens of one logged-on client, by volatile id.

pub use super::objects::OpenTable;

use super::objects::{Open, Slot, Slots};
use crate::error::Result;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use proto::{
    smb2::{FileId, Guid},
    Status,
};

impl Slots {
    fn get(&mut self, index: u32) -> Option<&mut Slot> {
        self.slots.get_mut(&index)
    }

    fn insert(&mut self, slot: Slot) -> Result<u32> {
        let mut index = self.next_index;
        while self.get(index).is_some() {
            index = index.wrapping_add(1);
        }
        self.slots.try_create_and_insert(index, slot, GFP_KERNEL)?;
        (self.next_index, self.used) = (index.wrapping_add(1), self.used.saturating_add(1));
        Ok(index)
    }

    fn free(&mut self, index: u32) -> Option<Arc<Open>> {
        let slot = self.slots.remove(&index)?;
        self.used = self.used.saturating_sub(1);
        match slot {
            Slot::Used { open, .. } => Some(open),
            _ => None,
        }
    }

    fn first_from(&mut self, index: u32) -> Option<(u32, &mut Slot)> {
        let index = *self.slots.cursor_lower_bound(&index)?.current().0;
        Some((index, self.get(index)?))
    }

    #[inline]
    fn find(&mut self, id: FileId) -> Option<(u32, &Arc<Open>)> {
        let index = slot_index(id);
        match self.get(index)? {
            Slot::Used { tree, open } if file_id(open, index) == id => Some((*tree, open)),
            _ => None,
        }
    }
}

/// The volatile id has part of the persistent one, so that a reused slot gets a new id.
#[inline]
fn file_id(open: &Open, index: u32) -> FileId {
    FileId::new(open.id, open.id << 32 | u64::from(index))
}

#[inline]
fn slot_index(id: FileId) -> u32 {
    let [a, b, c, d, ..] = id.volatile.to_bytes();
    u32::from_le_bytes([a, b, c, d])
}

impl OpenTable {
    /// An empty table. Breaks name their recipient by `owner`.
    pub fn new(owner: u64, client_guid: Guid) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            owner,
            client_guid,
            is_overdue: Atomic::new(false),
            slots <- new_mutex!(Slots::default()),
        });
        Ok(Arc::pin_init(table, GFP_KERNEL)?)
    }

    /// The open with this id. With a `tree`, only an open of that tree.
    #[inline]
    pub fn get(&self, id: FileId, tree: Option<u32>) -> Result<Arc<Open>> {
        let mut slots = self.slots.lock();
        let found = slots
            .find(id)
            .filter(|&(own, _)| tree.is_none_or(|tree| tree == own));
        let (_, open) = found.ok_or(Status::FILE_CLOSED)?;
        if open.is_replayable.load(Relaxed) {
            open.is_replayable.store(false, Relaxed);
        }
        Ok(open.clone())
    }

    /// Whether it has no open, and none is being made.
    pub fn is_empty(&self) -> bool {
        self.slots.lock().used == 0
    }

    /// `None` at the `limit`. Check afterwards that `tree` is still connected: [`Self::drain`] covers
    /// only the time from now on.
    pub(crate) fn reserve(&self, tree: u32, limit: usize) -> Result<Option<Reservation<'_>>> {
        let mut slots = self.slots.lock();
        if slots.used >= limit {
            return Ok(None);
        }
        let index = slots.insert(Slot::Reserved { tree })?;
        Ok(Some(Reservation {
            table: self,
            index: Some(index),
        }))
    }

    pub(crate) fn remove(&self, id: FileId) -> Option<Arc<Open>> {
        let mut slots = self.slots.lock();
        slots.find(id)?;
        slots.free(slot_index(id))
    }

    /// Passes the opens of one tree, or of all, to `visit` with no lock held.
    pub(crate) fn for_each(&self, tree: Option<u32>, mut visit: impl FnMut(&Arc<Open>)) {
        let mut next = Some(0);
        while let Some(start) = next {
            let mut slots = self.slots.lock();
            let Some((index, slot)) = slots.first_from(start) else {
                return;
            };
            next = index.checked_add(1);
            let open = match slot {
                Slot::Used { tree: own, open } if tree.is_none_or(|it| it == *own) => open.clone(),
                _ => continue,
            };
            drop(slots);
            visit(&open);
        }
    }

    /// Removes the opens of one tree or of all, and passes each to `visit` with no lock held.
    pub(crate) fn drain(&self, tree: Option<u32>, mut visit: impl FnMut(Arc<Open>)) {
        let matches = |own: u32| tree.is_none_or(|tree| tree == own);
        let mut next = Some(0);
        while let Some(start) = next {
            let mut slots = self.slots.lock();
            let Some((index, slot)) = slots.first_from(start) else {
                return;
            };
            next = index.checked_add(1);
            let removed = match *slot {
                Slot::Used { tree, .. } if matches(tree) => slots.free(index),
                Slot::Reserved { tree } if matches(tree) => {
                    *slot = Slot::Revoked;
                    None
                }
                _ => None,
            };
            drop(slots);
            removed.into_iter().for_each(&mut visit);
        }
    }
}

/// A slot for an open that is being made.
pub(crate) struct Reservation<'a> {
    table: &'a OpenTable,
    /// `None` once it is filled.
    index: Option<u32>,
}

impl Reservation<'_> {
    pub(crate) fn fill(&mut self, open: &Arc<Open>) -> Result<FileId> {
        let mut slots = self.table.slots.lock();
        let index = self.index.ok_or(Status::INTERNAL_ERROR)?;
        let Some(slot @ &mut Slot::Reserved { tree }) = slots.get(index) else {
            return Err(Status::NETWORK_NAME_DELETED.into());
        };
        *slot = Slot::Used {
            tree,
            open: open.clone(),
        };
        self.index = None;
        Ok(file_id(open, index))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if let Some(index) = self.index {
            self.table.slots.lock().free(index);
        }
    }
}
