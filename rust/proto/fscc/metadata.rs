// SPDX-License-Identifier: GPL-2.0

//! What the information classes say about a file.

use super::Attributes;
use crate::{
    filetime::FileTime,
    wire::{I64, U32, U64},
};

wire_struct! {
    /// The four times, in the order that every structure has them.
    pub struct Times {
        pub creation: I64,
        pub access: I64,
        pub write: I64,
        pub change: I64,
    }

    /// The part that FileNetworkOpenInformation and the CREATE and CLOSE replies have in common.
    pub struct Summary {
        pub times: Times,
        pub allocation_size: U64,
        pub end_of_file: U64,
        pub attributes: U32,
    }
}

impl Times {
    pub fn new(creation: FileTime, access: FileTime, write: FileTime, change: FileTime) -> Self {
        Self {
            creation: creation.0.into(),
            access: access.0.into(),
            write: write.0.into(),
            change: change.0.into(),
        }
    }
}

/// What identifies a file within a share, which may span file systems and subvolumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileNumber {
    pub inode: u64,
    /// Zero on the volume of the share's root, elsewhere a digest of the volume's identity.
    pub volume: u64,
}

impl FileNumber {
    /// The 64-bit file id (MS-FSCC 2.1.9). On the root's volume it is the inode number.
    #[inline]
    pub fn short(self) -> u64 {
        const FOREIGN: u64 = 1 << 62;
        // Inode numbers leave the high bits free. The sign stays clear for clients that print it.
        match self.volume {
            0 => self.inode,
            volume => self.inode ^ (FOREIGN | (volume >> 36 << 34)),
        }
    }

    /// The 128-bit file id (MS-FSCC 2.1.10).
    #[inline]
    pub fn long(self) -> [U64; 2] {
        [self.inode.into(), self.volume.into()]
    }
}

/// A file's times, sizes, attributes and id, from which the information classes are made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub times: Times,
    pub allocation: u64,
    pub size: u64,
    pub attributes: Attributes,
    pub links: u32,
    pub id: FileNumber,
    pub reparse_tag: u32,
    pub inode: crate::posix::Inode,
}

impl Metadata {
    #[inline]
    pub fn summary(&self) -> Summary {
        Summary {
            times: self.times,
            allocation_size: self.allocation.into(),
            end_of_file: self.size.into(),
            attributes: self.wire_attributes(),
        }
    }

    #[inline]
    pub(super) fn wire_attributes(&self) -> U32 {
        self.attributes.or_normal().0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_inode_number_on_three_volumes_gives_three_ids() {
        let id = |volume| FileNumber { inode: 256, volume }.short();
        assert_eq!(id(0), 256);
        assert_eq!(id(1), 0x4000_0000_0000_0100);
        assert_eq!(id(u64::MAX), 0x7fff_fffc_0000_0100);
    }
}
