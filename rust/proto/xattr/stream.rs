// SPDX-License-Identifier: GPL-2.0

//! Named streams, each in one xattr.

pub const STREAM_PREFIX: &[u8] = b"user.DosStream.";
pub const STREAM_SUFFIX: &[u8] = b":$DATA";

/// The name of the stream that an xattr holds, if it holds one. A colon in it travels as U+F022.
pub fn stream_name(xattr: &[u8]) -> Option<&str> {
    let name = xattr
        .strip_prefix(STREAM_PREFIX)?
        .strip_suffix(STREAM_SUFFIX)?;
    let name = core::str::from_utf8(name).ok()?;
    (!name.is_empty() && !name.contains(['/', '\\'])).then_some(name)
}

/// The layout of a stream's data in its xattr. A value does not show which one it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamFormat {
    /// The data, and then the number of further xattrs with more of it.
    Samba,
    /// Only the data.
    Ksmbd,
}

impl StreamFormat {
    /// What is stored after the data.
    #[inline]
    pub fn trailer(self) -> &'static [u8] {
        match self {
            Self::Samba => &[0],
            Self::Ksmbd => &[],
        }
    }

    /// The size of the stream whose value has `stored` bytes.
    #[inline]
    pub fn size(self, stored: usize) -> usize {
        stored.saturating_sub(self.trailer().len())
    }

    /// The data in `value`, unless that is not the whole stream or is in the other format.
    pub fn data(self, value: &[u8]) -> Option<&[u8]> {
        match value {
            [] => Some(value),
            _ => value.strip_suffix(self.trailer()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_streams_with_usable_names_count() {
        assert_eq!(stream_name(b"user.DosStream.ads:$DATA"), Some("ads"));
        for other in [
            "user.DosStream.:$DATA",
            "user.DosStream.a/b:$DATA",
            "user.DosStream.a",
        ] {
            assert_eq!(stream_name(other.as_bytes()), None);
        }
    }

    #[test]
    fn both_servers_values_give_the_same_data() {
        let data = Some(&b"stream-data"[..]);
        assert_eq!(StreamFormat::Samba.data(b"stream-data\0"), data);
        assert_eq!(StreamFormat::Ksmbd.data(b"stream-data"), data);
        assert_eq!(StreamFormat::Samba.size(12), 11);
    }

    #[test]
    fn a_value_without_its_trailer_is_not_cut_short() {
        assert_eq!(StreamFormat::Samba.data(b"stream-data"), None);
        assert_eq!(StreamFormat::Samba.data(b""), Some(&[][..]));
    }
}
