// SPDX-License-Identifier: GPL-2.0

//! The conversion of an AppleDouble file that a Mac wrote where it had no streams.
//!
//! Its Finder info and xattrs are copied into streams, unless those exist. The fork stays where it
//! is, and the header changes last, so a failure loses nothing and the next look starts over.

use super::{
    fork::Fork,
    name::{Name, Storage},
    Host,
};
use crate::{
    backend::security,
    error::{Error, Result},
    share::FruitOptions,
};
use kapi::{
    buffer::Buffer,
    vfs::{Mode, Path},
};
use proto::{access::Access, apple::double, wire::to_usize, Status};

/// The most bytes before the fork. Files with more are left as they are.
const MAX_METADATA: usize = 256 << 10;

impl Host<'_> {
    /// Converts the file's sidecar, unless the user may not change it or it is malformed.
    pub(super) fn adopt_sidecar(self) -> Result {
        let tree = self.tree;
        let may = tree.share.has_fruit(FruitOptions::CONVERT)
            && !tree.is_snapshot
            && !self.path.is_unlinked()
            && tree.maximal_access.contains(Access::WRITE_DATA);
        let Some(path) = may.then(|| self.find_sidecar()).transpose()?.flatten() else {
            return Ok(());
        };
        let outcome = tree.cred.apply(|| self.adopt(&path));
        outcome.or_else(|error| match error.status() {
            Status::ACCESS_DENIED
            | Status::MEDIA_WRITE_PROTECTED
            | Status::SHARING_VIOLATION
            | Status::INVALID_PARAMETER
            | Status::OBJECT_NAME_INVALID => Ok(()),
            _ => Err(error),
        })
    }

    fn adopt(self, path: &Path) -> Result {
        let is_due = |fork: &Fork| {
            fork.layout.is_foreign && to_usize(fork.layout.fork_offset) <= MAX_METADATA
        };
        if Fork::open(path, Mode::Read)?.filter(is_due).is_none() {
            return Ok(());
        }
        let Some(mut fork) = Fork::open(path, Mode::ReadWrite)?.filter(is_due) else {
            return Ok(());
        };
        let object = security::Object {
            path: self.path,
            stat: &self.path.stat()?,
            parent: None,
        };
        security::grant(self.backend, self.tree, &object, Access::WRITE_DATA)?;
        let mut metadata = Buffer::new();
        fork.file
            .read_into(&mut metadata, 0, to_usize(fork.layout.fork_offset))?;
        double::attributes(&metadata, |name, value| {
            let name = Name::new(self.tree, name)?;
            if name.storage == Storage::Xattr && self.stored_len(&name)?.is_none() {
                self.store(&name, value)?;
            }
            Ok::<(), Error>(())
        })?;
        if self.finder_info()?.is_blank() {
            self.set_finder_info(double::finder_info(&metadata))?;
        }
        let share = &self.tree.share;
        let is_blank = share.has_fruit(FruitOptions::WIPE_BLANK_FORKS)
            && fork.layout.is_placeholder(&fork.read(0, 64)?);
        let len = if is_blank { 0 } else { fork.layout.fork_len };
        if len == 0 && share.has_fruit(FruitOptions::DELETE_EMPTY_FORKS) {
            return self.remove_sidecar();
        }
        fork.layout.is_foreign = false;
        fork.set_len(len)?;
        Ok(fork.file.flush()?)
    }
}
