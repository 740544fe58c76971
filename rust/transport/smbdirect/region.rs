// SPDX-License-Identifier: GPL-2.0

//! Walking a descriptor list as far as the data goes (MS-SMBD 3.1.4.5 and 3.1.4.6).

use core::ops::Range;
use kapi::rdma::Remote;
use kernel::prelude::*;
use proto::{
    smb2::Descriptor,
    wire::{to_u64, to_usize},
};

/// Where the memory of `descriptor` starts.
pub(super) fn start_of(descriptor: &Descriptor) -> Remote {
    Remote {
        address: descriptor.offset.get(),
        key: descriptor.token.get(),
    }
}

/// The progress of one transfer through its local bytes and its descriptors.
pub(super) struct Cursor {
    /// What is left of the local bytes.
    local: Range<usize>,
    index: usize,
    /// How much of the descriptor at `index` is done.
    offset: usize,
}

impl Cursor {
    pub(super) fn new(len: usize) -> Self {
        Self {
            local: 0..len,
            index: 0,
            offset: 0,
        }
    }

    /// Offers each stretch to `stage`, which says how much it took. After an error it can resume.
    pub(super) fn walk(
        &mut self,
        descriptors: &[Descriptor],
        mut stage: impl FnMut(Range<usize>, Remote) -> Result<usize>,
    ) -> Result {
        while !self.local.is_empty() {
            let descriptor = descriptors.get(self.index).ok_or(EINVAL)?;
            let left = to_usize(descriptor.length).saturating_sub(self.offset);
            if left == 0 {
                (self.index, self.offset) = (self.index.saturating_add(1), 0);
                continue;
            }
            let mut remote = start_of(descriptor);
            remote.address = remote.address.wrapping_add(to_u64(self.offset));
            let Range { start, end } = self.local;
            let taken = stage(start..end.min(start.saturating_add(left)), remote)?;
            self.local.start = start.saturating_add(taken);
            self.offset = self.offset.saturating_add(taken);
        }
        Ok(())
    }
}
