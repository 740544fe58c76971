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

/// For the first look at a share, which may have to wake a disk or an automounter. The module
/// waits 30 seconds for the helper.
const FIRST_WAIT: Duration = Duration::from_secs(25);
/// For the others. While one look has taken longer than this, the share is refused at once.
const FURTHER_WAIT: Duration = Duration::from_secs(3);
const SILENT: &str = "its storage does not answer";

/// The looks that are under way: for each share, when they began.
#[derive(Default)]
pub struct Directories(Arc<Mutex<HashMap<String, Vec<Instant>>>>);

impl Directories {
    /// Fails, with the reason, unless `path` can be served now.
    pub fn check(&self, share: &str, path: &str) -> Result<(), String> {
        let path = path.to_owned();
        self.look(&share.to_lowercase(), move || {
            availability::check_directory(&path)
        })
    }

    fn look(
        &self,
        share: &str,
        check: impl FnOnce() -> Result<(), String> + Send + 'static,
    ) -> Result<(), String> {
        let (mut looks, start) = (lock(&self.0), Instant::now());
        let wait = match looks.get(share).and_then(|starts| starts.first()) {
            None => FIRST_WAIT,
            Some(oldest) if oldest.elapsed() < FURTHER_WAIT => FURTHER_WAIT,
            Some(_) => return Err(SILENT.into()),
        };
        let (all, name, (sender, receiver)) = (self.0.clone(), share.to_owned(), mpsc::channel());
        let look = move || {
            let verdict = check();
            let mut looks = lock(&all);
            if let Some(starts) = looks.get_mut(&name) {
                starts.retain(|&it| it != start);
            }
            looks.retain(|_, starts| !starts.is_empty());
            sender.send(verdict)
        };
        let spawned = thread::Builder::new().spawn(look);
        spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
        looks.entry(share.into()).or_default().push(start);
        drop(looks);
        let verdict = receiver.recv_timeout(wait);
        verdict.unwrap_or_else(|_| Err(SILENT.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_that_hangs_is_refused_unseen_until_it_answers() {
        let directories = Directories::default();
        let (release, released) = mpsc::channel();
        let (begin, begun) = mpsc::channel();
        thread::scope(|scope| {
            let first = scope.spawn(|| {
                directories.look("dead", move || {
                    begin.send(()).unwrap();
                    released.recv().unwrap()
                })
            });
            begun.recv().unwrap();
            lock(&directories.0).get_mut("dead").unwrap()[0] -= FURTHER_WAIT;
            let unseen = directories.look("dead", || Ok(()));
            assert_eq!(unseen, Err(SILENT.into()));
            assert_eq!(directories.look("other", || Ok(())), Ok(()));
            lock(&directories.0).get_mut("dead").unwrap()[0] += FURTHER_WAIT;
            release.send(Ok(())).unwrap();
            assert_eq!(first.join().unwrap(), Ok(()));
        });
        assert_eq!(directories.look("dead", || Ok(())), Ok(()));
        assert!(lock(&directories.0).is_empty());
    }
}
