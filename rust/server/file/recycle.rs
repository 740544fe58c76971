// SPDX-License-Identifier: GPL-2.0

//! The recycle bin, into which deleted files are moved.

use super::{create::provide, index::Directory, resolve, stream::Host};
use crate::{
    bytes::{to_vec, Bytes},
    error::{Error, Result},
    share::{Recycle, RecycleOptions},
    tree::Tree,
    Server,
};
use core::fmt::Write;
use kapi::vfs::{Changes, Kind, Path, NAME_MAX};
use kernel::prelude::*;
use proto::{names, wire::Sink, Status};

const MAX_VERSIONS: u32 = 10_000;

fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/')
        .filter(|name| !name.is_empty())
}

/// Moves `entry` into the bin, and returns the directory that had it. `None` leaves it to be
/// deleted: so a full disk can be emptied, and a nested mount too.
pub(super) fn keep(
    server: &Server,
    tree: &Tree,
    entry: &Path,
) -> kernel::error::Result<Option<Path>> {
    let Some(settings) = tree
        .share
        .recycle
        .as_ref()
        .filter(|_| entry.kind() == Kind::File && !entry.is_unlinked())
    else {
        return Ok(None);
    };
    let bin = Bin {
        server,
        tree,
        settings,
    };
    match bin.take(entry) {
        // Someone's delegation is in the way, as it would be of a deletion.
        Err(error) if error == Error::from(EAGAIN) => Err(EAGAIN),
        Err(error) => {
            if kapi::system::may_log() {
                pr_warn!(
                    "deleting a file that cannot be recycled: status {:#x}\n",
                    error.status().0
                );
            }
            Ok(None)
        }
        Ok(directory) => Ok(directory),
    }
}

struct Bin<'a> {
    server: &'a Server,
    tree: &'a Tree,
    settings: &'a Recycle,
}

impl Bin<'_> {
    fn has(&self, option: RecycleOptions) -> bool {
        self.settings.options.contains(option)
    }

    fn wants(&self, directory: &[u8], name: &[u8], size: u64) -> bool {
        let mut own = components(directory);
        let is_inside = components(&self.settings.repository)
            .all(|name| own.next().is_some_and(|own| names::equal(own, name)));
        !is_inside
            && self.settings.sizes.contains(&size)
            && !self.settings.exclude.matches(name)
            && !components(directory).any(|name| self.settings.exclude_directories.matches(name))
    }

    /// Where files of `directory` go. No link is followed on the way.
    fn shelf(&self, directory: &[u8]) -> Result<Path> {
        let settings = self.settings;
        let below = if self.has(RecycleOptions::KEEP_TREE) {
            directory
        } else {
            &[]
        };
        let steps = Iterator::chain(
            components(&settings.repository).map(|name| (name, settings.directory_mode)),
            components(below).map(|name| (name, settings.subdirectory_mode)),
        );
        let mut at = self.tree.share.root.clone();
        for (name, mode) in steps {
            at = provide(self.server, self.tree, &at, name, true, mode)?;
        }
        Ok(at)
    }

    /// A name for `name` on `shelf`, and the file that it replaces there.
    fn slot(&self, shelf: &Path, name: &[u8]) -> Result<(KVec<u8>, Option<Path>)> {
        let occupant = |name: &[u8]| {
            self.tree
                .cred
                .apply(|| resolve::any_case(self.server, self.tree, shelf, name))
        };
        let keeps_versions =
            self.has(RecycleOptions::VERSIONS) && !self.settings.no_versions.matches(name);
        match occupant(name)? {
            None => return Ok((to_vec(name)?, None)),
            Some(old) if !keeps_versions && !old.is_directory() => {
                return Ok((resolve::name_of(&old)?, Some(old)))
            }
            Some(_) => {}
        }
        for version in 1..=MAX_VERSIONS {
            let mut copy = Bytes::new();
            write!(copy, "Copy #{version} of ").map_err(|_| Status::INSUFFICIENT_RESOURCES)?;
            copy.put(name)?;
            copy.0.truncate(NAME_MAX);
            if occupant(&copy)?.is_none() {
                return Ok((copy.0, None));
            }
        }
        Err(Status::OBJECT_NAME_COLLISION.into())
    }

    fn take(&self, entry: &Path) -> Result<Option<Path>> {
        let (server, tree) = (self.server, self.tree);
        let (source, name) = (entry.parent()?, resolve::name_of(entry)?);
        let directory = source.relative_to(&tree.share.root)?;
        if !self.wants(&directory, &name, entry.stat()?.size) {
            return Ok(None);
        }
        let (shelf, host) = (
            self.shelf(&directory)?,
            Host {
                server,
                tree,
                path: entry,
            },
        );
        let sidecar = host.sidecar();
        let left = loop {
            let (name, replaced) = self.slot(&shelf, &name)?;
            // The VFS would leave both links of one file in place.
            if replaced
                .as_ref()
                .is_some_and(|old| old.inode_key() == entry.inode_key())
            {
                return Ok(None);
            }
            let mut index = Directory::lock(server, &shelf);
            match tree
                .cred
                .apply(|| entry.rename(&source, &shelf, &name, replaced.as_ref()))
            {
                // Another deletion took the name.
                Err(EEXIST) if !server.stopping.is_set() => {}
                changes => {
                    let [left, joined] = changes?;
                    index.record(joined, Some(&name), false);
                    break left;
                }
            }
        };
        Directory::lock(server, &source).record(left, None, true);
        host.bring_sidecar(sidecar);
        self.touch(entry);
        Ok(Some(source))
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
            let _ = self
                .server
                .files
                .privileged
                .apply(|| entry.set_attributes(&changes));
        }
    }
}
