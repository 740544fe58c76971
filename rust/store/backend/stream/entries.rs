// SPDX-License-Identifier: GPL-2.0

//! Reading a directory on the server's own behalf, with bounded memory.

use crate::backend::directory::owner_of;
use kapi::{
    cred::Cred,
    vfs::{File, Mode, Path, NAME_MAX},
};
use kernel::prelude::*;

/// How many bytes of names are read at once.
const BATCH: usize = 16 * NAME_MAX;

/// The entries of a directory but the two dots, looked up as its owner.
pub(super) struct Entries {
    directory: File,
    pub(super) owner: Cred,
    /// The names that were read and not yet returned, each after a slash.
    names: KVec<u8>,
}

impl Entries {
    pub(super) fn new(directory: &Path) -> Result<Self> {
        let owner = owner_of(&directory.stat()?)?;
        Ok(Self {
            directory: owner.apply(|| File::open(directory, Mode::Read))?,
            owner,
            names: KVec::with_capacity(BATCH, GFP_KERNEL)?,
        })
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn refill(&mut self) -> Result {
        let (names, mut pushed) = (&mut self.names, Ok(()));
        let read = self.owner.apply(|| {
            self.directory.read_directory(|entry| {
                let fits = names.len().saturating_add(entry.name.len()) < BATCH;
                if fits && !matches!(entry.name, b"." | b"..") {
                    pushed = names
                        .push(b'/', GFP_KERNEL)
                        .and_then(|()| names.extend_from_slice(entry.name, GFP_KERNEL));
                }
                fits && pushed.is_ok()
            })
        });
        match read {
            // A directory that was removed meanwhile is empty.
            Ok(()) | Err(ENOENT) => Ok(pushed?),
            Err(error) => Err(error),
        }
    }

    /// The next entry. Those that were removed since they were read are left out.
    pub(super) fn next(&mut self) -> Result<Option<Path>> {
        loop {
            if self.names.is_empty() {
                self.refill()?;
            }
            let Some(slash) = self.names.iter().rposition(|&byte| byte == b'/') else {
                return Ok(None);
            };
            let name = self.names.get(slash.saturating_add(1)..).ok_or(EINVAL)?;
            let entry = self.owner.apply(|| self.directory().child(name));
            self.names.truncate(slash);
            if !matches!(entry, Err(ENOENT)) {
                return entry.map(Some);
            }
        }
    }
}
