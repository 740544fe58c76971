// SPDX-License-Identifier: GPL-2.0

//! OPLOCK_BREAK, for oplocks and for leases (MS-SMB2 2.2.23 to 2.2.25).

use super::caching::{Caching, Notice, OplockLevel};
use crate::{
    smb2::{FileId, Guid},
    wire::{U16, U32, U64},
};

wire_struct! {
    /// The notification, its acknowledgment and the response to that.
    pub struct OplockBreak {
        structure_size: U16,
        pub level: u8,
        reserved: [u8; 5],
        pub file_id: FileId,
    }

    pub struct LeaseBreak {
        structure_size: U16,
        new_epoch: U16,
        flags: U32,
        key: Guid,
        current_state: U32,
        new_state: U32,
        reserved: [u8; 12],
    }

    /// The acknowledgment and the response to it.
    pub struct LeaseAcknowledgment {
        structure_size: U16,
        reserved: U16,
        flags: U32,
        pub key: Guid,
        pub state: U32,
        duration: U64,
    }
}

impl OplockBreak {
    pub const SIZE: u16 = 24;

    pub fn new(file_id: FileId, state: Caching) -> Self {
        Self {
            structure_size: Self::SIZE.into(),
            level: OplockLevel::of(state).0,
            file_id,
            ..Self::default()
        }
    }
}

impl LeaseBreak {
    pub fn new(key: Guid, notice: &Notice) -> Self {
        Self {
            structure_size: 44.into(),
            new_epoch: notice.epoch.into(),
            flags: u32::from(notice.needs_acknowledgment()).into(),
            key,
            current_state: notice.from.0.into(),
            new_state: notice.to.0.into(),
            ..Self::default()
        }
    }
}

impl LeaseAcknowledgment {
    pub const SIZE: u16 = 36;

    pub fn new(key: Guid, state: Caching) -> Self {
        Self {
            structure_size: Self::SIZE.into(),
            key,
            state: state.0.into(),
            ..Self::default()
        }
    }
}
