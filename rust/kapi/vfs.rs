// SPDX-License-Identifier: GPL-2.0

//! Files and directories.
//!
//! Operations check the permissions of the credentials that are applied. None waits for the
//! holder of a lease or delegation: it starts the break and fails with `EAGAIN`.

bindings!("vfs");

mod attributes;
mod cache;
mod data;
mod direct;
mod directory;
pub mod extent;
mod file;
mod flags;
mod folios;
mod lookup;
mod path;
pub mod quota;
mod writeback;
pub mod xattr;

pub use attributes::{Changes, Stat, StatFs, Time};
pub use data::WriteOptions;
pub use direct::{Transfer, DIRECT_ALIGNMENT};
pub use directory::{Change, DirectoryVersion};
pub use file::{Entry, File, Mode};
pub use path::{InodeKey, Kind, Path, Permission};
pub use writeback::ErrorMark;

use crate::errno::ENAMETOOLONG;
use kernel::{error::from_err_ptr, prelude::*};

/// The longest name of a directory entry, in bytes.
pub const NAME_MAX: usize = bindings::NAME_MAX as usize;

/// The longest path with its terminator, in bytes.
pub const PATH_MAX: usize = bindings::PATH_MAX as usize;

/// Borrows `name`, which the VFS checks for separators and dots when it hashes it.
fn qstr(name: &[u8]) -> Result<bindings::qstr> {
    if name.len() > NAME_MAX {
        return Err(ENAMETOOLONG);
    }
    let mut qstr = bindings::qstr::default();
    // SAFETY: It only stores the pointer and the length.
    unsafe { bindings::qstr_init(&mut qstr, name.as_ptr(), name.len() as u32) };
    Ok(qstr)
}

/// A count of bytes, or an errno.
fn to_count(result: isize) -> Result<usize> {
    usize::try_from(result).map_err(|_| Error::from_errno(result as c_int))
}

fn to_offset(offset: u64) -> Result<i64> {
    i64::try_from(offset).map_err(|_| EINVAL)
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
pub(crate) mod tests;
