// SPDX-License-Identifier: GPL-2.0

//! The integrity controls (MS-FSA 2.1.5.10.10, 2.1.5.10.33 and 2.1.5.10.34) of a volume without
//! integrity streams.
//!
//! Before a clone, a client learns the cluster size from them, and gives the target the setting of
//! the source.

use super::control::SET_INTEGRITY_INFORMATION_EX;
use crate::{
    wire::{view, U16, U32},
    Result, Status,
};

const CHECKSUM_NONE: u16 = 0;
const CHECKSUM_CRC32: u16 = 1;
const CHECKSUM_CRC64: u16 = 2;
const CHECKSUM_UNCHANGED: u16 = 0xffff;
const ENFORCEMENT_OFF: u32 = 0x1;

wire_struct! {
    /// FSCTL_GET_INTEGRITY_INFORMATION_BUFFER.
    pub struct Information {
        setting: Setting,
        chunk_size: U32,
        cluster_size: U32,
    }

    /// FSCTL_SET_INTEGRITY_INFORMATION_BUFFER.
    struct Setting {
        algorithm: U16,
        reserved: U16,
        flags: U32,
    }

    /// FSCTL_SET_INTEGRITY_INFORMATION_BUFFER_EX.
    struct ExtendedSetting {
        enable: u8,
        keep_unchanged: u8,
        reserved: U16,
        flags: U32,
        version: u8,
        padding: [u8; 7],
    }
}

impl Information {
    pub fn new(cluster_size: u32) -> Self {
        Self {
            setting: Setting::default(),
            chunk_size: cluster_size.into(),
            cluster_size: cluster_size.into(),
        }
    }
}

/// The answer to either control that sets integrity. Only what leaves it off succeeds.
pub fn set(code: u32, input: &[u8]) -> Result {
    let (enables, flags) = if code == SET_INTEGRITY_INFORMATION_EX {
        let setting = view::<ExtendedSetting>(input)?;
        if setting.version != 1 {
            return Err(Status::INVALID_PARAMETER);
        }
        (
            setting.enable != 0 && setting.keep_unchanged == 0,
            setting.flags,
        )
    } else {
        let setting = view::<Setting>(input)?;
        match setting.algorithm.get() {
            CHECKSUM_NONE | CHECKSUM_UNCHANGED => (false, setting.flags),
            CHECKSUM_CRC32 | CHECKSUM_CRC64 => (true, setting.flags),
            _ => return Err(Status::INVALID_PARAMETER),
        }
    };
    match (enables, flags.get()) {
        (false, 0) => Ok(()),
        (true, flags) if flags == 0 || flags & ENFORCEMENT_OFF != 0 => Err(Status::NOT_SUPPORTED),
        _ => Err(Status::INVALID_PARAMETER),
    }
}
