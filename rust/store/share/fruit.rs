// SPDX-License-Identifier: GPL-2.0

//! What a share does for Macs.

use kernel::prelude::*;
use proto::{apple::Capabilities, uapi::fruit_option_value as option};

proto::flags! {
    /// The switches among the settings of a share for Macs.
    pub struct FruitOptions: u32 {
        AAPL = option::AAPL,
        COPYFILE = option::COPYFILE,
        NFS_ACES = option::NFS_ACES,
        ZERO_FILE_ID = option::ZERO_FILE_ID,
        TIME_MACHINE = option::TIME_MACHINE,
        METADATA_STREAM = option::METADATA_STREAM,
        RESOURCE_STREAM = option::RESOURCE_STREAM,
        NATIVE_NAMES = option::NATIVE_NAMES,
        VETO_APPLEDOUBLE = option::VETO_APPLEDOUBLE,
        VALIDATE_AFPINFO = option::VALIDATE_AFPINFO,
        CONVERT = option::CONVERT,
        WIPE_BLANK_FORKS = option::WIPE_BLANK_FORKS,
        DELETE_EMPTY_FORKS = option::DELETE_EMPTY_FORKS,
    }
}

/// The settings of a share for Macs.
pub struct Fruit {
    /// Their switches.
    pub options: FruitOptions,
    /// The model of Mac, in UTF-8, that gives the server its icon in the Finder.
    pub model: KVec<u8>,
    /// The limit on all Time Machine backups together, in bytes.
    pub max_size: Option<u64>,
}

impl Fruit {
    /// What a client with these capabilities is offered.
    pub fn offer(&self, client: Capabilities) -> Capabilities {
        Capabilities::UNIX_BASED
            | (client & Capabilities::READ_DIR_ATTR)
            | Capabilities::COPYFILE.when(self.options.contains(FruitOptions::COPYFILE))
            | Capabilities::NFS_ACE.when(self.options.contains(FruitOptions::NFS_ACES))
    }
}
