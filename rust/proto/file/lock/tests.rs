// SPDX-License-Identifier: GPL-2.0

use super::*;

/// The bytes of the model lie at both ends of the offsets.
const BASES: [u64; 2] = [0, u64::MAX - 31];

fn draw(random: &mut fastrand::Rng, base: u64) -> Lock {
    let offset = random.u64(..32);
    let range = Range::new(base + offset, random.u64(1..=(32 - offset).min(9))).unwrap();
    Lock {
        range,
        owner: random.u64(..3),
        exclusive: random.bool(),
    }
}

fn covers(lock: &Lock, byte: u64) -> bool {
    byte >= lock.range.offset && byte - lock.range.offset < lock.range.length
}

fn table(random: &mut fastrand::Rng, base: u64) -> Vec<Lock> {
    let mut held: Vec<Lock> = Vec::new();
    for _ in 0..12 {
        let new = draw(random, base);
        if !held.iter().any(|lock| lock.blocks_lock(&new)) {
            held.push(new);
        }
    }
    held
}

#[test]
fn a_byte_has_one_exclusive_owner_who_alone_may_use_it() {
    for seed in 0..2000 {
        let (mut random, base) = (fastrand::Rng::with_seed(seed), BASES[seed as usize % 2]);
        let held = table(&mut random, base);
        for byte in base..=base + 31 {
            let on_byte = || held.iter().filter(|lock| covers(lock, byte));
            let owners: Vec<_> = on_byte()
                .filter(|lock| lock.exclusive)
                .map(|l| l.owner)
                .collect();
            assert!(owners.len() <= 1);
            assert!(owners
                .iter()
                .all(|&owner| on_byte().all(|lock| lock.owner == owner)));
            let range = Range::new(byte, 1).unwrap();
            let blocked = |write| held.iter().any(|lock| lock.blocks_io(range, 0, write));
            assert_eq!(blocked(false), owners.iter().any(|&owner| owner != 0));
            assert_eq!(
                blocked(true),
                blocked(false) || on_byte().any(|lock| !lock.exclusive)
            );
        }
    }
}

#[test]
fn runs_give_each_byte_its_strongest_lock_once() {
    for seed in 0..2000 {
        let (mut random, base) = (fastrand::Rng::with_seed(seed), BASES[seed as usize % 2]);
        let held = table(&mut random, base);
        let (first, last) = draw(&mut random, base).range.bytes().unwrap();
        let level = |byte| {
            let strongest = held
                .iter()
                .filter(|l| covers(l, byte))
                .map(|l| l.exclusive)
                .max();
            strongest.map_or(Level::Unlocked, |x| {
                if x {
                    Level::Exclusive
                } else {
                    Level::Shared
                }
            })
        };
        let flattened = runs(held.iter().copied(), (first, last))
            .flat_map(|(start, end, level)| (start..=end).map(move |byte| (byte, level)));
        assert!(flattened.eq((first..=last).map(|byte| (byte, level(byte)))));
    }
}

#[test]
fn an_empty_range_conflicts_only_inside_another() {
    let range = |offset, length| Range::new(offset, length).unwrap();
    assert!(range(10, 0).overlaps(range(9, 2)));
    for other in [range(10, 0), range(9, 1), range(10, 1)] {
        assert!(!range(10, 0).overlaps(other));
    }
    assert!(!range(0, 0).overlaps(range(0, u64::MAX)));
    assert_eq!(Range::new(u64::MAX, 2), Err(Status::INVALID_LOCK_RANGE));
}

#[test]
fn only_a_recorded_sequence_is_a_replay() {
    let mut sequences = Sequences::default();
    [0x001, 0x401, 0x411]
        .into_iter()
        .for_each(|sequence| sequences.record(sequence));
    let replays = [0x001, 0x411, 0x401, 0x402, 0x401].map(|sequence| sequences.is_replay(sequence));
    assert_eq!(replays, [false, false, true, false, false]);
}
