// SPDX-License-Identifier: GPL-2.0

//! The memory that the server reads and writes by RDMA.

use super::Result;
use proto::smb2::Descriptor;
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

/// A file in memory that rsmbd-rdma has mapped and registered.
pub struct Memory {
    pub(super) file: File,
    pub len: usize,
    /// Whether the adapter can give a part of it a token that the server may invalidate.
    pub has_window: bool,
    pub(super) address: u64,
    pub(super) token: u32,
}

impl Memory {
    pub fn put(&self, at: usize, bytes: &[u8]) -> Result {
        Ok(self.file.write_all_at(bytes, at as u64)?)
    }

    pub fn get(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.file.read_exact_at(&mut bytes, range.start as u64)?;
        Ok(bytes)
    }

    /// With the token of `window`, if there is one.
    pub(super) fn describe(&self, piece: &Range<usize>, window: Option<u32>) -> Descriptor {
        Descriptor {
            offset: (self.address + piece.start as u64).into(),
            token: window.unwrap_or(self.token).into(),
            length: (piece.len() as u32).into(),
        }
    }
}
