// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::Status;
use std::{cell::Cell, collections::BTreeMap};

thread_local! {
    static STEPS: Cell<u64> = const { Cell::new(0) };
    static ALLOCATIONS_LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// A heap that counts each use of its memory, and can run out.
pub(crate) struct TestHeap;

pub(crate) struct Counted<T>(Box<T>);

impl<T> Deref for Counted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        STEPS.set(STEPS.get() + 1);
        &self.0
    }
}

impl<T> DerefMut for Counted<T> {
    fn deref_mut(&mut self) -> &mut T {
        STEPS.set(STEPS.get() + 1);
        &mut self.0
    }
}

impl Heap for TestHeap {
    type Box<T> = Counted<T>;

    fn allocate<T>(value: T) -> Result<Counted<T>> {
        let left = ALLOCATIONS_LEFT.get().checked_sub(1);
        ALLOCATIONS_LEFT.set(left.ok_or(Status::INSUFFICIENT_RESOURCES)?);
        Ok(Counted(Box::new(value)))
    }
}

/// Runs `work` with memory for only so many allocations.
pub(crate) fn with_allocations<T>(count: u64, work: impl FnOnce() -> T) -> T {
    ALLOCATIONS_LEFT.set(count);
    let outcome = work();
    ALLOCATIONS_LEFT.set(u64::MAX);
    outcome
}

/// Fails if `work` on 5,000 things takes more than 15 times the steps that it takes on 500.
#[track_caller]
pub(crate) fn assert_proportional(work: impl Fn(u64)) {
    let [few, many] = [500, 5000].map(|count| {
        let before = STEPS.get();
        work(count);
        STEPS.get() - before
    });
    assert!(few >= 500 && many <= 15 * few, "{few} steps, then {many}");
}

struct Item(u16, u8);

impl Summary for u8 {
    fn merge(self, other: u8) -> u8 {
        self | other
    }
}

impl Entry for Item {
    type Key = u16;
    type Summary = u8;

    fn key(&self) -> u16 {
        self.0
    }

    fn summary(&self) -> u8 {
        self.1
    }
}

fn checked_height(link: &Link<Item, TestHeap>) -> u8 {
    link.as_ref().map_or(0, |top| {
        let (left, right) = (checked_height(&top.0.left), checked_height(&top.0.right));
        assert!(left.abs_diff(right) <= 1);
        assert_eq!(top.0.height, left.max(right) + 1);
        top.0.height
    })
}

#[test]
fn it_agrees_with_a_plain_map_and_stays_balanced() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut tree, mut map) = (SummaryTree::<Item, TestHeap>::default(), BTreeMap::new());
        for _ in 0..600 {
            let (key, bit) = (random.u16(..200), 1 << random.u8(..8));
            let is_new = !map.contains_key(&key);
            if is_new {
                tree.insert(Slot::new(Item(key, bit)).unwrap());
                map.insert(key, bit);
            } else if random.bool() {
                let old = tree.update(key, |it| core::mem::replace(&mut it.1, bit));
                assert_eq!(old, map.insert(key, bit));
            } else {
                assert_eq!(tree.remove(key).map(|it| it.1), map.remove(&key));
            }
            checked_height(&tree.0);
            let first = random.u16(..200);
            let keys = first..=first + random.u16(..40);
            assert_eq!(tree.get(first).map(|it| &it.1), map.get(&first));
            let within = || map.range(keys.clone());
            let all = within().fold(0, |all, (_, one)| all | one);
            assert_eq!(tree.summarize(keys.clone()), all);
            let found = tree.filter(keys.clone(), |it| it & bit != 0).map(|it| it.0);
            assert!(found.eq(within().filter(|it| *it.1 == bit).map(|it| *it.0)));
        }
    }
}
