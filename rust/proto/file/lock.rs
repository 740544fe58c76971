// SPDX-License-Identifier: GPL-2.0

//! LOCK (MS-SMB2 2.2.26), and the byte-range locks that it asks for.

mod table;

pub use table::{Conflict, Effects, LockTable, Owner};

use crate::{
    smb2::{FileId, HEADER_LEN},
    wire::{self, U16, U32, U64},
    Result, Status,
};
use core::ops::RangeInclusive;

const SHARED: u32 = 0x1;
const EXCLUSIVE: u32 = 0x2;
const UNLOCK: u32 = 0x4;
const FAIL_IMMEDIATELY: u32 = 0x10;

wire_struct! {
    pub struct Request {
        pub structure_size: U16,
        pub count: U16,
        pub sequence: U32,
        pub file_id: FileId,
    }

    pub struct Element {
        offset: U64,
        length: U64,
        flags: U32,
        reserved: U32,
    }
}

pub enum Operation<'a> {
    Unlock(&'a [Element]),
    /// Only a request for one lock waits.
    Lock {
        elements: &'a [Element],
        waits: bool,
    },
}

impl Request {
    pub const SIZE: u16 = 48;

    pub fn operation<'a>(&self, message: &'a [u8]) -> Result<Operation<'a>> {
        let list = message
            .get(const { HEADER_LEN + size_of::<Self>() }..)
            .unwrap_or_default();
        let (elements, _) = wire::array::<Element>(list, self.count.get().into())?;
        let immediate = |element: &Element| {
            matches!(element.flags.get() ^ FAIL_IMMEDIATELY, SHARED | EXCLUSIVE)
        };
        match elements {
            [first, ..] if first.flags.get() & UNLOCK != 0 => Ok(Operation::Unlock(elements)),
            [only] if matches!(only.flags.get(), SHARED | EXCLUSIVE) => Ok(Operation::Lock {
                elements,
                waits: true,
            }),
            [_, ..] if elements.iter().all(immediate) => Ok(Operation::Lock {
                elements,
                waits: false,
            }),
            _ => Err(Status::INVALID_PARAMETER),
        }
    }
}

impl Element {
    /// One that takes a lock, or fails at once.
    pub fn new(offset: u64, length: u64, is_exclusive: bool) -> Self {
        let level = if is_exclusive { EXCLUSIVE } else { SHARED };
        Self {
            offset: offset.into(),
            length: length.into(),
            flags: (level | FAIL_IMMEDIATELY).into(),
            reserved: U32::ZERO,
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset.get()
    }

    pub fn length(&self) -> u64 {
        self.length.get()
    }

    pub fn is_exclusive(&self) -> bool {
        self.flags.get() & EXCLUSIVE != 0
    }

    pub fn lock(&self) -> Result<Lock> {
        let range = Range::new(self.offset.get(), self.length.get())?;
        let level = match self.flags.get() & EXCLUSIVE {
            0 => Level::Shared,
            _ => Level::Exclusive,
        };
        Ok(Lock { range, level })
    }

    /// The range to unlock.
    pub fn unlock(&self) -> Result<Range> {
        match self.flags.get() {
            UNLOCK => Range::new(self.offset.get(), self.length.get()),
            _ => Err(Status::INVALID_PARAMETER),
        }
    }
}

/// The bytes of a lock. It may be empty, and may include the last of all offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    offset: u64,
    length: u64,
}

impl Range {
    #[inline]
    pub fn new(offset: u64, length: u64) -> Result<Self> {
        let last = offset.checked_add(length.saturating_sub(1));
        last.map(|_| Self { offset, length })
            .ok_or(Status::INVALID_LOCK_RANGE)
    }

    /// Of an empty range, the byte before it. So that overlaps what has bytes on both sides of it.
    #[inline]
    fn last(self) -> Option<u64> {
        match self.length.checked_sub(1) {
            Some(rest) => self.offset.checked_add(rest),
            None => self.offset.checked_sub(1),
        }
    }

    /// Its bytes, unless it is empty.
    #[inline]
    fn bytes(self) -> Option<RangeInclusive<u64>> {
        Some(self.offset..=self.last().filter(|_| self.length != 0)?)
    }

    /// What is left of it before and after `hole`, which overlaps it.
    fn around(self, hole: Self) -> [Option<Self>; 2] {
        let before = hole
            .offset
            .checked_sub(self.offset)
            .map(|length| Self { length, ..self });
        let after = hole.last().zip(self.last()).and_then(|(hole, own)| {
            Some(Self {
                offset: hole.checked_add(1)?,
                length: own.checked_sub(hole)?,
            })
        });
        [before, after].map(|part| part.filter(|part| part.length != 0))
    }
}

/// One byte-range lock, which is shared or exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    range: Range,
    level: Level,
}

/// The strength of a lock, or of the strongest one on a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Unlocked,
    Shared,
    Exclusive,
}

wire_struct! {
    /// Recognises the replay of a request that succeeded (MS-SMB2 3.3.5.14).
    pub struct Sequences {
        /// For each index, zero or a number with the bit [`IN_USE`].
        slots: [[u8; 32]; 2],
    }
}

const IN_USE: u8 = 0x10;

impl Sequences {
    fn slot(&mut self, sequence: u32) -> Option<(&mut u8, u8)> {
        let index = wire::to_usize(sequence >> 4).checked_sub(1)?;
        let slot = self.slots.as_flattened_mut().get_mut(index)?;
        Some((slot, sequence.to_le_bytes()[0] & 0xf | IN_USE))
    }

    /// If it is not a replay, the request that had its index is forgotten.
    pub fn is_replay(&mut self, sequence: u32) -> bool {
        self.slot(sequence).is_some_and(|(slot, number)| {
            if *slot != number {
                *slot = 0;
            }
            *slot != 0
        })
    }

    pub fn record(&mut self, sequence: u32) {
        if let Some((slot, number)) = self.slot(sequence) {
            *slot = number;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recorded_sequence_is_a_replay() {
        let mut sequences = Sequences::default();
        [0x001, 0x401, 0x411]
            .into_iter()
            .for_each(|sequence| sequences.record(sequence));
        let replays =
            [0x001, 0x411, 0x401, 0x402, 0x401].map(|sequence| sequences.is_replay(sequence));
        assert_eq!(replays, [false, false, true, false, false]);
    }
}
