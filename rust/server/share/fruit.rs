// SPDX-License-Identifier: GPL-2.0

//! What a share does for Macs.

use crate::{bytes::to_vec, error::Result};
use kernel::prelude::*;
use proto::{
    apple::Capabilities,
    netlink::Attributes,
    uapi::{fruit, fruit_option_value as option},
};

proto::flags! {
    pub(crate) struct FruitOptions: u32 {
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

pub(crate) struct Fruit {
    pub(crate) options: FruitOptions,
    /// UTF-8. It decides the server's icon in the Finder.
    pub(crate) model: KVec<u8>,
    /// Of all backups, in bytes.
    pub(crate) max_size: Option<u64>,
}

impl Fruit {
    pub(super) fn parse(attributes: Attributes<'_>) -> Result<Self> {
        let attributes = attributes.known_up_to(fruit::LAST)?;
        Ok(Self {
            options: FruitOptions(attributes.u32(fruit::OPTIONS)?),
            model: to_vec(attributes.text(fruit::MODEL)?.as_bytes())?,
            max_size: attributes
                .optional(fruit::MAX_SIZE, Attributes::uint)?
                .filter(|&size| size != 0),
        })
    }

    /// What a client with these capabilities is offered.
    pub(crate) fn offer(&self, client: Capabilities) -> Capabilities {
        Capabilities::UNIX_BASED
            | (client & Capabilities::READ_DIR_ATTR)
            | Capabilities::COPYFILE.when(self.options.contains(FruitOptions::COPYFILE))
            | Capabilities::NFS_ACE.when(self.options.contains(FruitOptions::NFS_ACES))
    }
}
