// SPDX-License-Identifier: GPL-2.0

//! A file's metadata in the form of the POSIX extensions.

use super::Metadata;
use crate::{
    posix::Inode,
    security::posix::Id,
    wire::{Sink, U32, U64},
    Result,
};

/// The length of what [`Metadata::put_posix_tail`] appends.
pub(super) const TAIL_LEN: usize = 60;
const PERMISSIONS: u32 = 0o7777;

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
    pub(super) fn put_posix_tail(&self, sink: &mut impl Sink) -> Result {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::posix::FileType;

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
}
