// SPDX-License-Identifier: GPL-2.0

//! The POSIX extensions of SMB 3.1.1, as Linux's client speaks them.

use crate::{
    wire::{view, Sink, U32},
    Result,
};

/// The GUID that names the negotiate context and the create context.
pub const TAG: &[u8] = &0x93ad_2550_9cb4_11e7_b423_83de_968b_cd7c_u128.to_be_bytes();
/// The information class, of files, listings and volumes alike.
pub const CLASS: u8 = 100;

/// The type of a file, numbered as the extensions send it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileType {
    #[default]
    File,
    Directory,
    Symlink,
    CharacterDevice,
    BlockDevice,
    Fifo,
    Socket,
}

impl FileType {
    /// From the type bits of a Unix mode.
    pub fn of_mode(mode: u16) -> Self {
        match mode >> 12 {
            0o01 => Self::Fifo,
            0o02 => Self::CharacterDevice,
            0o04 => Self::Directory,
            0o06 => Self::BlockDevice,
            0o12 => Self::Symlink,
            0o14 => Self::Socket,
            _ => Self::File,
        }
    }
}

/// What `stat` says beyond the Windows classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inode {
    pub file_type: FileType,
    /// With the type bits.
    pub mode: u16,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
}

/// The create context of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Create {
    /// The permissions of a new file, if the client has any in mind.
    pub mode: Option<u16>,
}

impl Create {
    pub(crate) fn parse(data: &[u8]) -> Result<Self> {
        const NO_MODE: u16 = u16::MAX;
        let mode = u16::try_from(view::<U32>(data)?.get())
            .ok()
            .filter(|&mode| mode != NO_MODE);
        Ok(Self {
            mode: mode.map(|mode| mode & 0o7777),
        })
    }
}

/// `mode` without the bits that make a program run as someone else. A directory keeps set-group-ID.
pub fn without_set_id(mode: u16, is_directory: bool) -> u16 {
    mode & if is_directory { 0o3777 } else { 0o1777 }
}

/// Appends the text of a symbolic link as UTF-16.
pub fn put_link_text(text: &[u8], sink: &mut impl Sink) -> Result {
    crate::names::posix_units(text, b"\\").try_for_each(|unit| sink.put(&unit.to_le_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_ones_is_no_mode() {
        let mode = |value: u32| Create::parse(&value.to_le_bytes()).unwrap().mode;
        assert_eq!(
            [0xffff, u32::MAX, 0o100755].map(mode),
            [None, None, Some(0o755)]
        );
    }

    #[test]
    fn a_links_text_is_not_mapped() {
        let mut bytes = Vec::new();
        put_link_text(b"../a:b", &mut bytes).unwrap();
        assert_eq!(bytes, b".\0.\0/\0a\0:\0b\0");
    }
}
