// SPDX-License-Identifier: GPL-2.0

//! `user.DOSATTRIB`, which is NDR: a string, a version, the version again, and then its fields.

use crate::{
    filetime::FileTime,
    fscc::Attributes,
    wire::{split, view, I64, U16, U32},
};
use zerocopy::{Immutable, IntoBytes};

const HAS_ATTRIBUTES: u32 = 0x1;
const HAS_CREATION_TIME: u32 = 0x10;

/// The bits that mean something on disk.
const STORED: Attributes = Attributes::SETTABLE
    .with(Attributes::DIRECTORY)
    .with(Attributes::SPARSE_FILE)
    .with(Attributes::REPARSE_POINT);

wire_struct! {
    /// A whole value in version 5, the one that is written.
    struct Version5 {
        empty_string: [u8; 2],
        version: U16,
        level: U16,
        padding: [u8; 2],
        valid: U32,
        attributes: U32,
        creation_time: I64,
    }
}

/// The attributes and the creation time that the xattr holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DosInfo {
    pub attributes: Attributes,
    pub creation: Option<FileTime>,
}

impl DosInfo {
    /// A buffer size that is enough for any version that can be read.
    pub const MAX_SIZE: usize = 64;

    /// Reads versions 3 to 5, and the bare hexadecimal string that came before them.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let string = value.split(|&byte| byte == 0).next()?;
        let versions_at = string.len().checked_add(1)?;
        if value.len() <= versions_at {
            return Self::parse_string(string);
        }
        let versions_at = versions_at.checked_next_multiple_of(2)?;
        let [version, level] = *view::<[U16; 2]>(value.get(versions_at..)?).ok()?;
        let fields_at = versions_at.checked_add(4)?.checked_next_multiple_of(4)?;
        let ([valid, attributes], rest) = split::<[U32; 2]>(value.get(fields_at..)?).ok()?;
        let unused = match version.get() {
            _ if level != version => return None,
            3 => 20,
            4 => 8,
            5 => 0,
            _ => return None,
        };
        let creation = view::<I64>(rest.get(unused..)?).ok()?.get();
        // ksmbd has stored the -1 with which clients ask to keep the time.
        let has_creation = valid.get() & HAS_CREATION_TIME != 0 && creation > 0;
        Some(Self {
            attributes: Attributes(attributes.get()) & STORED,
            creation: has_creation.then_some(FileTime(creation)),
        })
    }

    fn parse_string(string: &[u8]) -> Option<Self> {
        let digits = core::str::from_utf8(string.strip_prefix(b"0x")?).ok()?;
        Some(Self {
            attributes: Attributes(u32::from_str_radix(digits, 16).ok()?) & STORED,
            creation: None,
        })
    }

    /// Encodes it as version 5.
    pub fn encode(&self) -> impl IntoBytes + Immutable {
        let has_creation = self.creation.map_or(0, |_| HAS_CREATION_TIME);
        Version5 {
            version: 5.into(),
            level: 5.into(),
            valid: (HAS_ATTRIBUTES | has_creation).into(),
            attributes: (self.attributes & STORED).0.into(),
            creation_time: self.creation.unwrap_or_default().0.into(),
            ..Version5::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMBA_4_25: &str = "000005000500000011000000260000008000c44a19c1d501";
    const KSMBD_7_3: &str = "00000400040000005100000020000000245982d93794dd01245982d93794dd01";
    const KSMBD_SETMODE: &str = "0000040004000000510000002600000024b373d93794dd01ffffffffffffffff";

    fn bytes(hex: &str) -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    }

    fn parse(value: &[u8]) -> Option<(u32, Option<i64>)> {
        let info = DosInfo::parse(value)?;
        Some((info.attributes.0, info.creation.map(|time| time.0)))
    }

    #[test]
    fn writes_what_samba_writes() {
        let info = DosInfo::parse(&bytes(SAMBA_4_25)).unwrap();
        assert_eq!(info.attributes, Attributes(0x26));
        assert_eq!(info.creation.unwrap().to_unix(), (1_577_934_245, 0));
        assert_eq!(info.encode().as_bytes(), bytes(SAMBA_4_25));
    }

    #[test]
    fn reads_ksmbd_but_not_its_impossible_time() {
        assert_eq!(
            parse(&bytes(KSMBD_7_3)),
            Some((0x20, Some(0x01dd_9437_d982_5924)))
        );
        assert_eq!(parse(&bytes(KSMBD_SETMODE)), Some((0x26, None)));
    }

    #[test]
    fn reads_older_versions_after_their_string() {
        let fields = bytes("030003000000110000002200000000000000");
        let times = [0, 0, 7, 0].map(u64::to_le_bytes).concat();
        let value = [&b"0x22\0\0"[..], &fields, &times].concat();
        assert_eq!(parse(&value), Some((0x22, Some(7))));
        assert_eq!(parse(b"0x21\0"), Some((0x21, None)));
    }

    #[test]
    fn refuses_what_is_cut_short_or_unknown() {
        let mut value = bytes(SAMBA_4_25);
        for len in 0..value.len() {
            assert_eq!(parse(&value[..len]), None);
        }
        value[2] = 6;
        assert_eq!(parse(&value), None);
    }
}
