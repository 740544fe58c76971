// SPDX-License-Identifier: GPL-2.0

//! A table of what clients have begun and may never finish.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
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

struct Table<K, V> {
    entries: HashMap<K, Entry<V>>,
    /// The keys of each address that has any, the oldest first.
    of_peer: HashMap<IpAddr, BTreeSet<(Instant, K)>>,
}

/// A bounded map whose entries expire, and count against the address that they are for.
pub struct Expiring<K, V> {
    table: Mutex<Table<K, V>>,
    lifetime: Duration,
}

/// A panic while answering one upcall must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Copy + Ord + Hash, V> Table<K, V> {
    fn remove(&mut self, key: K) -> Option<Entry<V>> {
        let entry = self.entries.remove(&key)?;
        let keys = self.of_peer.get_mut(&entry.peer)?;
        keys.remove(&(entry.touched, key));
        if keys.is_empty() {
            self.of_peer.remove(&entry.peer);
        }
        Some(entry)
    }

    fn least_worth(&self, lifetime: Duration) -> Option<K> {
        let now = Instant::now();
        let oldest_of_each = self.of_peer.values().filter_map(|keys| {
            let &(touched, key) = keys.first()?;
            Some((now - touched < lifetime, Reverse(keys.len()), touched, key))
        });
        oldest_of_each.min().map(|(.., key)| key)
    }
}

impl<K: Copy + Ord + Hash, V> Expiring<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        let (entries, of_peer) = Default::default();
        Self {
            table: Mutex::new(Table { entries, of_peer }),
            lifetime,
        }
    }

    pub fn take(&self, key: K) -> Option<V> {
        let entry = lock(&self.table).remove(key)?;
        (entry.touched.elapsed() < self.lifetime).then_some(entry.value)
    }

    /// A full table gives up an expired entry, or else the oldest of the address that has the most,
    /// so that a flood from one address does not push out the others.
    pub fn put(&self, key: K, peer: IpAddr, value: V) {
        let (mut table, touched) = (lock(&self.table), Instant::now());
        table.remove(key);
        if table.entries.len() >= CAPACITY {
            if let Some(victim) = table.least_worth(self.lifetime) {
                table.remove(victim);
            }
        }
        let entry = Entry {
            value,
            peer,
            touched,
        };
        table.entries.insert(key, entry);
        let keys = table.of_peer.entry(peer).or_default();
        keys.insert((touched, key));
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
        assert_eq!(lock(&table.table).entries.len(), CAPACITY);
        assert_eq!(table.take(0), Some("patient"));
    }

    #[test]
    fn a_newcomer_takes_its_room_from_the_flood() {
        let table = Expiring::new(Duration::MAX);
        (2..CAPACITY + 2).for_each(|key| table.put(key, [10, 0, 0, 2].into(), "flood"));
        table.put(0, [10, 0, 0, 1].into(), "first");
        table.put(1, [10, 0, 0, 1].into(), "second");
        assert_eq!(
            [0, 1, 2, 3, 4].map(|key| table.take(key)),
            [Some("first"), Some("second"), None, None, Some("flood")]
        );
    }

    #[test]
    fn an_address_is_forgotten_with_its_last_entry() {
        let table = Expiring::new(Duration::MAX);
        table.put(0, [10, 0, 0, 1].into(), "replaced");
        table.put(0, [10, 0, 0, 2].into(), "kept");
        assert_eq!(table.take(0), Some("kept"));
        assert!(lock(&table.table).of_peer.is_empty());
    }

    #[test]
    fn entries_expire() {
        let table = Expiring::new(Duration::ZERO);
        table.put(0, [10, 0, 0, 1].into(), ());
        assert_eq!(table.take(0), None);
    }
}
