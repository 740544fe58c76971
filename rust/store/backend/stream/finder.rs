// SPDX-License-Identifier: GPL-2.0

//! Finder info, in Netatalk's xattr or as an ordinary stream. What is malformed counts as none.

use super::{name::Name, Host};
use crate::{bytes::Bytes, error::Result, share::FruitOptions};
use proto::{
    apple::{
        finder::{FinderInfo, STREAM_LEN},
        netatalk, INFO_STREAM,
    },
    Status,
};

impl Host<'_> {
    /// The stream that has the Finder info, or `None` where the share has it in Netatalk's xattr.
    pub(crate) fn info_stream(self) -> Result<Option<Name>> {
        let is_stream = self.tree.share.has_fruit(FruitOptions::METADATA_STREAM);
        is_stream
            .then(|| Name::new(self.tree, INFO_STREAM.as_bytes()))
            .transpose()
    }

    pub(super) fn finder_info(self) -> Result<FinderInfo> {
        let info = match self.info_stream()? {
            Some(name) if self.xattr_size(&name)?.is_none() => None,
            Some(name) => match self.read_xattr(&name, 0, STREAM_LEN.saturating_add(1)) {
                Err(error) if error.status() == Status::FILE_CORRUPT_ERROR => None,
                data => FinderInfo::from_stream(&data?),
            },
            None => self.xattr(netatalk::XATTR)?.and_then(|value| {
                value
                    .get(netatalk::finder_info_range(&value)?)
                    .map(FinderInfo::from_prefix)
            }),
        };
        Ok(info.unwrap_or_default())
    }

    pub(crate) fn set_finder_info(self, info: FinderInfo) -> Result {
        match self.info_stream()? {
            Some(name) if info.is_blank() => self.remove_stream(&name),
            Some(name) => self.store(&name, &info.to_stream()),
            None => self.set_in_netatalk(info),
        }
    }

    /// Sets it in Netatalk's xattr, and keeps what else is stored there.
    fn set_in_netatalk(self, info: FinderInfo) -> Result {
        let set = |value: &[u8]| Ok(self.set_xattr(netatalk::XATTR, value)?);
        let mut old = self.xattr(netatalk::XATTR)?.unwrap_or_default();
        if let Some(field) = netatalk::finder_info_range(&old).and_then(|range| old.get_mut(range))
        {
            field.copy_from_slice(&info.0);
            return set(&old);
        }
        if info.is_blank() {
            return Ok(());
        }
        let mut new = Bytes::new();
        netatalk::put(&info, &mut new)?;
        set(&new)
    }
}
