// SPDX-License-Identifier: GPL-2.0

//! The entry `._NAME`, which holds a file's resource fork and follows the file.

use super::Host;
use crate::{
    bytes::{to_vec, Bytes},
    error::Result,
    file::{create::provide, delete::unlink, index::Directory},
    share::FruitOptions,
};
use kapi::{
    errno::ENAMETOOLONG,
    vfs::{File, Kind, Mode, Path},
};
use kernel::prelude::*;
use proto::{apple::double::PREFIX, wire::Sink, Status};

/// How many names of orphans are fetched at once.
const BATCH: usize = 64;

impl Host<'_> {
    fn has_sidecars(self) -> bool {
        let share = &self.tree.share;
        share.fruit.is_some() && !share.has_fruit(FruitOptions::RESOURCE_STREAM)
    }

    fn sidecar_place(self) -> Result<(Path, Bytes)> {
        // Its name may be another file's by now, and what is beside the root is not the share's.
        if self.path.is_unlinked() || *self.path == self.tree.share.root {
            return Err(Status::FILE_DELETED.into());
        }
        let mut name = Bytes::new();
        name.put(PREFIX)?;
        self.path.with_name(|own| name.put(own))?;
        Ok((self.path.parent()?, name))
    }

    pub(super) fn find_sidecar(self) -> Result<Option<Path>> {
        if !self.has_sidecars() || *self.path == self.tree.share.root {
            return Ok(None);
        }
        let (directory, name) = self.sidecar_place()?;
        match self.tree.cred.apply(|| directory.child(&name)) {
            Err(ENOENT | ENAMETOOLONG) => Ok(None),
            entry => Ok(Some(entry?).filter(|entry| entry.kind() == Kind::File)),
        }
    }

    pub(in crate::file) fn sidecar(self) -> Option<Path> {
        self.find_sidecar().ok().flatten()
    }

    /// A new one is open to those to whom the file is.
    pub(super) fn provide_sidecar(self) -> Result<Path> {
        let ((directory, name), mode) = (self.sidecar_place()?, self.path.stat()?.mode & 0o666);
        provide(self.server, self.tree, &directory, &name, false, mode)?;
        self.find_sidecar()?
            .ok_or(Status::OBJECT_NAME_COLLISION.into())
    }

    pub(super) fn remove_sidecar(self) -> Result {
        let sidecar = self.find_sidecar()?;
        Ok(sidecar.map_or(Ok(()), |sidecar| {
            unlink(self.server, self.tree, &sidecar).map(drop)
        })?)
    }

    /// After a rename, replaces the sidecar at the new name by the one that the file had.
    pub(in crate::file) fn bring_sidecar(self, own: Option<Path>) {
        let moved = || -> Result {
            let stale = self.find_sidecar()?;
            let Some(own) = own else {
                return self.remove_sidecar();
            };
            let ((to, name), from) = (self.sidecar_place()?, own.parent()?);
            let mut index = Directory::lock(self.server, &to);
            let [_, joined] = self
                .tree
                .cred
                .apply(|| own.rename(&from, &to, &name, stale.as_ref()))?;
            index.record(joined, Some(&name), from == to);
            Ok(())
        };
        if let Some(error) = moved().err().filter(|_| kapi::system::may_log()) {
            pr_warn!(
                "a resource fork stays under its old name: status {:#x}\n",
                error.status().0
            );
        }
    }

    /// Empties a directory that has nothing else, since clients cannot see what keeps it.
    pub(in crate::file) fn remove_orphaned_sidecars(self) {
        if self.path.is_directory() && self.tree.share.has_fruit(FruitOptions::VETO_APPLEDOUBLE) {
            // If it fails, so does the removal of the directory.
            while !self.server.stopping.is_set() && self.remove_some_orphans() == Ok(true) {}
        }
    }

    fn remove_some_orphans(self) -> Result<bool> {
        let (mut names, mut is_empty) = (KVec::with_capacity(BATCH, GFP_KERNEL)?, true);
        self.tree.cred.apply(|| {
            File::open(self.path, Mode::Read)?.read_directory(|entry| {
                match entry.name {
                    b"." | b".." => {}
                    name if !name.starts_with(PREFIX) => is_empty = false,
                    name if names.len() < BATCH => drop(names.push_within_capacity(to_vec(name))),
                    _ => {}
                }
                is_empty
            })
        })?;
        let has_more = is_empty && names.len() == BATCH;
        for name in names.into_iter().filter(|_| is_empty) {
            let name = name?;
            unlink(
                self.server,
                self.tree,
                &self.tree.cred.apply(|| self.path.child(&name))?,
            )?;
        }
        Ok(has_more)
    }
}
