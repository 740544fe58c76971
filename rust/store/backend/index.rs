// SPDX-License-Identifier: GPL-2.0

//! Case-insensitive lookup on file systems that have none.
//!
//! An index holds the names of a directory at one version. The server's own changes carry it on
//! to the next, and anyone else's make it stale. It may hold names that are gone, so each hit is
//! looked up; it lacks none, so a miss is final.

use super::{
    context::Backend,
    index_cache::{names::Names, Index, Shard},
};
use crate::{
    error::{if_permitted, Result},
    services::Event,
};
use kapi::vfs::{Change, DirectoryVersion, File, Mode, Path};
use kernel::{prelude::*, sync::MutexGuard};

const INDEXES_PER_SHARD: usize = 4;
/// An index is rebuilt once more than half of its names, and at least this many, are gone.
const MIN_GARBAGE: usize = 1024;

/// A directory whose index is locked. While this is held, the server makes no other change to the
/// directory's names.
pub(crate) struct Directory<'a> {
    backend: &'a Backend,
    path: &'a Path,
    shard: MutexGuard<'a, Shard>,
}

/// The entry with exactly this name, if there is one.
pub(crate) fn exact_child(directory: &Path, name: &[u8]) -> Result<Option<Path>> {
    match directory.child(name) {
        Err(ENOENT) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl<'a> Directory<'a> {
    pub(crate) fn lock(backend: &'a Backend, path: &'a Path) -> Self {
        let shard = backend.indexes.shards.lock(&path.inode_key());
        Self {
            backend,
            path,
            shard,
        }
    }

    /// The directory's index if it is at `version`. Any other is dropped.
    fn take(&mut self, version: Option<DirectoryVersion>) -> Option<Index> {
        let (key, indexes) = (self.path.inode_key(), &mut self.shard.indexes);
        let position = indexes.iter().position(|index| index.directory == key)?;
        indexes
            .remove(position)
            .ok()
            .filter(|index| Some(index.version) == version)
    }

    fn keep(&mut self, index: Index) {
        if self.shard.indexes.len() == INDEXES_PER_SHARD {
            drop(self.shard.indexes.remove(0));
        }
        // Without it the next lookup is only slower.
        let _ = self.shard.indexes.push(index, GFP_KERNEL);
    }

    /// Offers each name until `accept` returns false. A user needs no right to list the directory.
    fn scan(&self, mut accept: impl FnMut(&[u8]) -> Result<bool>) -> Result {
        self.backend.meter.record(Event::DirectoryScan);
        let mut result = Ok(true);
        let mut read = |mut directory: File| {
            directory.read_directory(|entry| {
                result = accept(entry.name);
                matches!(result, Ok(true))
            })
        };
        let open = || File::open(self.path, Mode::Read);
        match if_permitted(open())? {
            Some(directory) => read(directory)?,
            None => self.backend.privileged.apply(|| read(open()?))?,
        }
        result.map(drop)
    }

    /// Reads the directory into a new index. Returns `None` if the names do not fit in memory, or
    /// cannot be read; a plain scan then tells which.
    fn build(&self, version: DirectoryVersion) -> Option<Index> {
        let (mut names, budget) = (Names::new(), self.backend.indexes.budget);
        let scanned = self.scan(|name| names.insert(name).map(|_| names.memory() <= budget));
        let directory = self.path.inode_key();
        (scanned.is_ok() && names.memory() <= budget).then_some(Index {
            directory,
            version,
            names,
            garbage: 0,
        })
    }

    /// The entry that clients take for `name`, looked up with the applied credentials.
    pub(crate) fn find(&mut self, name: &[u8]) -> Result<Option<Path>> {
        let version = self.path.version();
        let Some(index) = self.take(version).or_else(|| self.build(version?)) else {
            return self.find_by_scan(name);
        };
        let mut entries = index
            .names
            .like(name)
            .map(|name| exact_child(self.path, name));
        let found = entries.find_map(Result::transpose).transpose();
        drop(entries);
        self.keep(index);
        found
    }

    fn find_by_scan(&self, name: &[u8]) -> Result<Option<Path>> {
        let mut found = KVec::new();
        let scanned = self.scan(|candidate| {
            if proto::names::equal(candidate, name) {
                found.extend_from_slice(candidate, GFP_KERNEL)?;
            }
            Ok(found.is_empty())
        });
        // An NFS server may show the names in a drop box to nobody. Then case counts.
        if if_permitted(scanned)?.is_none() || found.is_empty() {
            return Ok(None);
        }
        exact_child(self.path, &found)
    }

    /// Updates the index after a change that `added` a name, `removed` one, or both.
    pub(crate) fn record(&mut self, change: Change, added: Option<&[u8]>, removed: bool) {
        let (Some(mut index), Some(version)) = (self.take(change.before), change.after) else {
            return;
        };
        let Ok(is_new) = added.map_or(Ok(true), |name| index.names.insert(name)) else {
            return;
        };
        index.version = version;
        index.garbage = index
            .garbage
            .saturating_add(removed.into())
            .saturating_sub((!is_new).into());
        if index.garbage <= MIN_GARBAGE.max(index.names.len() / 2) {
            self.keep(index);
        }
    }
}

impl Drop for Directory<'_> {
    fn drop(&mut self) {
        self.backend.indexes.enforce_budget(&mut self.shard);
    }
}
