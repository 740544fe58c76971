// SPDX-License-Identifier: GPL-2.0

//! winbind's earlier answers. They spare it questions, and stand in for it while it is away.

use super::Result;
use crate::expiring::lock;
use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

const FRESH: Duration = Duration::from_secs(60);
const CAPACITY: usize = 1 << 16;

/// The latest answer to each question of one kind.
pub struct Memory<K, V>(Mutex<BTreeMap<K, (Instant, V)>>);

impl<K, V> Default for Memory<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Clone> Memory<K, V> {
    /// Like [`Self::renew`], unless the answer is fresh.
    pub fn get(&self, key: K, ask: impl FnOnce() -> Result<V>) -> Result<V> {
        let known = lock(&self.0).get(&key).cloned();
        match known {
            Some((time, value)) if time.elapsed() < FRESH => Ok(value),
            _ => self.renew(key, ask),
        }
    }

    /// Calls `ask`. If that fails, an answer of any age will do.
    pub fn renew(&self, key: K, ask: impl FnOnce() -> Result<V>) -> Result<V> {
        match ask() {
            Ok(value) => {
                self.put(key, value.clone());
                Ok(value)
            }
            Err(error) => self.last(&key).ok_or(error),
        }
    }

    pub fn last(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key).map(|(_, value)| value.clone())
    }

    /// A full memory forgets its older half.
    pub fn put(&self, key: K, value: V) {
        let mut answers = lock(&self.0);
        if answers.len() >= CAPACITY {
            let mut times: Vec<_> = answers.values().map(|(time, _)| *time).collect();
            let median = *times.select_nth_unstable(CAPACITY / 2).1;
            answers.retain(|_, (time, _)| *time > median);
        }
        answers.insert(key, (Instant::now(), value));
    }
}

impl<K: Ord, V: Clone> Memory<K, Option<V>> {
    /// `answer`, or if that is None the last one. When an id mapping's backend fails, winbind
    /// reports success, and no mapping.
    pub fn or_last(&self, key: &K, answer: Option<V>) -> Option<V> {
        answer.or_else(|| self.last(key)?)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Error, *};

    #[test]
    fn an_old_answer_counts_only_while_there_is_no_new_one() {
        let memory = Memory::default();
        assert_eq!(memory.get(1, || Err(Error::Failed)), Err(Error::Failed));
        assert_eq!(memory.get(1, || Ok("first")), Ok("first"));
        assert_eq!(memory.get(1, || Ok("unasked")), Ok("first"));
        lock(&memory.0).get_mut(&1).unwrap().0 -= FRESH;
        assert_eq!(memory.get(1, || Err(Error::Failed)), Ok("first"));
        assert_eq!(memory.get(1, || Ok("second")), Ok("second"));
        assert_eq!(memory.renew(1, || Ok("third")), Ok("third"));
    }

    #[test]
    fn a_mapping_is_replaced_only_by_another() {
        let memory = Memory::default();
        let learn = |answer| memory.renew(1, || Ok(memory.or_last(&1, answer))).unwrap();
        let known = [None, Some(7), None, Some(8)].map(learn);
        assert_eq!(known, [None, Some(7), Some(7), Some(8)]);
    }

    #[test]
    fn it_is_bounded() {
        let memory = Memory::default();
        (0..=CAPACITY).for_each(|key| memory.put(key, ()));
        assert!(lock(&memory.0).len() < CAPACITY);
        assert_eq!((memory.last(&0), memory.last(&CAPACITY)), (None, Some(())));
    }
}
