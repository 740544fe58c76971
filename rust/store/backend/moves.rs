// SPDX-License-Identifier: GPL-2.0

//! The rollback of requests that take several renames, and must leave all names as they were if one
//! fails.

use super::{
    context::Backend,
    index::Directory,
    place, resolve, security,
    spelling::{self, spare_name},
};
use crate::{
    retry::{Attempt, Retry},
    tree::Tree,
};
use kapi::vfs::Path;
use kernel::prelude::*;

/// Where an entry was before it was moved.
struct Origin {
    entry: Path,
    directory: Path,
    name: KVec<u8>,
}

/// The renames of one request so far. Dropping it before it is finished takes them back.
pub(crate) struct Moves<'a> {
    backend: &'a Backend,
    tree: &'a Tree,
    done: KVec<Origin>,
    /// Entries that wait under spare names, and go when the request succeeds.
    aside: KVec<Path>,
}

/// Moves `entry` to `name` in `to`, over nothing or over `replaced` alone. `index` is that of `to`.
pub(crate) fn move_entry(
    (backend, tree): (&Backend, &Tree),
    entry: &Path,
    (to, mut index): (&Path, Directory<'_>),
    name: &[u8],
    replaced: Option<&Path>,
) -> Attempt {
    let from = entry.parent()?;
    let is_same_directory = from.inode_key() == to.inode_key();
    if is_same_directory && spelling::is_alias(tree, entry, to, name)? {
        return spelling::respell(backend, tree, entry, index, name);
    }
    let [left, joined] = match security::acting(tree, &security::to_move(entry, &from, to), || {
        entry.rename(&from, to, name, replaced)
    }) {
        Err(EEXIST) => return Err(Retry::Raced),
        changes => changes?,
    };
    index.record(joined, Some(name), is_same_directory);
    drop(index);
    if !is_same_directory {
        Directory::lock(backend, &from).record(left, None, true);
    }
    Ok(())
}

impl<'a> Moves<'a> {
    pub(crate) fn new(backend: &'a Backend, tree: &'a Tree) -> Self {
        Self {
            backend,
            tree,
            done: KVec::new(),
            aside: KVec::new(),
        }
    }

    /// Runs `step`, which moves `entry` to a free name.
    pub(crate) fn track(&mut self, entry: &Path, step: impl FnOnce() -> Attempt) -> Attempt {
        let origin = Origin {
            entry: entry.clone(),
            directory: entry.parent()?,
            name: resolve::name_of(entry)?,
        };
        self.done.push(origin, GFP_KERNEL)?;
        step().inspect_err(|_| drop(self.done.pop()))
    }

    /// Moves `entry` to the free `name` in `to`.
    pub(crate) fn shift(&mut self, entry: &Path, to: &Path, name: &[u8]) -> Attempt {
        let (backend, tree) = (self.backend, self.tree);
        self.track(entry, || {
            let index = Directory::lock(backend, to);
            move_entry((backend, tree), entry, (to, index), name, None)
        })
    }

    /// Frees the name of `entry`, which is removed if the request succeeds.
    pub(crate) fn set_aside(&mut self, entry: &Path) -> Attempt {
        let spare = spare_name(self.backend, entry, "replaced")?;
        self.shift(entry, &entry.parent()?, &spare)?;
        Ok(self.aside.push(entry.clone(), GFP_KERNEL)?)
    }

    /// Removes what was last set aside. Once that works, the request cannot be taken back.
    pub(crate) fn remove_last_aside(&mut self) -> Attempt {
        if let Some(entry) = self.aside.pop() {
            place::unlink(self.backend, self.tree, &entry)?;
            self.done.clear();
        }
        Ok(())
    }

    /// Keeps the renames, once the request has taken effect.
    pub(crate) fn finish(mut self) {
        self.done.clear();
        while !self.aside.is_empty() {
            if self.remove_last_aside().is_err() && kapi::system::may_log() {
                pr_warn!("a replaced resource fork stays behind as ._.rsmbd-replaced-*\n");
            }
        }
    }
}

impl Drop for Moves<'_> {
    fn drop(&mut self) {
        let actor = (self.backend, self.tree);
        while let Some(origin) = self.done.pop() {
            let to = (
                &origin.directory,
                Directory::lock(self.backend, &origin.directory),
            );
            let outcome = move_entry(actor, &origin.entry, to, &origin.name, None);
            if outcome.is_err() && kapi::system::may_log() {
                pr_warn!("a file did not get its name back after a request failed\n");
            }
        }
    }
}
