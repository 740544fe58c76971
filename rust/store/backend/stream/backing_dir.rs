// SPDX-License-Identifier: GPL-2.0

//! Stores: the hidden directories that have the files of large streams.
//!
//! A stream's file is in the store of some directory above the stream's own file. So a backup or a
//! snapshot of a share has both, and no device or inode number is recorded anywhere.

use super::entries::Entries;
use crate::{
    backend::directory::{ancestors, create_shared, owner_of, set_mode, PUBLIC},
    tree::Tree,
};
use kapi::{
    cred::Cred,
    vfs::{Path, Permission},
};
use kernel::prelude::*;
use proto::xattr::large::{Digest, STORE_NAME};

const STICKY: u16 = 0o1000;
/// What NFS makes of root.
const NOBODY: u32 = 65_534;

/// The store of `directory`, if it has one.
pub(super) fn of(tree: &Tree, directory: &Path) -> Result<Option<Path>> {
    if !directory.is_directory() || !directory.supports_user_xattrs() {
        return Ok(None);
    }
    let store = match tree.privileged(|| directory.child(STORE_NAME)) {
        Err(ENOENT | EACCES) => return Ok(None),
        store => store?,
    };
    if !store.is_directory() || !store.is_on_mount_of(directory) {
        return Ok(None);
    }
    // Its owner can remove what it has. Without the sticky bit, whoever could make it can as well
    // remove all that is beside it.
    let (above, owner) = (directory.stat()?, store.stat()?.uid);
    let is_trusted = above.mode & STICKY == 0 || [0, NOBODY, above.uid].contains(&owner);
    Ok(is_trusted.then_some(store))
}

/// The store for new files of `creator` that belong to entries of `directory`: the nearest in the
/// share, or else a new one as high up as it can be made.
pub(super) fn provide(tree: &Tree, directory: &Path, creator: &Cred) -> Result<Path> {
    let places = tree.share.directories_on_volume(directory)?;
    let mut existing = places.iter().filter_map(|it| of(tree, it).transpose());
    let mut new = places.iter().rev().filter_map(|place| {
        match create_shared(tree, place, STORE_NAME, 0o700) {
            Ok(_) | Err(EEXIST) => of(tree, place).transpose(),
            Err(EACCES | EPERM) => None,
            Err(error) => Some(Err(error)),
        }
    });
    let store = existing.next().or_else(|| new.next()).ok_or(EACCES)??;
    // It may have been made, or restored, where capabilities count.
    if creator.apply(|| store.permit(Permission::Modify)) == Err(EACCES) {
        // Anyone who can rename there can give a private directory this name, so check its entries.
        let mut entries = Entries::new(&store)?;
        while let Some(entry) = entries.next()? {
            entry.with_name(Digest::from_file_name).ok_or(EACCES)?;
        }
        set_mode(&store, PUBLIC)?;
    }
    Ok(store)
}

/// Links `file` of another store into that for `directory`.
pub(super) fn share_with(tree: &Tree, file: &Path, directory: &Path) -> Result {
    let owner = owner_of(&file.stat()?)?;
    let store = provide(tree, directory, &owner)?;
    match file.with_name(|name| owner.apply(|| file.link(&store, name))) {
        Ok(_) | Err(EEXIST) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The stores that entries of `from` find and those of `to` do not. Only nested shares have any.
pub(super) fn left_behind<'a>(
    tree: &'a Tree,
    from: &Path,
    to: &'a Path,
) -> impl Iterator<Item = Result<Path>> + 'a {
    ancestors(from)
        .take_while(|directory| !to.is_descendant(directory))
        .filter_map(|directory| of(tree, &directory).transpose())
}

/// Calls `visit` with each stream's file in `store`.
pub(super) fn for_each_file(store: &Path, mut visit: impl FnMut(&Path) -> Result) -> Result {
    let mut entries = Entries::new(store)?;
    while let Some(entry) = entries.next()? {
        if entry.with_name(Digest::from_file_name).is_some() {
            visit(&entry)?;
        }
    }
    Ok(())
}

/// Removes a store, or a file in one.
pub(super) fn unlink(entry: &Path) -> Result {
    match owner_of(&entry.stat()?)?.apply(|| entry.remove()) {
        Ok(_) | Err(ENOENT) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Removes the store of a directory that has nothing else, and so no use for it.
pub(super) fn remove(tree: &Tree, directory: &Path) -> Result {
    let Some(store) = of(tree, directory)? else {
        return Ok(());
    };
    for_each_file(&store, unlink)?;
    unlink(&store)
}
