// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::summary_tree::tests::{assert_proportional, with_allocations, TestHeap};
use Level::{Exclusive, Shared, Unlocked};

type Table = LockTable<TestHeap>;

const BYTES: u64 = 32;

/// The world outside a table. It has the mirror of `BYTES` bytes from `base` on.
#[derive(Default)]
struct World {
    base: u64,
    mirror: Vec<Level>,
    /// A byte that a local program has locked.
    local: Option<u64>,
    fails_to_confirm: bool,
    charged: usize,
    mirror_calls: u64,
}

impl World {
    fn set(
        &mut self,
        bytes: RangeInclusive<u64>,
        level: Level,
        allowed: fn(&Level, &Level) -> bool,
    ) {
        assert!(!bytes.is_empty());
        self.mirror_calls += 1;
        for (index, old) in (0..).zip(&mut self.mirror) {
            if bytes.contains(&(self.base + index)) {
                assert!(allowed(&level, old));
                *old = level;
            }
        }
    }
}

impl Effects for World {
    type Error = Status;

    fn charge(&mut self, _held: usize) -> Result {
        self.charged += 1;
        Ok(())
    }

    fn refund(&mut self) {
        self.charged -= 1;
    }

    fn raise(&mut self, bytes: RangeInclusive<u64>, level: Level) -> Result<bool> {
        let is_free = self.local.is_none_or(|byte| !bytes.contains(&byte));
        if is_free {
            self.set(bytes, level, Level::ge);
        }
        Ok(is_free)
    }

    fn lower(&mut self, bytes: RangeInclusive<u64>, level: Level) {
        self.set(bytes, level, Level::le);
    }

    fn confirm(&mut self) -> Result {
        (!self.fails_to_confirm)
            .then_some(())
            .ok_or(Status::UNSUCCESSFUL)
    }
}

/// The rules, on a list of locks with the oldest first.
#[derive(Clone, Default)]
struct Model(Vec<(Owner, Lock)>);

fn ends(range: Range) -> (u128, u128) {
    (
        range.offset.into(),
        u128::from(range.offset) + u128::from(range.length),
    )
}

fn overlap(first: Range, second: Range) -> bool {
    let (first, second) = (ends(first), ends(second));
    first.0 < second.1 && second.0 < first.1
}

impl Model {
    fn meeting(&self, owner: Owner, range: Range) -> impl Iterator<Item = &(Owner, Lock)> {
        let all = self.0.iter();
        all.filter(move |(other, lock)| other.stream == owner.stream && overlap(lock.range, range))
    }

    fn blocks_io(&self, owner: Owner, range: Range, is_write: bool) -> bool {
        self.meeting(owner, range).any(|(other, lock)| {
            let excludes = if lock.level == Shared {
                is_write
            } else {
                other.id != owner.id
            };
            excludes && !other.is_posix && range.length != 0
        })
    }

    fn lock(&mut self, owner: Owner, wanted: &[Lock], world: &World) -> Result<Option<Conflict>> {
        let mut trial = self.clone();
        for &new in wanted {
            if trial.meeting(owner, new.range).any(|(other, held)| {
                if other.id == owner.id {
                    new.level == Exclusive && !owner.is_posix
                } else {
                    new.level.max(held.level) == Exclusive
                }
            }) {
                return Ok(Some(Conflict::Client));
            }
            let local = world
                .local
                .filter(|_| owner.is_mirrored && new.range.length != 0);
            if local.is_some_and(|byte| overlap(new.range, range(byte, 1))) {
                return Ok(Some(Conflict::Local));
            }
            if owner.is_posix {
                trial.unlock(owner, new.range)?;
            }
            trial.0.push((owner, new));
        }
        if world.fails_to_confirm {
            return Err(Status::UNSUCCESSFUL);
        }
        *self = trial;
        Ok(None)
    }

    fn unlock(&mut self, owner: Owner, hole: Range) -> Result {
        if !owner.is_posix {
            let mut all = self.0.iter();
            let oldest = all.position(|(it, lock)| it.id == owner.id && lock.range == hole);
            self.0.remove(oldest.ok_or(Status::RANGE_NOT_LOCKED)?);
            return Ok(());
        }
        for (holder, lock) in core::mem::take(&mut self.0) {
            if holder.id != owner.id || !overlap(lock.range, hole) {
                self.0.push((holder, lock));
                continue;
            }
            let (own, hole) = (ends(lock.range), ends(hole));
            for (start, end) in [(own.0, hole.0), (hole.1, own.1)] {
                if start < end {
                    let range = range(start as u64, (end - start) as u64);
                    self.0.push((holder, Lock { range, ..lock }));
                }
            }
        }
        Ok(())
    }

    fn level(&self, byte: u64) -> Level {
        let all = self.0.iter();
        let on_byte =
            all.filter(|(it, lock)| it.is_mirrored && overlap(lock.range, range(byte, 1)));
        on_byte.map(|it| it.1.level).max().unwrap_or(Unlocked)
    }
}

fn range(offset: u64, length: u64) -> Range {
    Range::new(offset, length).unwrap()
}

fn owner(id: u64) -> Owner {
    Owner {
        id,
        stream: 0,
        is_posix: false,
        is_mirrored: true,
    }
}

fn draw(random: &mut fastrand::Rng, base: u64) -> Lock {
    let offset = random.u64(..BYTES);
    Lock {
        range: range(base + offset, random.u64(..=(BYTES - offset).min(9))),
        level: if random.bool() { Shared } else { Exclusive },
    }
}

#[test]
fn seeded_sequences_agree_with_a_list_of_locks() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let base = [0, u64::MAX - (BYTES - 1)][seed as usize % 2];
        let mirror = vec![Unlocked; BYTES as usize];
        let mut world = World {
            base,
            mirror,
            ..World::default()
        };
        let (mut table, mut model) = (Table::default(), Model::default());
        let mut owners = [0, 1, 2, 3].map(|id| Owner {
            id,
            stream: (random.u8(..5) == 0).into(),
            is_posix: random.u8(..3) == 0,
            is_mirrored: random.u8(..5) != 0,
        });
        for _ in 0..150 {
            let owner = owners[random.usize(..4)];
            match random.u8(..20) {
                0 => {
                    table.unlock_all(owner, &mut world);
                    model.0.retain(|it| it.0.id != owner.id);
                }
                1 => {
                    let to = random.u64(..);
                    table.move_stream(owner.stream, to);
                    let all = owners
                        .iter_mut()
                        .chain(model.0.iter_mut().map(|it| &mut it.0));
                    all.filter(|it| it.stream == owner.stream)
                        .for_each(|it| it.stream = to);
                }
                2..8 => {
                    let held = random.choice(&model.0).map(|it| (it.0, it.1.range));
                    let other = (owner, draw(&mut random, base).range);
                    let (owner, range) = held.filter(|_| random.bool()).unwrap_or(other);
                    let outcome = table.unlock(owner, range, &mut world);
                    assert_eq!(outcome, model.unlock(owner, range), "seed {seed}");
                }
                _ => {
                    let wanted: Vec<_> = (0..random.u8(1..4))
                        .map(|_| draw(&mut random, base))
                        .collect();
                    let byte = base + random.u64(..BYTES);
                    world.local = (model.level(byte) == Unlocked).then_some(byte);
                    world.fails_to_confirm = random.u8(..10) == 0;
                    let outcome = table.lock(owner, wanted.iter().copied().map(Ok), &mut world);
                    assert_eq!(outcome, model.lock(owner, &wanted, &world), "seed {seed}");
                }
            }
            let levels: Vec<_> = (0..BYTES).map(|index| model.level(base + index)).collect();
            assert_eq!(world.mirror, levels, "seed {seed}");
            assert_eq!(
                [table.len(), world.charged],
                [model.0.len(); 2],
                "seed {seed}"
            );
            for owner in owners {
                let (range, is_write) = (draw(&mut random, base).range, random.bool());
                let is_blocked = model.blocks_io(owner, range, is_write);
                assert_eq!(
                    table.blocks_io(owner, range, is_write),
                    is_blocked,
                    "seed {seed}"
                );
                let own = model.0.iter().filter(|it| it.0.id == owner.id);
                assert_eq!(table.count(owner.id), own.count());
                let on_stream = model.0.iter().filter(|it| it.0.stream == owner.stream);
                let first = on_stream.map(|it| it.1.range.offset).min();
                assert_eq!(table.first_offset(owner.stream), first);
            }
        }
    }
}

fn take(table: &mut Table, world: &mut World, id: u64, range: Range, level: Level) -> bool {
    let wanted = [Ok(Lock { range, level })].into_iter();
    table.lock(owner(id), wanted, world).unwrap().is_none()
}

#[test]
fn an_empty_range_conflicts_only_inside_another() {
    for (held, is_free) in [
        ((9, 2), false),
        ((10, 0), true),
        ((9, 1), true),
        ((10, 1), true),
    ] {
        let (table, world) = (&mut Table::default(), &mut World::default());
        assert!(take(table, world, 0, range(held.0, held.1), Exclusive));
        assert_eq!(take(table, world, 1, range(10, 0), Exclusive), is_free);
    }
    assert_eq!(Range::new(u64::MAX, 2), Err(Status::INVALID_LOCK_RANGE));
}

#[test]
fn a_request_that_runs_out_of_memory_leaves_nothing() {
    let wanted = [0, 4].map(|offset| {
        Ok(Lock {
            range: range(offset, 2),
            level: Exclusive,
        })
    });
    for allocations in 0..6 {
        let mirror = vec![Unlocked; 8];
        let (mut table, mut world) = (
            Table::default(),
            World {
                mirror,
                ..World::default()
            },
        );
        let outcome = with_allocations(allocations, || {
            table.lock(owner(0), wanted.into_iter(), &mut world)
        });
        assert_eq!(outcome, Err(Status::INSUFFICIENT_RESOURCES));
        assert_eq!((table.len(), world.charged), (0, 0));
        assert_eq!(world.mirror, [Unlocked; 8]);
        assert!(!table.blocks_io(owner(1), range(0, 8), true));
    }
}

#[test]
fn closing_an_open_touches_only_its_own_locks() {
    assert_proportional(|count| {
        let (table, world) = (&mut Table::default(), &mut World::default());
        (1..=count).for_each(|it| assert!(take(table, world, 0, range(2 * it, 1), Exclusive)));
        for _ in 0..count {
            for offset in [0, 2 * count + 2] {
                assert!(take(table, world, 1, range(offset, 1), Exclusive));
            }
            world.mirror_calls = 0;
            table.unlock_all(owner(1), world);
            assert_eq!(world.mirror_calls, 2);
        }
        table.unlock_all(owner(0), world);
        assert_eq!((table.len(), world.mirror_calls), (0, 3));
    });
}

#[test]
fn io_and_refusals_do_not_look_at_each_lock() {
    assert_proportional(|count| {
        let (table, world) = (&mut Table::default(), &mut World::default());
        (0..count).for_each(|it| assert!(take(table, world, 0, range(2 * it, 1), Exclusive)));
        for it in 0..count {
            assert!(!table.blocks_io(owner(0), range(0, 2 * count), true));
            assert!(!table.blocks_io(owner(1), range(2 * it + 1, 1), true));
            assert!(!take(table, world, 1, range(2 * it, 1), Shared));
        }
        (0..count).for_each(|it| table.unlock(owner(0), range(2 * it, 1), world).unwrap());
    });
}

#[test]
fn stacked_locks_cost_in_proportion() {
    assert_proportional(|count| {
        let (table, world) = (&mut Table::default(), &mut World::default());
        (0..count).for_each(|it| assert!(take(table, world, it, range(it, count), Shared)));
        (0..count).for_each(|it| assert!(!table.blocks_io(owner(it), range(it, count), false)));
        (0..count).for_each(|it| table.unlock_all(owner(it), world));
        assert_eq!(world.mirror_calls, 2 * count);
    });
}
