// SPDX-License-Identifier: GPL-2.0

//! LOCK (MS-SMB2 2.2.26), and the rules of byte-range locks (MS-FSA 2.1.4.10).

use crate::{
    smb2::{FileId, HEADER_LEN},
    wire::{self, U16, U32, U64},
    Result, Status,
};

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
    pub fn lock(&self, owner: u64) -> Result<Lock> {
        let range = Range::new(self.offset.get(), self.length.get())?;
        Ok(Lock {
            range,
            owner,
            exclusive: self.flags.get() & EXCLUSIVE != 0,
        })
    }

    /// The range to unlock.
    pub fn unlock(&self) -> Result<Range> {
        match self.flags.get() {
            UNLOCK => Range::new(self.offset.get(), self.length.get()),
            _ => Err(Status::INVALID_PARAMETER),
        }
    }
}

/// It may be empty, and may include the last of all offsets.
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

    #[inline]
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// Of an empty range, the byte before it.
    #[inline]
    fn last(self) -> Option<u64> {
        match self.length.checked_sub(1) {
            Some(rest) => self.offset.checked_add(rest),
            None => self.offset.checked_sub(1),
        }
    }

    /// The first and the last byte, unless it is empty.
    #[inline]
    pub fn bytes(self) -> Option<(u64, u64)> {
        Some((self.offset, self.last().filter(|_| self.length != 0)?))
    }

    /// What is left of it before and after `hole`, which overlaps it.
    pub fn around(self, hole: Self) -> [Option<Self>; 2] {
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

    /// An empty range overlaps what has bytes on both sides of it.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.last() >= Some(other.offset) && other.last() >= Some(self.offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    pub range: Range,
    pub owner: u64,
    pub exclusive: bool,
}

impl Lock {
    /// An owner may stack shared locks on its exclusive one, but nothing else overlaps it.
    #[inline]
    pub fn blocks_lock(&self, new: &Self) -> bool {
        self.range.overlaps(new.range)
            && (new.exclusive || (self.exclusive && self.owner != new.owner))
    }

    /// A shared lock keeps even its owner from writing.
    #[inline]
    pub fn blocks_io(&self, range: Range, owner: u64, write: bool) -> bool {
        let excluded = if self.exclusive {
            self.owner != owner
        } else {
            write
        };
        excluded && range.length != 0 && self.range.overlaps(range)
    }
}

/// The strongest lock on a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Unlocked,
    Shared,
    Exclusive,
}

/// Flattens `locks`, which may stack, into runs of one level that cover `first..=last`.
pub fn runs(
    locks: impl Iterator<Item = Lock> + Clone,
    (first, last): (u64, u64),
) -> impl Iterator<Item = (u64, u64, Level)> {
    let spans = locks.filter_map(|lock| {
        let level = if lock.exclusive {
            Level::Exclusive
        } else {
            Level::Shared
        };
        lock.range.bytes().map(|(first, last)| (first, last, level))
    });
    let mut next = Some(first);
    core::iter::from_fn(move || {
        let start = next.filter(|&start| start <= last)?;
        let covering = spans
            .clone()
            .filter(|span| (span.0..=span.1).contains(&start));
        let strongest = covering.map(|(_, end, level)| (level, end)).max();
        let (level, end) = strongest.unwrap_or((Level::Unlocked, last));
        let stronger = spans
            .clone()
            .filter(|span| span.0 > start && span.2 > level);
        let end = stronger.fold(end.min(last), |end, span| end.min(span.0.saturating_sub(1)));
        next = end.checked_add(1);
        Some((start, end, level))
    })
}

/// Recognises the replay of a request that succeeded (MS-SMB2 3.3.5.14).
pub struct Sequences([Option<u8>; 64]);

impl Default for Sequences {
    fn default() -> Self {
        Self([None; 64])
    }
}

impl Sequences {
    fn slot(&mut self, sequence: u32) -> Option<(&mut Option<u8>, u8)> {
        let index = wire::to_usize(sequence >> 4).checked_sub(1)?;
        Some((self.0.get_mut(index)?, sequence.to_le_bytes()[0] & 0xf))
    }

    /// If it is not a replay, the request that had its index is forgotten.
    pub fn is_replay(&mut self, sequence: u32) -> bool {
        self.slot(sequence).is_some_and(|(slot, number)| {
            *slot = slot.filter(|&known| known == number);
            slot.is_some()
        })
    }

    pub fn record(&mut self, sequence: u32) {
        if let Some((slot, number)) = self.slot(sequence) {
            *slot = Some(number);
        }
    }
}

#[cfg(test)]
mod tests;
