// SPDX-License-Identifier: GPL-2.0

//! An ordered map in which each subtree keeps a summary of its entries.
//!
//! A search skips the subtrees whose summary rules them out, so questions such as "which lock
//! overlaps this range" or "which open denies writing" take logarithmic time. The kernel crate's
//! `RBTree` keeps no summaries, and Cargo could not build it.
//!
//! It is an AVL tree. Its functions recurse, at most 23 deep for 65,536 entries.

use crate::Result;
use core::{
    cmp::Ordering,
    ops::{Bound, Deref, DerefMut, RangeBounds, RangeInclusive},
};

/// Where a tree gets its memory.
pub trait Heap {
    type Box<T>: DerefMut<Target = T>;

    fn allocate<T>(value: T) -> Result<Self::Box<T>>;
}

/// What is known of a set of entries. The default stands for the empty set.
pub(crate) trait Summary: Copy + Default {
    fn merge(self, other: Self) -> Self;
}

impl Summary for () {
    fn merge(self, _other: Self) {}
}

/// What a tree holds. No two entries of one tree have the same key.
pub(crate) trait Entry {
    type Key: Copy + Ord;
    type Summary: Summary;

    fn key(&self) -> Self::Key;
    fn summary(&self) -> Self::Summary;
}

/// A key and a value, for a tree that is only an index.
impl<K: Copy + Ord, V> Entry for (K, V) {
    type Key = K;
    type Summary = ();

    fn key(&self) -> K {
        self.0
    }

    fn summary(&self) {}
}

type Link<E, H> = Option<Slot<E, H>>;

struct Node<E: Entry, H: Heap> {
    left: Link<E, H>,
    right: Link<E, H>,
    entry: E,
    /// Of `entry` and all below it.
    summary: E::Summary,
    height: u8,
}

/// An entry with its memory. Once that is allocated, inserting it cannot fail.
pub(crate) struct Slot<E: Entry, H: Heap>(H::Box<Node<E, H>>);

impl<E: Entry, H: Heap> Deref for Slot<E, H> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.0.entry
    }
}

impl<E: Entry, H: Heap> DerefMut for Slot<E, H> {
    fn deref_mut(&mut self) -> &mut E {
        &mut self.0.entry
    }
}

impl<E: Entry, H: Heap> Slot<E, H> {
    pub(crate) fn new(entry: E) -> Result<Self> {
        let node = Node {
            left: None,
            right: None,
            entry,
            summary: Default::default(),
            height: 1,
        };
        H::allocate(node).map(Self)
    }

    fn child(&mut self, is_left: bool) -> &mut Link<E, H> {
        if is_left {
            &mut self.0.left
        } else {
            &mut self.0.right
        }
    }

    fn child_heights(&self) -> [u8; 2] {
        [&self.0.left, &self.0.right].map(|link| link.as_ref().map_or(0, |it| it.0.height))
    }

    fn refresh(&mut self) {
        let [left, right] = self.child_heights();
        let node = &mut *self.0;
        node.height = left.max(right).saturating_add(1);
        let below = summary(&node.left).merge(summary(&node.right));
        node.summary = below.merge(node.entry.summary());
    }

    /// Lets a child take its place.
    fn rotate(&mut self, is_left: bool) {
        if let Some(mut other) = self.child(is_left).take() {
            *self.child(is_left) = other.child(!is_left).take();
            self.refresh();
            core::mem::swap(self, &mut other);
            *self.child(!is_left) = Some(other);
            self.refresh();
        }
    }

    fn rebalance(&mut self) {
        let [left, right] = self.child_heights();
        if left.abs_diff(right) < 2 {
            return self.refresh();
        }
        let is_left = left > right;
        if let Some(taller) = self.child(is_left) {
            let [left, right] = taller.child_heights();
            if left != right && (left > right) != is_left {
                taller.rotate(!is_left);
            }
        }
        self.rotate(is_left);
    }
}

fn summary<E: Entry, H: Heap>(link: &Link<E, H>) -> E::Summary {
    link.as_ref().map(|it| it.0.summary).unwrap_or_default()
}

fn insert<E: Entry, H: Heap>(link: &mut Link<E, H>, new: Slot<E, H>) {
    let Some(top) = link else {
        return link.insert(new).refresh();
    };
    let is_left = new.key() < top.key();
    insert(top.child(is_left), new);
    top.rebalance();
}

fn remove_first<E: Entry, H: Heap>(link: &mut Link<E, H>) -> Link<E, H> {
    let top = link.as_mut()?;
    if let Some(first) = remove_first(&mut top.0.left) {
        top.rebalance();
        return Some(first);
    }
    let rest = top.0.right.take();
    core::mem::replace(link, rest)
}

fn remove<E: Entry, H: Heap>(link: &mut Link<E, H>, key: &E::Key) -> Link<E, H> {
    let top = link.as_mut()?;
    let order = key.cmp(&top.key());
    if order.is_ne() {
        let removed = remove(top.child(order.is_lt()), key);
        top.rebalance();
        return removed;
    }
    let (left, mut right) = (top.0.left.take(), top.0.right.take());
    let Some(mut successor) = remove_first(&mut right) else {
        return core::mem::replace(link, left);
    };
    (successor.0.left, successor.0.right) = (left, right);
    successor.rebalance();
    link.replace(successor)
}

fn update<E: Entry, H: Heap>(link: &mut Link<E, H>, key: &E::Key, change: &mut dyn FnMut(&mut E)) {
    if let Some(top) = link {
        match key.cmp(&top.key()) {
            Ordering::Equal => change(top),
            order => update(top.child(order.is_lt()), key, change),
        }
        top.refresh();
    }
}

fn find<'a, E: Entry, H: Heap>(
    link: &'a Link<E, H>,
    start: Bound<&E::Key>,
    last: &E::Key,
    wanted: &impl Fn(&E::Summary) -> bool,
) -> Option<&'a E> {
    let node = &*link.as_ref()?.0;
    if !wanted(&node.summary) {
        return None;
    }
    let key = node.entry.key();
    if (start, Bound::Unbounded).contains(&key) {
        let earlier = find(&node.left, start, last, wanted);
        if earlier.is_some() || key > *last {
            return earlier;
        }
        if wanted(&node.entry.summary()) {
            return Some(&node.entry);
        }
    }
    find(&node.right, start, last, wanted)
}

/// A bound is `None` once the whole subtree is known to be within it.
fn summarize<E: Entry, H: Heap>(
    link: &Link<E, H>,
    first: Option<&E::Key>,
    last: Option<&E::Key>,
) -> E::Summary {
    let Some(top) = link.as_ref().filter(|_| first.is_some() || last.is_some()) else {
        return summary(link);
    };
    let (node, key) = (&*top.0, top.key());
    if first.is_some_and(|first| key < *first) {
        summarize(&node.right, first, last)
    } else if last.is_some_and(|last| key > *last) {
        summarize(&node.left, first, last)
    } else {
        summarize(&node.left, first, None)
            .merge(node.entry.summary())
            .merge(summarize(&node.right, None, last))
    }
}

/// Entries in the order of their keys.
pub(crate) struct SummaryTree<E: Entry, H: Heap>(Link<E, H>);

impl<E: Entry, H: Heap> Default for SummaryTree<E, H> {
    fn default() -> Self {
        Self(None)
    }
}

impl<E: Entry, H: Heap> SummaryTree<E, H> {
    pub(crate) fn insert(&mut self, slot: Slot<E, H>) {
        insert(&mut self.0, slot);
    }

    pub(crate) fn remove(&mut self, key: E::Key) -> Option<Slot<E, H>> {
        remove(&mut self.0, &key)
    }

    pub(crate) fn get(&self, key: E::Key) -> Option<&E> {
        let mut top = self.0.as_ref()?;
        loop {
            top = match key.cmp(&top.key()) {
                Ordering::Less => top.0.left.as_ref()?,
                Ordering::Equal => return Some(top),
                Ordering::Greater => top.0.right.as_ref()?,
            };
        }
    }

    /// Changes an entry, which must keep its key.
    pub(crate) fn update<T>(&mut self, key: E::Key, change: impl FnOnce(&mut E) -> T) -> Option<T> {
        let (mut change, mut outcome) = (Some(change), None);
        update(&mut self.0, &key, &mut |entry| {
            outcome = change.take().map(|change| change(entry));
        });
        outcome
    }

    /// The first entry from `start` to `last` whose summary is `wanted`. That must also accept the
    /// summary of every set that has such an entry.
    pub(crate) fn find(
        &self,
        start: Bound<E::Key>,
        last: E::Key,
        wanted: impl Fn(&E::Summary) -> bool,
    ) -> Option<&E> {
        find(&self.0, start.as_ref(), &last, &wanted)
    }

    /// The first entry within `keys`.
    pub(crate) fn first(&self, keys: RangeInclusive<E::Key>) -> Option<&E> {
        self.find(Bound::Included(*keys.start()), *keys.end(), |_| true)
    }

    /// All entries that [`Self::find`] would find, one after another.
    pub(crate) fn filter(
        &self,
        keys: RangeInclusive<E::Key>,
        wanted: impl Fn(&E::Summary) -> bool,
    ) -> impl Iterator<Item = &E> {
        let (mut start, last) = (Bound::Included(*keys.start()), *keys.end());
        core::iter::from_fn(move || {
            let entry = find(&self.0, start.as_ref(), &last, &wanted)?;
            start = Bound::Excluded(entry.key());
            Some(entry)
        })
    }

    pub(crate) fn summarize(&self, keys: RangeInclusive<E::Key>) -> E::Summary {
        summarize(&self.0, Some(keys.start()), Some(keys.end()))
    }

    /// The summary of all entries.
    pub(crate) fn summary(&self) -> E::Summary {
        summary(&self.0)
    }
}

#[cfg(test)]
pub(crate) mod tests;
