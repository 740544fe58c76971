// SPDX-License-Identifier: GPL-2.0

//! The settings of a share's recycle bin.

use super::Patterns;
use crate::{bytes::to_vec, error::Result};
use core::ops::RangeInclusive;
use kernel::prelude::*;
use proto::{
    netlink::Attributes,
    uapi::{recycle, recycle_option_value as option},
    wire::narrow,
};

proto::flags! {
    pub(crate) struct RecycleOptions: u32 {
        KEEP_TREE = option::KEEP_TREE,
        VERSIONS = option::VERSIONS,
        TOUCH = option::TOUCH,
        TOUCH_MTIME = option::TOUCH_MTIME,
    }
}

pub(crate) struct Recycle {
    /// Names below the share's root, joined by slashes.
    pub(crate) repository: KVec<u8>,
    pub(crate) options: RecycleOptions,
    /// Of the directories inside a user's bin.
    pub(crate) subdirectory_mode: u16,
    pub(crate) sizes: RangeInclusive<u64>,
    pub(crate) exclude: Patterns,
    pub(crate) exclude_directories: Patterns,
    pub(crate) no_versions: Patterns,
}

impl Recycle {
    pub(super) fn parse(attributes: Attributes<'_>) -> Result<Self> {
        let attributes = attributes.known_up_to(recycle::LAST)?;
        let size = |kind| attributes.optional(kind, Attributes::uint);
        let max_size = size(recycle::MAX_SIZE)?.filter(|&size| size != 0);
        Ok(Self {
            repository: to_vec(attributes.text(recycle::REPOSITORY)?.as_bytes())?,
            options: RecycleOptions(attributes.u32(recycle::OPTIONS)?),
            subdirectory_mode: narrow(attributes.u32(recycle::SUBDIRECTORY_MODE)?)?,
            sizes: size(recycle::MIN_SIZE)?.unwrap_or(0)..=max_size.unwrap_or(u64::MAX),
            exclude: Patterns::parse(attributes, recycle::EXCLUDE)?,
            exclude_directories: Patterns::parse(attributes, recycle::EXCLUDE_DIRECTORY)?,
            no_versions: Patterns::parse(attributes, recycle::NO_VERSIONS)?,
        })
    }
}
