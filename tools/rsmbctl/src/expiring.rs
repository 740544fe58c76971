// SPDX-License-Identifier: GPL-2.0

//! A table of what clients have begun and may never finish.

use std::{
    collections::HashMap,
    hash::Hash,
    net::IpAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

const CAPACITY: usize = 4096;

struct Entry<V> {
    value: V,
    peer: IpAddr,
    touched: Instant,
}

pub struct Expiring<K, V> {
    entries: Mutex<HashMap<K, Entry<V>>>,
    lifetime: Duration,
}

/// A panic while answering one upcall must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Copy + Eq + Hash, V> Expiring<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            entries: Mutex::default(),
            lifetime,
        }
    }

    pub fn take(&self, key: K) -> Option<V> {
        let entry = lock(&self.entries).remove(&key)?;
        (entry.touched.elapsed() < self.lifetime).then_some(entry.value)
    }

    /// A full table gives up an expired entry, or else the peer's own oldest, so that a flood
    /// from one address does not push out the others.
    pub fn put(&self, key: K, peer: IpAddr, value: V) {
        let (mut entries, touched) = (lock(&self.entries), Instant::now());
        if entries.len() >= CAPACITY {
            let worth = |entry: &Entry<V>| {
                (
                    touched - entry.touched < self.lifetime,
                    entry.peer != peer,
                    entry.touched,
                )
            };
            let victim = entries.iter().min_by_key(|(_, entry)| worth(entry));
            if let Some((&victim, _)) = victim {
                entries.remove(&victim);
            }
        }
        entries.insert(
            key,
            Entry {
                value,
                peer,
                touched,
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_pushes_out_only_its_own() {
        let table = Expiring::new(Duration::MAX);
        table.put(0, [10, 0, 0, 1].into(), "patient");
        (1..=CAPACITY).for_each(|key| table.put(key, [10, 0, 0, 2].into(), "flood"));
        assert_eq!(lock(&table.entries).len(), CAPACITY);
        assert_eq!(table.take(0), Some("patient"));
    }

    #[test]
    fn entries_expire() {
        let table = Expiring::new(Duration::ZERO);
        table.put(0, [10, 0, 0, 1].into(), ());
        assert_eq!(table.take(0), None);
    }
}
