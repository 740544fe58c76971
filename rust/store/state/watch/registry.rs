// SPDX-License-Identifier: GPL-2.0

//! Starting and ending watches, within limits.

use super::{queue::Watch, table::Table};
use crate::error::Result;
use kapi::{
    fsnotify::{Events, FileSystemKey, Group, Mark},
    vfs::Path,
};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use proto::Status;

const MAX_WATCHES: usize = 65_536;
const MAX_WATCHES_PER_OWNER: usize = 4096;

/// The mark on a file system that has watches. A directory's own would not cover its
/// subdirectories.
struct FileSystem {
    key: FileSystemKey,
    watches: usize,
    _mark: Mark,
}

/// The number of watches of each owner and on each file system.
pub(crate) struct Registry {
    per_owner: RBTree<u64, usize>,
    file_systems: KVec<FileSystem>,
    /// After the marks, which it waits for.
    group: Group<Table>,
}

impl Registry {
    pub(super) fn new() -> kernel::error::Result<Self> {
        Ok(Self {
            per_owner: RBTree::new(),
            file_systems: KVec::new(),
            group: Group::new()?,
        })
    }

    pub(crate) fn add(&mut self, table: &Arc<Table>, path: &Path, watch: &Arc<Watch>) -> Result {
        let owner = watch.settings.owner;
        let own = self.per_owner.get(&owner).copied().unwrap_or(0);
        if own >= MAX_WATCHES_PER_OWNER || table.len() >= MAX_WATCHES {
            return Err(Status::INSUFFICIENT_RESOURCES.into());
        }
        self.hold_file_system(table, path)?;
        let counted =
            self.per_owner
                .try_create_and_insert(owner, own.saturating_add(1), GFP_KERNEL);
        if let Err(error) = counted {
            self.release_file_system(path);
            return Err(error.into());
        }
        table
            .insert(watch)
            .inspect_err(|_| self.remove(table, path, watch))
    }

    pub(crate) fn remove(&mut self, table: &Table, path: &Path, watch: &Arc<Watch>) {
        table.remove(watch);
        let owner = watch.settings.owner;
        match self.per_owner.get_mut(&owner) {
            Some(own @ 2..) => *own = own.saturating_sub(1),
            _ => drop(self.per_owner.remove_node(&owner)),
        }
        self.release_file_system(path);
    }

    fn file_system(&mut self, path: &Path) -> Option<&mut FileSystem> {
        let key = FileSystemKey::of(path);
        self.file_systems.iter_mut().find(|known| known.key == key)
    }

    fn hold_file_system(&mut self, table: &Arc<Table>, path: &Path) -> Result {
        if let Some(known) = self.file_system(path) {
            known.watches = known.watches.saturating_add(1);
            return Ok(());
        }
        let mark = match self
            .group
            .watch_file_system(path, Events::All, table.clone())
        {
            Err(EINVAL) => return Err(Status::NOT_SUPPORTED.into()),
            mark => mark?,
        };
        let first = FileSystem {
            key: FileSystemKey::of(path),
            watches: 1,
            _mark: mark,
        };
        Ok(self.file_systems.push(first, GFP_KERNEL)?)
    }

    fn release_file_system(&mut self, path: &Path) {
        if let Some(known) = self.file_system(path) {
            known.watches = known.watches.saturating_sub(1);
        }
        self.file_systems.retain(|known| known.watches != 0);
    }
}
