// SPDX-License-Identifier: GPL-2.0

//! The names of xattrs that are made from what a client sent.

use crate::error::Result;
use kapi::vfs::xattr::NAME_MAX;
use kernel::prelude::*;
use proto::Status;

/// The name of an xattr, which ends in its only NUL.
#[derive(PartialEq, Eq)]
pub(crate) struct XattrName(KVec<u8>);

impl XattrName {
    /// Joins `parts`, or fails with `invalid` if no xattr can have that name.
    pub(crate) fn new(parts: &[&[u8]], invalid: Status) -> Result<Self> {
        let len = parts
            .iter()
            .map(|part| part.len())
            .fold(0, usize::saturating_add);
        if len > NAME_MAX || parts.iter().any(|part| part.contains(&0)) {
            return Err(invalid.into());
        }
        let mut name = KVec::with_capacity(len.saturating_add(1), GFP_KERNEL)?;
        for part in parts {
            name.extend_from_slice(part, GFP_KERNEL)?;
        }
        name.push(0, GFP_KERNEL)?;
        Ok(Self(name))
    }

    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_with_nul(&self.0).unwrap_or_default()
    }
}
