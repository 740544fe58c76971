// SPDX-License-Identifier: GPL-2.0

//! The POSIX extensions of SMB 3.1.1, as Linux's client speaks them.

use crate::{
    fscc::{reparse::TAG_SYMLINK, volume::Volume, Metadata},
    security::posix::Id,
    sid::Sid,
    wire::{view, Sink, U32, U64},
    Result,
};

/// Names the negotiate context and the create context.
pub const TAG: &[u8] = &0x93ad_2550_9cb4_11e7_b423_83de_968b_cd7c_u128.to_be_bytes();
/// The information class, of files, listings and volumes alike.
pub const CLASS: u8 = 100;
/// What [`Metadata::put_posix_tail`] appends.
pub(crate) const TAIL_LEN: usize = 60;
const TAG_NFS: u32 = 0x8000_0014;
const PERMISSIONS: u32 = 0o7777;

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

    /// What a reparse point stands for, if it is a special file (MS-FSCC 2.1.2.6).
    pub fn of_reparse_point(tag: u32, data: &[u8]) -> Option<Self> {
        Some(match (tag, data.get(..4)) {
            (TAG_SYMLINK, _) | (TAG_NFS, Some(b"LNK\x01")) => Self::Symlink,
            (TAG_NFS, Some(b"CHR\0")) => Self::CharacterDevice,
            (TAG_NFS, Some(b"BLK\0")) => Self::BlockDevice,
            (TAG_NFS, Some(b"FIFO")) => Self::Fifo,
            (TAG_NFS, Some(b"SOCK")) => Self::Socket,
            _ => return None,
        })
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

/// A client does not get to make a program run as someone else.
pub fn harmless(mode: u16, is_directory: bool) -> u16 {
    mode & if is_directory { 0o3777 } else { 0o1777 }
}

impl Metadata {
    /// The data of the create context of a response.
    pub fn put_posix_context(&self, sink: &mut impl Sink) -> Result {
        let Inode {
            file_type,
            mode,
            links,
            uid,
            gid,
        } = self.inode;
        let mode = ((file_type as u32) << 12) | (u32::from(mode) & PERMISSIONS);
        sink.put_value(&[links, self.reparse_tag, mode].map(U32::new))?;
        Id::User(uid).to_sid().encode(sink)?;
        Id::Group(gid).to_sid().encode(sink)
    }

    /// What follows the attributes in the information class.
    pub(crate) fn put_posix_tail(&self, sink: &mut impl Sink) -> Result {
        sink.put_value(&[self.id.short(), 0].map(U64::new))?;
        self.put_posix_context(sink)
    }

    pub fn put_posix(&self, sink: &mut impl Sink) -> Result {
        sink.put_value(&self.times)?;
        sink.put_value(&[self.size, self.allocation].map(U64::new))?;
        sink.put_value(&self.summary().attributes)?;
        self.put_posix_tail(sink)
    }
}

impl Volume<'_> {
    pub(crate) fn put_posix(&self, sink: &mut impl Sink) -> Result {
        sink.put_value(&[U32::new(self.cluster_size); 2])?;
        let counts = [
            self.total,
            self.free,
            self.available,
            self.files,
            self.free_files,
            self.serial,
        ];
        sink.put_value(&counts.map(U64::new))
    }
}

/// Appends the text of a symbolic link as UTF-16.
pub fn put_link_text(text: &[u8], sink: &mut impl Sink) -> Result {
    crate::names::posix_units(text, b"\\").try_for_each(|unit| sink.put(&unit.to_le_bytes()))
}

/// The SIDs `S-1-5-88-KIND-NUMBER`, by which Linux and macOS put ids and the mode into an ACL.
#[derive(Clone, Copy)]
pub enum NfsSid {
    User = 1,
    Group = 2,
    Mode = 3,
}

impl NfsSid {
    pub const ALL: [Self; 3] = [Self::Mode, Self::User, Self::Group];

    fn domain(self) -> Sid {
        let base = Sid::new(5, 88);
        base.with_rid(self as u32).unwrap_or(base)
    }

    pub fn with(self, number: u32) -> Sid {
        self.domain().with_rid(number).unwrap_or(self.domain())
    }

    pub fn number_in(self, sid: &Sid) -> Option<u32> {
        sid.rid_in(&self.domain())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_class_has_its_fields_in_place() {
        let inode = Inode {
            file_type: FileType::Fifo,
            mode: 0o10640,
            links: 2,
            uid: 7,
            gid: 8,
        };
        let mut bytes = Vec::new();
        Metadata {
            inode,
            size: 9,
            ..Metadata::default()
        }
        .put_posix(&mut bytes)
        .unwrap();
        assert_eq!((bytes.len(), bytes[32], bytes[68]), (52 + TAIL_LEN, 9, 2));
        assert_eq!(bytes[76..80], 0o50640u32.to_le_bytes());
        assert_eq!((bytes[92], bytes[108]), (7, 8));
    }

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
