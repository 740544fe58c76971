// SPDX-License-Identifier: GPL-2.0

//! Sizes, times and volume ids in Windows' units.

use kapi::vfs::{Path, Stat, Time};
use proto::{filetime::FileTime, fscc::short_name::digest};

/// What allocation sizes are rounded to.
pub(crate) const CLUSTER_SIZE: u64 = 4096;

pub(crate) fn round_to_clusters(size: u64) -> u64 {
    size.checked_next_multiple_of(CLUSTER_SIZE).unwrap_or(size)
}

pub(crate) fn file_time((seconds, nanos): Time) -> FileTime {
    FileTime::from_unix(seconds, nanos)
}

/// Identifies a file system or subvolume. Unlike its device number, this outlasts a reboot.
pub(crate) fn volume_digest(path: &Path, stat: &Stat) -> u64 {
    let device = u128::from(stat.device).to_le_bytes();
    let file_system = path.file_system_uuid().unwrap_or(device);
    digest(file_system.into_iter().chain(stat.subvolume.to_le_bytes()))
}
