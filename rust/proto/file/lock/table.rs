// SPDX-License-Identifier: GPL-2.0

//! The byte-range locks of one file (MS-FSA 2.1.4.10, 2.1.5.8 and 2.1.5.9).
//!
//! The table decides between SMB opens. For everyone else it keeps a mirror up to date, in which
//! each byte has the level of its strongest lock.

use super::{Element, Level, Lock, Range};
use crate::{
    summary_tree::{Entry, Heap, Slot, Summary, SummaryTree},
    Result, Status,
};
use core::ops::{Bound, RangeInclusive};

/// The open on whose behalf the table is asked or changed.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub id: u64,
    pub stream: u64,
    /// Its locks keep out only other locks, and replace its own earlier ones.
    pub is_posix: bool,
    /// Its new locks go into the mirror.
    pub is_mirrored: bool,
}

/// What a change to the table needs from outside.
pub trait Effects {
    type Error: From<Status>;

    /// Allows one more lock beside the `held` ones of this file.
    fn charge(&mut self, held: usize) -> Outcome<(), Self>;

    /// Takes note that a lock is gone.
    fn refund(&mut self);

    /// Gives `bytes` a higher level in the mirror. Returns false if a local lock is in the way.
    fn raise(&mut self, bytes: RangeInclusive<u64>, level: Level) -> Outcome<bool, Self>;

    /// Gives `bytes` a level in the mirror that is no higher than theirs.
    fn lower(&mut self, bytes: RangeInclusive<u64>, level: Level);

    /// The last step of a request for locks. If it fails, they are taken back.
    fn confirm(&mut self) -> Outcome<(), Self>;
}

type Outcome<T, F> = core::result::Result<T, <F as Effects>::Error>;

/// Whose lock keeps another from being granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    Client,
    Local,
}

/// One lock, in the order of owners.
#[derive(Clone, Copy)]
struct Held {
    owner: u64,
    lock: Lock,
    /// Higher for a newer lock. The parts of a lock that was split keep it.
    serial: u64,
    is_mirrored: bool,
}

/// The number of some locks, and the last byte that any of them reaches.
#[derive(Clone, Copy, Default)]
struct Extent {
    count: usize,
    last: Option<u64>,
}

impl Summary for Extent {
    #[inline]
    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            last: self.last.max(other.last),
        }
    }
}

impl Entry for Held {
    type Key = (u64, u64, u64, u64);
    type Summary = Extent;

    #[inline]
    fn key(&self) -> Self::Key {
        let Range { offset, length } = self.lock.range;
        (self.owner, offset, length, self.serial)
    }

    #[inline]
    fn summary(&self) -> Extent {
        Extent {
            count: 1,
            last: self.lock.range.last(),
        }
    }
}

/// The keys of the locks of `owner` that start no later than `last`.
fn owned(owner: u64, last: u64) -> RangeInclusive<<Held as Entry>::Key> {
    (owner, 0, 0, 0)..=(owner, last, u64::MAX, u64::MAX)
}

/// A set of locks that all stand in the way of the same things.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Stream {
        stream: u64,
        is_posix: bool,
        level: Level,
    },
    Mirror(Level),
}

impl Group {
    fn of(owner: Owner, level: Level) -> Self {
        Self::Stream {
            stream: owner.stream,
            is_posix: owner.is_posix,
            level,
        }
    }

    /// The keys of its locks that start within `offsets`.
    fn keys(self, offsets: RangeInclusive<u64>) -> RangeInclusive<(Self, u64, u64)> {
        (self, *offsets.start(), 0)..=(self, *offsets.end(), u64::MAX)
    }
}

const LEVELS: [Level; 2] = [Level::Shared, Level::Exclusive];

/// One lock in one of its groups, in the order of offsets.
struct Interval {
    group: Group,
    range: Range,
    serial: u64,
    owner: u64,
}

/// The last byte that any of some locks reaches, and the lowest and the highest of their owners.
#[derive(Clone, Copy)]
struct Reach {
    last: Option<u64>,
    owners: (u64, u64),
}

impl Default for Reach {
    #[inline]
    fn default() -> Self {
        Self {
            last: None,
            owners: (u64::MAX, 0),
        }
    }
}

impl Summary for Reach {
    #[inline]
    fn merge(self, other: Self) -> Self {
        let (own, theirs) = (self.owners, other.owners);
        Self {
            last: self.last.max(other.last),
            owners: (own.0.min(theirs.0), own.1.max(theirs.1)),
        }
    }
}

impl Entry for Interval {
    type Key = (Group, u64, u64);
    type Summary = Reach;

    #[inline]
    fn key(&self) -> Self::Key {
        (self.group, self.range.offset, self.serial)
    }

    #[inline]
    fn summary(&self) -> Reach {
        Reach {
            last: self.range.last(),
            owners: (self.owner, self.owner),
        }
    }
}

impl Held {
    /// Its interval on its stream, and the one in the mirror.
    fn intervals(&self, owner: Owner) -> [Option<Interval>; 2] {
        let Lock { range, level } = self.lock;
        let mirror = self.mirrored_bytes().map(|_| Group::Mirror(level));
        [Some(Group::of(owner, level)), mirror].map(|group| {
            group.map(|group| Interval {
                group,
                range,
                serial: self.serial,
                owner: self.owner,
            })
        })
    }

    fn mirrored_bytes(&self) -> Option<RangeInclusive<u64>> {
        self.lock.range.bytes().filter(|_| self.is_mirrored)
    }
}

/// A lock with all the memory that it needs in the table.
struct Allocated<H: Heap>(Slot<Held, H>, [Option<Slot<Interval, H>>; 2]);

impl<H: Heap> Allocated<H> {
    fn new(owner: Owner, held: Held) -> Result<Self> {
        let [stream, mirror] = held.intervals(owner).map(|it| it.map(Slot::new));
        let intervals = [stream.transpose()?, mirror.transpose()?];
        Ok(Self(Slot::new(held)?, intervals))
    }
}

/// The locks on all streams of one file.
pub struct LockTable<H: Heap> {
    held: SummaryTree<Held, H>,
    intervals: SummaryTree<Interval, H>,
    next_serial: u64,
}

impl<H: Heap> Default for LockTable<H> {
    fn default() -> Self {
        Self {
            held: SummaryTree::default(),
            intervals: SummaryTree::default(),
            next_serial: 0,
        }
    }
}

impl<H: Heap> LockTable<H> {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.held.summary().count
    }

    /// The number of locks that the open `owner` has.
    pub fn count(&self, owner: u64) -> usize {
        self.held.summarize(owned(owner, u64::MAX)).count
    }

    /// The locks of the open `owner` that start within `offsets`, as a request would take them.
    pub fn elements(
        &self,
        owner: u64,
        offsets: RangeInclusive<u64>,
    ) -> impl Iterator<Item = Element> + '_ {
        let keys = (owner, *offsets.start(), 0, 0)..=*owned(owner, *offsets.end()).end();
        self.held.filter(keys, |_| true).map(|held| {
            let Lock { range, level } = held.lock;
            Element::new(range.offset, range.length, level == Level::Exclusive)
        })
    }

    /// The lowest offset of any lock on `stream`.
    pub fn first_offset(&self, stream: u64) -> Option<u64> {
        let firsts = groups(stream).filter_map(|group| self.first_in(group, 0..=u64::MAX));
        firsts.map(|first| first.range.offset).min()
    }

    fn first_in(&self, group: Group, offsets: RangeInclusive<u64>) -> Option<&Interval> {
        self.intervals.first(group.keys(offsets))
    }

    /// Whether a lock of `group` overlaps `range`, apart from those of the open `exempt`.
    fn overlaps(&self, group: Group, range: Range, exempt: Option<u64>) -> bool {
        let reaches = |reach: &Reach| {
            reach.last >= Some(range.offset) && exempt.is_none_or(|id| reach.owners != (id, id))
        };
        range.last().is_some_and(|last| {
            let mut overlapping = self.intervals.filter(group.keys(0..=last), reaches);
            overlapping.next().is_some()
        })
    }

    /// Whether a lock forbids this read or write. A shared lock keeps even its owner from writing.
    pub fn blocks_io(&self, owner: Owner, range: Range, is_write: bool) -> bool {
        let binding = Owner {
            is_posix: false,
            ..owner
        };
        let overlaps = |level, exempt| self.overlaps(Group::of(binding, level), range, exempt);
        range.length != 0
            && (overlaps(Level::Exclusive, Some(owner.id))
                || is_write && overlaps(Level::Shared, None))
    }

    /// An owner may stack shared locks on its exclusive one, but nothing else overlaps that.
    fn blocks_lock(&self, owner: Owner, new: Lock) -> bool {
        let is_exclusive = new.level == Level::Exclusive;
        let exempt = (owner.is_posix || !is_exclusive).then_some(owner.id);
        groups(owner.stream)
            .filter(|it| {
                is_exclusive || matches!(it, Group::Stream { level, .. } if *level > new.level)
            })
            .any(|group| self.overlaps(group, new.range, exempt))
    }

    /// The parts of `bytes` where no mirrored lock is as strong as `level`, each with its own level.
    fn weaker_parts(
        &self,
        bytes: RangeInclusive<u64>,
        level: Level,
    ) -> impl Iterator<Item = (RangeInclusive<u64>, Level)> + '_ {
        let (mut next, last) = (Some(*bytes.start()), *bytes.end());
        core::iter::from_fn(move || loop {
            let start = next.filter(|&start| start <= last)?;
            // How far the locks on `start` go that have at least a level.
            let cover = |least: Level| {
                let levels = LEVELS.into_iter().filter(|&it| it >= least);
                let reaches =
                    levels.map(|it| self.intervals.summarize(Group::Mirror(it).keys(0..=start)));
                reaches
                    .filter_map(|it| it.last)
                    .max()
                    .filter(|&end| end >= start)
            };
            if let Some(end) = cover(level) {
                next = end.checked_add(1);
                continue;
            }
            let (own, end) = cover(Level::Shared).map_or((Level::Unlocked, last), |end| {
                (Level::Shared, end.min(last))
            });
            let stronger = LEVELS.into_iter().filter(|&it| it > own);
            let end = stronger
                .filter_map(|it| self.first_in(Group::Mirror(it), start..=end))
                .fold(end, |end, it| end.min(it.range.offset.saturating_sub(1)));
            next = end.checked_add(1);
            return Some((start..=end, own));
        })
    }

    /// Corrects the mirror where a lock of `level` on `bytes` has gone.
    fn lower(&self, bytes: Option<RangeInclusive<u64>>, level: Level, effects: &mut impl Effects) {
        if let Some(bytes) = bytes {
            self.weaker_parts(bytes, level)
                .for_each(|(part, level)| effects.lower(part, level));
        }
    }

    /// Prepares the mirror for a new lock. Returns false if a local one is in the way.
    fn raise<F: Effects>(&self, new: &Held, effects: &mut F) -> Outcome<bool, F> {
        let (Some(bytes), level) = (new.mirrored_bytes(), new.lock.level) else {
            return Ok(true);
        };
        if level == Level::Exclusive {
            return effects.raise(bytes, level);
        }
        for (part, _) in self.weaker_parts(bytes, level) {
            if !effects.raise(part, level)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn insert(&mut self, Allocated(held, intervals): Allocated<H>) {
        self.held.insert(held);
        for interval in intervals.into_iter().flatten() {
            self.intervals.insert(interval);
        }
    }

    fn remove_intervals(intervals: &mut SummaryTree<Interval, H>, owner: Owner, held: &Held) {
        for interval in held.intervals(owner).into_iter().flatten() {
            intervals.remove(interval.key());
        }
    }

    fn remove(&mut self, owner: Owner, held: &Held) {
        self.held.remove(held.key());
        Self::remove_intervals(&mut self.intervals, owner, held);
    }

    fn release(&mut self, owner: Owner, held: &Held, effects: &mut impl Effects) {
        self.remove(owner, held);
        effects.refund();
        self.lower(held.mirrored_bytes(), held.lock.level, effects);
    }

    fn add<F: Effects>(
        &mut self,
        owner: Owner,
        new: Held,
        effects: &mut F,
    ) -> Outcome<Option<Conflict>, F> {
        if self.blocks_lock(owner, new.lock) {
            return Ok(Some(Conflict::Client));
        }
        let allocated = Allocated::new(owner, new)?;
        effects.charge(self.len())?;
        let raised = self.raise(&new, effects);
        self.insert(allocated);
        if !matches!(raised, Ok(true)) {
            self.release(owner, &new, effects);
        }
        Ok((!raised?).then_some(Conflict::Local))
    }

    /// Takes all of the `locks` or none.
    pub fn lock<F: Effects>(
        &mut self,
        owner: Owner,
        locks: impl Iterator<Item = Result<Lock>> + Clone,
        effects: &mut F,
    ) -> Outcome<Option<Conflict>, F> {
        let wanted = locks.zip(self.next_serial..).map(|(lock, serial)| {
            lock.map(|lock| Held {
                owner: owner.id,
                lock,
                serial,
                is_mirrored: owner.is_mirrored,
            })
        });
        let before = self.len();
        let mut outcomes = wanted.clone().map(|new| self.add(owner, new?, effects));
        let outcome = match outcomes.find_map(|outcome| outcome.transpose()) {
            None => effects.confirm().map(|()| None),
            Some(failure) => failure.map(Some),
        };
        let added = wanted.flatten().take(self.len().saturating_sub(before));
        if !matches!(outcome, Ok(None)) {
            added.for_each(|held| self.release(owner, &held, effects));
            return outcome;
        }
        if let Some(newest) = added.clone().last() {
            self.next_serial = newest.serial.saturating_add(1);
        }
        for held in added.filter(|_| owner.is_posix) {
            self.carve(owner, held.lock.range, held.serial, effects)?;
        }
        Ok(None)
    }

    /// Takes `hole` out of the locks of a POSIX owner that are older than `serial`.
    fn carve<F: Effects>(
        &mut self,
        owner: Owner,
        hole: Range,
        serial: u64,
        effects: &mut F,
    ) -> Outcome<(), F> {
        let Some(last) = hole.last() else {
            return Ok(());
        };
        let reaches = |extent: &Extent| extent.last >= Some(hole.offset);
        let newer = usize::try_from(self.next_serial.saturating_sub(serial)).unwrap_or(0);
        let mut start = Bound::Included(*owned(owner.id, last).start());
        while let Some(&hit) = self.held.find(start, *owned(owner.id, last).end(), reaches) {
            start = Bound::Excluded(hit.key());
            if hit.serial >= serial {
                continue;
            }
            let [before, after] = hit.lock.range.around(hole).map(|rest| {
                let lock = Lock {
                    range: rest?,
                    ..hit.lock
                };
                Some(Allocated::new(owner, Held { lock, ..hit }))
            });
            let rests = [before.transpose()?, after.transpose()?];
            match rests {
                [Some(_), Some(_)] => effects.charge(self.len().saturating_sub(newer))?,
                [None, None] => effects.refund(),
                _ => {}
            }
            self.remove(owner, &hit);
            rests
                .into_iter()
                .flatten()
                .for_each(|rest| self.insert(rest));
            self.lower(hit.mirrored_bytes(), hit.lock.level, effects);
        }
        Ok(())
    }

    /// Of stacked locks the oldest goes first, which is the exclusive one if there is one.
    pub fn unlock<F: Effects>(
        &mut self,
        owner: Owner,
        range: Range,
        effects: &mut F,
    ) -> Outcome<(), F> {
        if owner.is_posix {
            return self.carve(owner, range, self.next_serial, effects);
        }
        let key = |serial| (owner.id, range.offset, range.length, serial);
        let oldest = self.held.first(key(0)..=key(u64::MAX));
        let oldest = *oldest.ok_or(Status::RANGE_NOT_LOCKED)?;
        self.release(owner, &oldest, effects);
        Ok(())
    }

    /// Releases all locks of an open that is closed.
    ///
    /// The kernel walks its list of locks for each change to the mirror. So locks go together if
    /// nobody else has one between them.
    pub fn unlock_all(&mut self, owner: Owner, effects: &mut impl Effects) {
        let keys = owned(owner.id, u64::MAX);
        for held in self.held.filter(keys.clone(), |_| true) {
            Self::remove_intervals(&mut self.intervals, owner, held);
        }
        let (mut pending, mut level) = (None::<RangeInclusive<u64>>, Level::Unlocked);
        while let Some(&held) = self.held.first(keys.clone()) {
            self.held.remove(held.key());
            effects.refund();
            let Some((first, last)) = held.mirrored_bytes().map(RangeInclusive::into_inner) else {
                continue;
            };
            let is_apart = |bytes: &mut RangeInclusive<u64>| {
                let offset = *bytes.end();
                let length = first.saturating_sub(offset);
                let is_locked =
                    |it| self.overlaps(Group::Mirror(it), Range { offset, length }, None);
                length != 0 && LEVELS.into_iter().any(is_locked)
            };
            if let Some(bytes) = pending.take_if(is_apart) {
                self.lower(
                    Some(bytes),
                    core::mem::replace(&mut level, Level::Unlocked),
                    effects,
                );
            }
            pending = Some(pending.map_or(first..=last, |it| *it.start()..=last.max(*it.end())));
            level = level.max(held.lock.level);
        }
        self.lower(pending, level, effects);
    }

    /// Follows the rename of a stream.
    pub fn move_stream(&mut self, from: u64, to: u64) {
        for (old, new) in groups(from).zip(groups(to)).filter(|_| from != to) {
            while let Some(key) = self.first_in(old, 0..=u64::MAX).map(Entry::key) {
                if let Some(mut interval) = self.intervals.remove(key) {
                    interval.group = new;
                    self.intervals.insert(interval);
                }
            }
        }
    }
}

/// The groups of the locks on `stream`.
fn groups(stream: u64) -> impl Iterator<Item = Group> {
    let groups = move |is_posix| {
        LEVELS.map(|level| Group::Stream {
            stream,
            is_posix,
            level,
        })
    };
    [false, true].into_iter().flat_map(groups)
}

#[cfg(test)]
mod tests;
