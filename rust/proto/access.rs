// SPDX-License-Identifier: GPL-2.0

//! Access masks (MS-SMB2 2.2.13.1).

flags! {
    /// The rights that an open asks for or has, or that an ACL entry names.
    pub struct Access: u32 {
        READ_DATA = 0x1,
        LIST_DIRECTORY = 0x1,
        WRITE_DATA = 0x2,
        ADD_FILE = 0x2,
        APPEND_DATA = 0x4,
        ADD_SUBDIRECTORY = 0x4,
        READ_EA = 0x8,
        WRITE_EA = 0x10,
        EXECUTE = 0x20,
        TRAVERSE = 0x20,
        DELETE_CHILD = 0x40,
        READ_ATTRIBUTES = 0x80,
        WRITE_ATTRIBUTES = 0x100,
        DELETE = 0x1_0000,
        READ_CONTROL = 0x2_0000,
        WRITE_DAC = 0x4_0000,
        WRITE_OWNER = 0x8_0000,
        SYNCHRONIZE = 0x10_0000,
        SYSTEM_SECURITY = 0x100_0000,
        MAXIMUM_ALLOWED = 0x200_0000,
        GENERIC_ALL = 0x1000_0000,
        GENERIC_EXECUTE = 0x2000_0000,
        GENERIC_WRITE = 0x4000_0000,
        GENERIC_READ = 0x8000_0000,
        FILE_ALL = 0x1f_01ff,
        FILE_EXECUTE = 0x12_00a0,
        FILE_WRITE = 0x12_0116,
        FILE_READ = 0x12_0089,
    }
}

impl Access {
    /// Replaces the generic rights by what they mean for a file.
    pub fn map_generic(self) -> Self {
        [
            (Self::GENERIC_ALL, Self::FILE_ALL),
            (Self::GENERIC_EXECUTE, Self::FILE_EXECUTE),
            (Self::GENERIC_WRITE, Self::FILE_WRITE),
            (Self::GENERIC_READ, Self::FILE_READ),
        ]
        .into_iter()
        .fold(self, |mask, (generic, specific)| {
            mask.without(generic) | specific.when(self.contains(generic))
        })
    }
}
