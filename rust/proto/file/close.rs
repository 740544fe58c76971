// SPDX-License-Identifier: GPL-2.0

//! CLOSE (MS-SMB2 2.2.15, 2.2.16).

use crate::{
    fscc::Summary,
    smb2::FileId,
    wire::{U16, U32},
};

const POSTQUERY_ATTRIB: u16 = 0x1;

wire_struct! {
    pub struct Request {
        pub structure_size: U16,
        pub flags: U16,
        pub reserved: U32,
        pub file_id: FileId,
    }

    pub struct Response {
        structure_size: U16,
        flags: U16,
        reserved: U32,
        summary: Summary,
    }
}

impl Request {
    pub const SIZE: u16 = 24;

    #[inline]
    pub fn wants_summary(&self) -> bool {
        self.flags.get() & POSTQUERY_ATTRIB != 0
    }
}

impl Response {
    #[inline]
    pub fn new(summary: Option<Summary>) -> Self {
        Self {
            structure_size: 60.into(),
            flags: summary.map_or(0, |_| POSTQUERY_ATTRIB).into(),
            reserved: U32::ZERO,
            summary: summary.unwrap_or_default(),
        }
    }
}
