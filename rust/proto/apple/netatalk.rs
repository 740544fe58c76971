// SPDX-License-Identifier: GPL-2.0

//! The xattr in which Netatalk keeps a file's Finder info, in AppleDouble format.

use super::{
    double::{self, FINDER_INFO},
    finder::{self, FinderInfo},
};
use crate::{
    wire::{to_usize, Sink},
    Result,
};
use core::{ffi::CStr, ops::Range};

pub const XATTR: &CStr = c"user.org.netatalk.Metadata";

/// Where the Finder info is in a value of the xattr.
pub fn finder_info_range(value: &[u8]) -> Option<Range<usize>> {
    let start = to_usize(double::find(value, FINDER_INFO)?.offset);
    Some(start..start.checked_add(finder::LEN)?).filter(|range| range.end <= value.len())
}

/// Appends a new value with `info`, whose other entries are empty.
pub fn put(info: &FinderInfo, sink: &mut impl Sink) -> Result {
    const UNKNOWN_DATE: [u8; 4] = [0x80, 0, 0, 0];
    // After the Finder info: a comment, dates, AFP attributes and four ids of Netatalk's own.
    let entries = [
        [FINDER_INFO, 122, 32],
        [4, 154, 0],
        [8, 354, 16],
        [14, 370, 4],
        [0x8044_4556, 374, 0],
        [0x8049_4e4f, 382, 0],
        [0x8053_594e, 390, 0],
        [0x8053_567e, 398, 0],
    ];
    double::put_header(false, &entries, sink)?;
    sink.put(&info.0)?;
    sink.put_zeros(200)?;
    sink.put_value(&[UNKNOWN_DATE; 4])?;
    sink.put_zeros(32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_the_finder_info() {
        let (info, mut value) = (FinderInfo::from_prefix(b"TEXTttxt"), Vec::new());
        put(&info, &mut value).unwrap();
        assert_eq!(value.len(), 402);
        assert_eq!(value[finder_info_range(&value).unwrap()], info.0);
        assert_eq!(finder_info_range(&value[..150]), None);
    }
}
