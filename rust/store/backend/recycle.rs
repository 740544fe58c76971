// SPDX-License-Identifier: GPL-2.0

//! The recycle bin. A deleted file is moved into it, or else the deletion fails.

mod bin;

use super::{
    context::Backend,
    directory::owner_of,
    index::Directory,
    moves::{move_entry, Moves},
    resolve,
    stream::Host,
    symlink::names_in,
};
use crate::{
    bytes::to_vec,
    error::Result,
    retry::{Attempt, Retry},
    share::RecycleOptions,
    tree::Tree,
};
use bin::Bin;
use kapi::vfs::{Changes, Kind, Path};
use kernel::prelude::*;

/// How often a name in the bin may be taken by someone else just before the file gets there.
const MAX_RACES: u32 = 100;

/// What has become of a file that was offered to the bin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kept {
    /// It is to be deleted for good.
    No,
    UnderFreeName,
    /// The file that had its name in the bin is gone.
    OverNamesake,
}

/// The bin for `entry`, unless that is to be deleted for good.
fn bin_for<'a>(
    backend: &'a Backend,
    tree: &'a Tree,
    entry: &Path,
    changed: &'a dyn Fn(&Path),
) -> Result<Option<Bin<'a>>> {
    let settings = tree.share.recycle.as_ref();
    let Some(settings) = settings.filter(|_| entry.kind() == Kind::File && !entry.is_unlinked())
    else {
        return Ok(None);
    };
    let source = entry.parent()?;
    let directory = source.relative_to(&tree.share.root)?;
    if !settings.sizes.contains(&entry.stat()?.size)
        || entry.with_name(|name| settings.exclude.matches(name))
        || names_in(&directory).any(|name| settings.exclude_directories.matches(name))
    {
        return Ok(None);
    }
    let bin = Bin {
        backend,
        tree,
        settings,
        changed,
        origins: tree.share.directories_on_volume(&source)?,
    };
    Ok((!bin.is_origin()?).then_some(bin))
}

/// Makes the bin for `entry`, so that a client learns early if there can be none.
pub(crate) fn prepare(
    backend: &Backend,
    tree: &Tree,
    entry: &Path,
    changed: &dyn Fn(&Path),
) -> Result {
    bin_for(backend, tree, entry, changed)?.map_or(Ok(()), |bin| bin.destination().map(drop))
}

/// Moves `entry` into the bin, unless it is to be deleted for good.
pub(crate) fn keep(
    backend: &Backend,
    tree: &Tree,
    entry: &Path,
    changed: &dyn Fn(&Path),
) -> Attempt<Kept> {
    let Some(bin) = bin_for(backend, tree, entry, changed)? else {
        return Ok(Kept::No);
    };
    for _ in 0..MAX_RACES {
        match bin.take(entry) {
            Err(Retry::Raced) => {}
            outcome => return outcome,
        }
    }
    Err(Retry::Raced)
}

impl Bin<'_> {
    /// A name for `name` on `destination`, and the file that it replaces there.
    fn slot(&self, destination: &Path, name: &[u8]) -> Result<(KVec<u8>, Option<Path>)> {
        let keeps_versions =
            self.has(RecycleOptions::VERSIONS) && !self.settings.no_versions.matches(name);
        match self.occupant(destination, name)? {
            None => Ok((to_vec(name)?, None)),
            Some(old) if !keeps_versions && !old.is_directory() => {
                Ok((resolve::name_of(&old)?, Some(old)))
            }
            Some(_) => Ok((self.free_name(destination, name, |_| true)?, None)),
        }
    }

    fn take(&self, entry: &Path) -> Attempt<Kept> {
        let (backend, tree, destination) = (self.backend, self.tree, self.destination()?);
        let host = |path| Host {
            backend,
            tree,
            path,
        };
        let (name, replaced) = self.slot(&destination, &resolve::name_of(entry)?)?;
        let replaced = replaced.as_ref();
        // The bin has this very file, and the VFS would leave both of its links in place.
        if replaced.is_some_and(|old| old.inode_key() == entry.inode_key()) {
            return Ok(Kept::No);
        }
        let keys = replaced.map(|old| host(old).keys_of_last_link());
        let mut moves = Moves::new(backend, tree);
        host(entry).carry_large_streams(&destination)?;
        host(entry).send_sidecar(&mut moves, (&destination, &name), replaced)?;
        let index = Directory::lock(backend, &destination);
        move_entry(
            (backend, tree),
            entry,
            (&destination, index),
            &name,
            replaced,
        )?;
        moves.finish();
        host(entry).release(&keys.unwrap_or_default());
        self.touch(entry);
        (self.changed)(&destination);
        Ok(replaced.map_or(Kept::UnderFreeName, |_| Kept::OverNamesake))
    }

    fn touch(&self, entry: &Path) {
        let now = kapi::system::wall_clock();
        let modified = self.has(RecycleOptions::TOUCH_MTIME).then_some(now);
        let accessed = self.has(RecycleOptions::TOUCH).then_some(now).or(modified);
        if accessed.is_some() {
            let changes = Changes {
                accessed,
                modified,
                ..Changes::default()
            };
            // The file is safe, whatever its times say.
            let _ = entry
                .stat()
                .and_then(|stat| owner_of(&stat)?.apply(|| entry.set_attributes(&changes)));
        }
    }
}
