// SPDX-License-Identifier: GPL-2.0

//! The settings of a share's recycle bin.

use super::Patterns;
use core::ops::RangeInclusive;
use kernel::prelude::*;
use proto::uapi::recycle_option_value as option;

proto::flags! {
    /// The switches among the settings of a recycle bin.
    pub struct RecycleOptions: u32 {
        KEEP_TREE = option::KEEP_TREE,
        VERSIONS = option::VERSIONS,
        TOUCH = option::TOUCH,
        TOUCH_MTIME = option::TOUCH_MTIME,
    }
}

/// Which deleted files a share keeps, and where.
pub struct Recycle {
    /// The path of the bin below the share's root, with slashes.
    pub repository: KVec<u8>,
    /// Its switches.
    pub options: RecycleOptions,
    /// The mode of the directories inside a user's bin.
    pub subdirectory_mode: u16,
    /// The sizes of the files that are kept.
    pub sizes: RangeInclusive<u64>,
    /// The names of files that are not kept.
    pub exclude: Patterns,
    /// The names of directories whose files are not kept.
    pub exclude_directories: Patterns,
    /// The names of files of which only the latest is kept.
    pub no_versions: Patterns,
}
