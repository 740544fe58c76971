// SPDX-License-Identifier: GPL-2.0

//! Taking back the changes to a file's xattrs when a request fails half way.

use crate::{backend::xattr_name::XattrName, error::Result, state::open::Open};
use kernel::prelude::*;
use proto::Status;

/// Earlier values of xattrs, which are put back when it is dropped before [`Self::commit`].
pub(crate) struct Undo<'a> {
    open: &'a Open,
    /// Oldest first, with `None` for an xattr that did not exist.
    saved: KVVec<(XattrName, Option<KVVec<u8>>)>,
}

impl<'a> Undo<'a> {
    pub(crate) fn new(open: &'a Open) -> Self {
        Self {
            open,
            saved: KVVec::new(),
        }
    }

    /// Remembers an xattr that is about to change.
    pub(crate) fn save(&mut self, xattr: &CStr) -> Result {
        let name = XattrName::new(&[xattr.to_bytes()], Status::INVALID_PARAMETER)?;
        let value = self.open.privileged(|| self.open.path.xattr(xattr))?;
        Ok(self.saved.push((name, value), GFP_KERNEL)?)
    }

    /// Keeps the changes.
    pub(crate) fn commit(mut self) {
        self.saved.clear();
    }

    fn restore(&self, xattr: &CStr, value: Option<&[u8]>) -> Result {
        let path = &self.open.path;
        // The change that failed needs no undoing, and its undoing would fail for the same reason.
        if path.xattr(xattr).is_ok_and(|now| now.as_deref() == value) {
            return Ok(());
        }
        Ok(match value {
            Some(value) => path.set_xattr(xattr, value),
            None => path.remove_xattr(xattr),
        }?)
    }
}

impl Drop for Undo<'_> {
    /// Restores the newest first, so that each value finds the room that it had.
    fn drop(&mut self) {
        while let Some((name, value)) = self.saved.pop() {
            let restore = || self.restore(name.as_c_str(), value.as_deref());
            if let Err(error) = self.open.privileged(restore) {
                self.open.log_failure("restore an xattr of", error);
            }
        }
    }
}
