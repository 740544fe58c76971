// SPDX-License-Identifier: GPL-2.0

//! Large streams: the pointer that their xattr holds, and the names of their files.

use crate::{file::persistent::DIRECTORY_NAME, names};
use core::ffi::CStr;

/// The hidden directory that has the files.
pub const STORE_NAME: &[u8] = b".rsmbd-streams";
/// The xattr in which a stream's file repeats its key.
pub const KEY_XATTR: &CStr = c"user.DosStreamExt.rsmbd-key";
/// The xattr in which a store has the time of its last search for orphans.
pub const SWEPT_XATTR: &CStr = c"user.DosStreamExt.rsmbd-swept";
/// The xattr that is set, and removed at once, to find out whether a file has room for more.
pub const PROBE_XATTR: &CStr = c"user.DosStreamExt.rsmbd-probe";

const MAGIC: &[u8; 8] = b"\0rsmbd\0\x01";
/// The last byte of a pointer. Samba takes it for a count of further xattrs, and so fails rather
/// than serve the pointer.
const TRAILER: u8 = 0xff;
const SUFFIX: &[u8; 7] = b".stream";

pub const POINTER_LEN: usize = 25;
const FILE_NAME_LEN: usize = 39;

/// The random number that names one version of a stream's data. Whoever knows it may read that
/// data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub [u8; 16]);

/// The start of a key's SHA-256, which names its file without giving the key away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(pub [u8; 16]);

fn collect<const N: usize>(bytes: impl Iterator<Item = u8>) -> [u8; N] {
    let mut array = [0; N];
    for (slot, byte) in array.iter_mut().zip(bytes) {
        *slot = byte;
    }
    array
}

impl Key {
    /// The key in the value of a stream's xattr, if that is a pointer.
    pub fn from_pointer(value: &[u8]) -> Option<Self> {
        let key = value.strip_prefix(MAGIC)?.strip_suffix(&[TRAILER])?;
        key.try_into().ok().map(Self)
    }

    pub fn pointer(self) -> [u8; POINTER_LEN] {
        collect(MAGIC.iter().copied().chain(self.0).chain([TRAILER]))
    }
}

impl Digest {
    pub fn file_name(self) -> [u8; FILE_NAME_LEN] {
        let nibbles = self.0.into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        let digits = nibbles.filter_map(|nibble| b"0123456789abcdef".get(usize::from(nibble)));
        collect(digits.chain(SUFFIX).copied())
    }

    pub fn from_file_name(name: &[u8]) -> Option<Self> {
        let digits = core::str::from_utf8(name.strip_suffix(SUFFIX)?).ok()?;
        let digest = Self(u128::from_str_radix(digits, 16).ok()?.to_be_bytes());
        (digest.file_name() == name).then_some(digest)
    }
}

/// Whether some file system could take `name` for [`STORE_NAME`], or for the directory that has the
/// records of persistent opens. Those that fold case by Unicode skip invisible characters, and turn
/// a few others into ASCII.
pub fn may_name_store(name: &[u8]) -> bool {
    may_name(STORE_NAME, name) || may_name(DIRECTORY_NAME, name)
}

#[inline]
fn may_name(own: &[u8], name: &[u8]) -> bool {
    if name.len() < own.len() {
        return false;
    }
    let letters = names::units(name).flat_map(|unit| match (u8::try_from(unit), unit) {
        (Ok(byte), _) if byte.is_ascii() => [Some(byte.to_ascii_lowercase()), None],
        (_, 0x17f) => [Some(b's'), None],
        (_, 0xfb05 | 0xfb06) => [Some(b's'), Some(b't')],
        _ => [None, None],
    });
    letters.flatten().eq(own.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_pointer_has_a_key() {
        let key = Key(*b"0123456789abcdef");
        let pointer = key.pointer();
        assert_eq!(&pointer, b"\0rsmbd\0\x010123456789abcdef\xff");
        assert_eq!(Key::from_pointer(&pointer), Some(key));
        assert_eq!(Key::from_pointer(&pointer[..24]), None);
        assert_eq!(Key::from_pointer(&[&pointer[..], b"\0"].concat()), None);
    }

    #[test]
    fn a_digest_has_one_file_name() {
        let digest = Digest(0xab01_u128.to_be_bytes());
        let name = digest.file_name();
        assert_eq!(&name, b"0000000000000000000000000000ab01.stream");
        assert_eq!(Digest::from_file_name(&name), Some(digest));
        assert_eq!(Digest::from_file_name(b"ab01.stream"), None);
    }

    #[test]
    fn the_store_is_known_under_every_folding() {
        for name in [
            ".RSMBD-Streams",
            ".RSMBD-Handle\u{17f}",
            ".r\u{17f}mbd-\u{fb06}reams",
            "\u{200b}.rsmbd-streams",
        ] {
            assert!(may_name_store(name.as_bytes()), "{name}");
        }
        assert!(!may_name_store(b".rsmbd-streams2"));
    }
}
