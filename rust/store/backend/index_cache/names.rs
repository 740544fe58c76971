// SPDX-License-Identifier: GPL-2.0

//! A compact set of names that is searched without regard to case.

use crate::error::Result;
use kernel::prelude::*;
use proto::{names, wire, Status};

const MIN_SLOTS: usize = 16;

/// One place in the hash table.
#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// Where the name starts in `text`, after its length. Zero marks an empty slot.
    start: u32,
}

/// The names of one directory, in a hash table.
pub(crate) struct Names {
    seed: u64,
    /// Each name follows a byte with its length.
    text: KVVec<u8>,
    /// Probed linearly. Their number is a power of two, and at least a quarter are empty.
    slots: KVVec<Slot>,
    len: usize,
}

fn probe(slots: &[Slot], hash: u32) -> impl Iterator<Item = usize> {
    let (first, mask) = (wire::to_usize(hash), slots.len().saturating_sub(1));
    (0..slots.len()).map(move |step| first.wrapping_add(step) & mask)
}

fn place(slots: &mut [Slot], slot: Slot) {
    let is_empty = |&index: &usize| slots.get(index).is_some_and(|slot| slot.start == 0);
    let index = probe(slots, slot.hash).find(is_empty);
    if let Some(empty) = index.and_then(|index| slots.get_mut(index)) {
        *empty = slot;
    }
}

impl Names {
    pub(crate) fn new() -> Self {
        let seed = u64::from_ne_bytes(kapi::system::random());
        Self {
            seed,
            text: KVVec::new(),
            slots: KVVec::new(),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn memory(&self) -> usize {
        self.text
            .capacity()
            .saturating_add(size_of_val(self.slots.as_slice()))
    }

    fn name(&self, slot: &Slot) -> Option<&[u8]> {
        let (before, rest) = self.text.split_at_checked(wire::to_usize(slot.start))?;
        rest.get(..usize::from(*before.last()?))
    }

    fn with_hash(&self, hash: u32) -> impl Iterator<Item = &[u8]> {
        let slots = probe(&self.slots, hash).filter_map(|index| self.slots.get(index));
        let run = slots.take_while(|slot| slot.start != 0);
        run.filter(move |slot| slot.hash == hash)
            .filter_map(|slot| self.name(slot))
    }

    /// The names that clients take for `name`.
    pub(crate) fn like<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let candidates = self.with_hash(names::hash(name, self.seed));
        candidates.filter(move |candidate| names::equal(candidate, name))
    }

    /// Adds `name`, and returns whether it is new.
    pub(crate) fn insert(&mut self, name: &[u8]) -> Result<bool> {
        let hash = names::hash(name, self.seed);
        if self.with_hash(hash).any(|known| known == name) {
            return Ok(false);
        }
        if self.len >= (self.slots.len() / 4).saturating_mul(3) {
            self.grow()?;
        }
        let len = u8::try_from(name.len()).map_err(|_| Status::NAME_TOO_LONG)?;
        self.text.push(len, GFP_KERNEL)?;
        let start = wire::narrow(self.text.len())?;
        self.text.extend_from_slice(name, GFP_KERNEL)?;
        place(&mut self.slots, Slot { hash, start });
        self.len = self.len.saturating_add(1);
        Ok(true)
    }

    fn grow(&mut self) -> Result {
        let count = self.slots.len().saturating_mul(2).max(MIN_SLOTS);
        let mut slots = KVVec::from_elem(Slot::default(), count, GFP_KERNEL)?;
        let used = self.slots.iter().filter(|slot| slot.start != 0);
        used.for_each(|&slot| place(&mut slots, slot));
        self.slots = slots;
        Ok(())
    }
}
