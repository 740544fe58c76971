// SPDX-License-Identifier: GPL-2.0

//! A place in the names of a directory.

use super::quota::{Quota, QuotaUnit};
use crate::{
    backend::security,
    error::{Error, Result},
    tree::Tree,
};
use kapi::vfs::{File, Mode, Path};
use kernel::{prelude::*, sync::Arc};
use proto::{
    wire::{Utf16, U16},
    Status,
};

/// The directory is locked while it is read, so names are fetched ahead and looked up later.
const BATCH_SIZE: usize = 4096;

/// How far the listing of one open has come.
pub(crate) struct Cursor {
    pattern: KVec<U16>,
    /// `None` once all of its names were fetched.
    directory: Option<File>,
    /// That file and the batch take more memory than another open would.
    permits: Option<[QuotaUnit; 2]>,
    /// Names that each end in a NUL, of which those before `next` are done.
    batch: KVec<u8>,
    next: usize,
    /// Why the rest cannot be fetched. A file system that is asked again may skip what it missed.
    failure: Option<Error>,
}

impl Cursor {
    /// Starts with `.` and `..`, which come first wherever the file system has them.
    pub(crate) fn new(pattern: Utf16<'_>) -> Result<KBox<Self>> {
        let mut cursor = Self {
            pattern: KVec::new(),
            directory: None,
            permits: None,
            batch: KVec::new(),
            next: 0,
            failure: None,
        };
        cursor.pattern.extend_from_slice(pattern.0, GFP_KERNEL)?;
        cursor.batch.extend_from_slice(b".\0..\0", GFP_KERNEL)?;
        Ok(KBox::new(cursor, GFP_KERNEL)?)
    }

    pub(crate) fn add_name(&mut self, name: &[u8]) -> Result {
        self.batch.extend_from_slice(name, GFP_KERNEL)?;
        Ok(self.batch.push(0, GFP_KERNEL)?)
    }

    pub(crate) fn add_all(&mut self, tree: &Tree, path: &Path, opens: &Arc<Quota>) -> Result {
        let permit = || QuotaUnit::take(opens);
        self.permits = Some([permit()?, permit()?]);
        let needed = security::to_open(Mode::Read);
        self.directory = Some(security::acting(tree, &[(path, needed)], || {
            File::open(path, Mode::Read)
        })?);
        Ok(())
    }

    pub(crate) fn pattern(&self) -> Utf16<'_> {
        Utf16(&self.pattern)
    }

    /// The name at the cursor, if [`Self::fetch`] found one.
    pub(crate) fn name(&self) -> &[u8] {
        let rest = self.batch.get(self.next..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub(crate) fn advance(&mut self) {
        self.next = self
            .next
            .saturating_add(self.name().len())
            .saturating_add(1);
    }

    /// Returns whether there is another name.
    pub(crate) fn fetch(&mut self) -> Result<bool> {
        if self.next < self.batch.len() {
            return Ok(true);
        }
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let Some(directory) = &mut self.directory else {
            (self.batch, self.next, self.permits) = (KVec::new(), 0, None);
            return Ok(false);
        };
        let batch = &mut self.batch;
        batch.clear();
        self.next = 0;
        batch.reserve(BATCH_SIZE, GFP_KERNEL)?;
        let mut is_full = false;
        let result = directory.read_directory(|entry| {
            is_full = batch.len().saturating_add(entry.name.len()) >= BATCH_SIZE;
            if !is_full && !matches!(entry.name, b"." | b"..") {
                // The room was reserved.
                let _ = batch.extend_from_slice(entry.name, GFP_NOWAIT);
                let _ = batch.push_within_capacity(0);
            }
            !is_full
        });
        self.failure = match result {
            Ok(()) => None,
            Err(ENOENT) if directory.path().is_unlinked() => None,
            // Clients would take "not found" for the end.
            Err(ENOENT) => Some(Status::UNEXPECTED_IO_ERROR.into()),
            Err(error) => Some(error.into()),
        };
        if !is_full {
            self.directory = None;
        }
        match self.failure {
            Some(failure) if self.batch.is_empty() => Err(failure),
            _ => Ok(!self.batch.is_empty()),
        }
    }
}
