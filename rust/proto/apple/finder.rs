// SPDX-License-Identifier: GPL-2.0

//! Finder info, and the AFP_AfpInfo stream in which clients read and write it.

use crate::{Result, Status};
use core::ops::Range;

pub const STREAM_LEN: usize = 60;
pub(super) const LEN: usize = 32;
const SIGNATURE: &[u8] = b"AFP";
/// The signature, version 1, a reserved field, and "never backed up".
const STREAM_HEADER: [u8; 16] = *b"AFP\0\0\0\x01\0\0\0\0\0\x80\0\0\0";
const IN_STREAM: Range<usize> = 16..16 + LEN;

/// A file's Finder info: its type, creator and flags. All zeros means that it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FinderInfo(pub [u8; LEN]);

impl FinderInfo {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    /// Takes the start of `bytes`, and pads it with zeros if it is short.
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_gives_back_what_it_got() {
        let info = FinderInfo::from_prefix(b"TEXTttxt");
        assert_eq!(FinderInfo::from_stream(&info.to_stream()), Some(info));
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
