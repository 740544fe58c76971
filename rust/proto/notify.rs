// SPDX-License-Identifier: GPL-2.0

//! Change notifications (MS-FSCC 2.7.1, MS-SMB2 2.2.35, 2.2.36).

use crate::{
    smb2::FileId,
    wire::{narrow, Sink, U16, U32},
    Result,
};

pub const WATCH_TREE: u16 = 0x1;

flags! {
    /// The kinds of change that a watch asks for, or that a change is of.
    pub struct Filter: u32 {
        FILE_NAME = 0x1,
        DIR_NAME = 0x2,
        ATTRIBUTES = 0x4,
        SIZE = 0x8,
        LAST_WRITE = 0x10,
        LAST_ACCESS = 0x20,
        CREATION = 0x40,
        EA = 0x80,
        SECURITY = 0x100,
        STREAM_NAME = 0x200,
        STREAM_SIZE = 0x400,
        STREAM_WRITE = 0x800,
    }
}

impl Filter {
    /// What a change to the name of such an object matches.
    pub fn name(is_directory: bool) -> Self {
        if is_directory {
            Self::DIR_NAME
        } else {
            Self::FILE_NAME
        }
    }
}

/// What has happened to a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(pub u8);

impl Action {
    pub const ADDED: Self = Self(1);
    pub const REMOVED: Self = Self(2);
    pub const MODIFIED: Self = Self(3);
    pub const RENAMED_OLD_NAME: Self = Self(4);
    pub const RENAMED_NEW_NAME: Self = Self(5);
    pub const ADDED_STREAM: Self = Self(6);
    pub const REMOVED_STREAM: Self = Self(7);
    pub const MODIFIED_STREAM: Self = Self(8);
}

wire_struct! {
    /// A CHANGE_NOTIFY request.
    pub struct Request {
        pub structure_size: U16,
        pub flags: U16,
        pub output_buffer_length: U32,
        pub file_id: FileId,
        pub completion_filter: U32,
        pub reserved: U32,
    }

    /// The fixed part of a CHANGE_NOTIFY response.
    pub struct Response {
        pub structure_size: U16,
        pub output_buffer_offset: U16,
        pub output_buffer_length: U32,
    }

    /// FILE_NOTIFY_INFORMATION, up to the name.
    struct Information {
        next_entry_offset: U32,
        action: U32,
        file_name_length: U32,
    }
}

/// A writer of chained FILE_NOTIFY_INFORMATION entries.
#[derive(Default)]
pub struct List {
    last: Option<usize>,
}

impl List {
    /// Appends an entry, whose name `put_name` appends as UTF-16.
    pub fn push<S: Sink>(
        &mut self,
        sink: &mut S,
        action: Action,
        put_name: impl FnOnce(&mut S) -> Result,
    ) -> Result {
        if let Some(last) = self.last {
            sink.align(4)?;
            let next = narrow(sink.position().saturating_sub(last))?;
            sink.patch(last, &U32::new(next))?;
        }
        let start = sink.position();
        sink.put_value(&Information::default())?;
        let name = sink.position();
        put_name(sink)?;
        let header = Information {
            next_entry_offset: U32::ZERO,
            action: u32::from(action.0).into(),
            file_name_length: U32::new(narrow(sink.position().saturating_sub(name))?),
        };
        self.last = Some(start);
        sink.patch(start, &header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_chained_and_aligned() {
        let (mut list, mut bytes) = (List::default(), Vec::new());
        for (action, name) in [(Action::ADDED, "a"), (Action::REMOVED, "b")] {
            list.push(&mut bytes, action, |sink| sink.put_utf16(name))
                .unwrap();
        }
        let first = [16, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, b'a', 0, 0, 0];
        let second = [0, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, b'b', 0];
        assert_eq!(bytes, [&first[..], &second].concat());
    }
}
