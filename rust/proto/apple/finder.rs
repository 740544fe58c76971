// SPDX-License-Identifier: GPL-2.0

//! Finder info, and its two containers: the AFP_AfpInfo stream and Netatalk's xattr.

use super::double::{self, FINDER_INFO};
use crate::{wire::Sink, Result, Status};
use core::{ffi::CStr, ops::Range};

pub const STREAM_LEN: usize = 60;
pub const NETATALK_XATTR: &CStr = c"user.org.netatalk.Metadata";
pub(super) const LEN: usize = 32;
const SIGNATURE: &[u8] = b"AFP";
/// The signature, version 1, a reserved field, and "never backed up".
const STREAM_HEADER: [u8; 16] = *b"AFP\0\0\0\x01\0\0\0\0\0\x80\0\0\0";
const IN_STREAM: Range<usize> = 16..16 + LEN;

/// A file whose Finder info is all zeros has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FinderInfo(pub [u8; LEN]);

impl FinderInfo {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    /// From as many bytes as there are.
    pub fn from_prefix(bytes: &[u8]) -> Self {
        Self(core::array::from_fn(|index| {
            bytes.get(index).copied().unwrap_or(0)
        }))
    }

    pub fn to_stream(self) -> [u8; STREAM_LEN] {
        let mut stream = [0; STREAM_LEN];
        stream[..IN_STREAM.start].copy_from_slice(&STREAM_HEADER);
        stream[IN_STREAM.start..IN_STREAM.end].copy_from_slice(&self.0);
        stream
    }

    pub fn from_stream(stream: &[u8]) -> Option<Self> {
        (stream.len() == STREAM_LEN)
            .then(|| Self::from_prefix(stream.get(IN_STREAM).unwrap_or_default()))
    }

    /// What a write to the stream stores. As on macOS, it replaces the whole, whatever its offset.
    pub fn from_write(offset: u64, data: &[u8], validate: bool) -> Result<Self> {
        let min_len = if offset == 0 {
            SIGNATURE.len()
        } else {
            STREAM_LEN
        };
        if data.len() < min_len || (validate && !data.starts_with(SIGNATURE)) {
            return Err(Status::INVALID_PARAMETER);
        }
        Ok(Self::from_prefix(
            data.get(IN_STREAM.start..).unwrap_or_default(),
        ))
    }

    /// Where Netatalk's xattr has it.
    pub fn in_netatalk(value: &[u8]) -> Option<Range<usize>> {
        let start = crate::wire::to_usize(double::find(value, FINDER_INFO)?.offset);
        Some(start..start.checked_add(LEN)?).filter(|range| range.end <= value.len())
    }

    /// Appends a new value for Netatalk's xattr, whose other entries are empty.
    pub fn put_netatalk(&self, sink: &mut impl Sink) -> Result {
        const UNKNOWN_DATE: [u8; 4] = [0x80, 0, 0, 0];
        // After the Finder info: a comment, dates, AFP attributes and four ids of Netatalk's own.
        let entries = [
            [FINDER_INFO, 122, 32],
            [4, 154, 0],
            [8, 354, 16],
            [14, 370, 4],
            [0x8044_4556, 374, 0],
            [0x8049_4e4f, 382, 0],
            [0x8053_594e, 390, 0],
            [0x8053_567e, 398, 0],
        ];
        double::put_header(false, &entries, sink)?;
        sink.put(&self.0)?;
        sink.put_zeros(200)?;
        sink.put_value(&[UNKNOWN_DATE; 4])?;
        sink.put_zeros(32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_containers_give_back_what_they_got() {
        let (info, mut value) = (FinderInfo::from_prefix(b"TEXTttxt"), Vec::new());
        assert_eq!(FinderInfo::from_stream(&info.to_stream()), Some(info));
        info.put_netatalk(&mut value).unwrap();
        assert_eq!(value.len(), 402);
        assert_eq!(value[FinderInfo::in_netatalk(&value).unwrap()], info.0);
        assert_eq!(FinderInfo::in_netatalk(&value[..150]), None);
    }

    #[test]
    fn a_short_write_must_start_at_the_start() {
        let stream = FinderInfo::from_prefix(b"TEXT").to_stream();
        assert_eq!(
            FinderInfo::from_write(0, &stream[..18], true),
            Ok(FinderInfo::from_prefix(b"TE"))
        );
        assert!(FinderInfo::from_write(1, &stream[..59], true).is_err());
        assert!(FinderInfo::from_write(0, &[0; 60], true).is_err());
        assert!(FinderInfo::from_write(9, &[0; 60], false).is_ok());
    }
}
