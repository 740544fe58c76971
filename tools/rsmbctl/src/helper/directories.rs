// SPDX-License-Identifier: GPL-2.0

//! Looks at a share's directory before an upcall uses it, in a thread that may hang.
//!
//! The clients of a share on a dead NFS server would otherwise take all of the helper's workers,
//! and nobody could log on.

use crate::{availability, expiring::lock};
use std::{
    collections::HashMap,
    sync::{mpsc, Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

/// A look may have to wake a disk or an automounter. The module waits 30 seconds for the helper.
const LONG_WAIT: Duration = Duration::from_secs(25);
/// With this many looks under way, a new one gets only the short wait.
const MAX_LONG_WAITS: usize = 4;
/// While a look at a path has taken longer than this, that path is refused at once.
const SHORT_WAIT: Duration = Duration::from_secs(3);
const SILENT: &str = "its storage does not answer";

/// The looks that are under way: for each path, when they began.
#[derive(Default)]
pub struct Directories(Arc<Mutex<HashMap<String, Vec<Instant>>>>);

impl Directories {
    /// Fails, with the reason, unless `path` can be served now.
    pub fn check(&self, path: &str) -> Result<(), String> {
        self.look(path, availability::check_directory)
    }

    fn look(
        &self,
        path: &str,
        check: impl FnOnce(&str) -> Result<(), String> + Send + 'static,
    ) -> Result<(), String> {
        let (mut looks, start) = (lock(&self.0), Instant::now());
        let wait = match looks.get(path).and_then(|starts| starts.first()) {
            Some(oldest) if oldest.elapsed() >= SHORT_WAIT => return Err(SILENT.into()),
            None if looks.len() < MAX_LONG_WAITS => LONG_WAIT,
            _ => SHORT_WAIT,
        };
        let (all, own_path) = (self.0.clone(), path.to_owned());
        let (sender, receiver) = mpsc::channel();
        let look = move || {
            let verdict = check(&own_path);
            let mut looks = lock(&all);
            if let Some(starts) = looks.get_mut(&own_path) {
                starts.retain(|&it| it != start);
            }
            looks.retain(|_, starts| !starts.is_empty());
            sender.send(verdict)
        };
        let spawned = thread::Builder::new().spawn(look);
        spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
        looks.entry(path.into()).or_default().push(start);
        drop(looks);
        let verdict = receiver.recv_timeout(wait);
        verdict.unwrap_or_else(|_| Err(SILENT.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_hangs_is_refused_unseen_until_it_answers() {
        let directories = Directories::default();
        let (release, released) = mpsc::channel();
        let (begin, begun) = mpsc::channel();
        thread::scope(|scope| {
            let first = scope.spawn(|| {
                directories.look("dead", move |_| {
                    begin.send(()).unwrap();
                    released.recv().unwrap()
                })
            });
            begun.recv().unwrap();
            lock(&directories.0).get_mut("dead").unwrap()[0] -= SHORT_WAIT;
            let unseen = directories.look("dead", |_| Ok(()));
            assert_eq!(unseen, Err(SILENT.into()));
            assert_eq!(directories.look("other", |_| Ok(())), Ok(()));
            lock(&directories.0).get_mut("dead").unwrap()[0] += SHORT_WAIT;
            release.send(Ok(())).unwrap();
            assert_eq!(first.join().unwrap(), Ok(()));
        });
        assert_eq!(directories.look("dead", |_| Ok(())), Ok(()));
        assert!(lock(&directories.0).is_empty());
    }
}
