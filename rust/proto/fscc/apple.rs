// SPDX-License-Identifier: GPL-2.0

//! The fields that Apple's extensions put into directory listings.

use super::{Attributes, Metadata};
use crate::{
    access::Access,
    apple::finder::FinderInfo,
    filetime::FileTime,
    wire::{Sink, U64},
    Result,
};

/// 2000-01-01, from which Apple's dates count.
const EPOCH: i64 = 946_684_800;

/// The extra fields of one entry, for which a Mac would otherwise open each listed file.
#[derive(Clone, Copy, Debug, Default)]
pub struct AppleFields {
    pub access: Access,
    pub fork_size: u64,
    pub finder_info: FinderInfo,
}

impl AppleFields {
    /// Appends the fields that take the place of the short name.
    pub(super) fn put_as_short_name(&self, metadata: &Metadata, sink: &mut impl Sink) -> Result {
        let (info, is_directory) = (
            &self.finder_info.0,
            metadata.attributes.contains(Attributes::DIRECTORY),
        );
        let added = FileTime(metadata.times.creation.get())
            .to_unix()
            .0
            .saturating_sub(EPOCH);
        sink.put(&[24, 0])?;
        sink.put_value(&U64::new(self.fork_size))?;
        // The type and the creator, the flags, and the extended flags.
        sink.put(if is_directory { &[0; 8] } else { &info[..8] })?;
        sink.put(&info[8..10])?;
        sink.put(&info[24..26])?;
        sink.put(&u32::try_from(added).unwrap_or(0).to_be_bytes())
    }
}
