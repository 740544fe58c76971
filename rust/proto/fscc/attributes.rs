// SPDX-License-Identifier: GPL-2.0

//! File attributes (MS-FSCC 2.6).

flags! {
    /// A file's DOS attributes.
    pub struct Attributes: u32 {
        READONLY = 0x1,
        HIDDEN = 0x2,
        SYSTEM = 0x4,
        DIRECTORY = 0x10,
        ARCHIVE = 0x20,
        NORMAL = 0x80,
        TEMPORARY = 0x100,
        SPARSE_FILE = 0x200,
        REPARSE_POINT = 0x400,
        COMPRESSED = 0x800,
        OFFLINE = 0x1000,
        NOT_CONTENT_INDEXED = 0x2000,
        ENCRYPTED = 0x4000,
        /// Those that CREATE and FileBasicInformation set (MS-FSA 2.1.5.15.2).
        SETTABLE = 0x3127,
    }
}

impl Attributes {
    /// The form for replies, in which the empty set has a bit of its own.
    #[inline]
    pub fn or_normal(self) -> Self {
        self | Self::NORMAL.when(self.is_empty())
    }
}
