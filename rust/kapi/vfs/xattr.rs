// SPDX-License-Identifier: GPL-2.0

//! Extended attributes.
//!
//! Reading checks no permission, so the caller decides who sees what. A file system without xattrs
//! reads as having none.

use super::{bindings, to_count, Path};
use crate::errno::{ENAMETOOLONG, ENODATA, EOPNOTSUPP};
use core::ptr;
use kernel::{error::to_result, prelude::*};

/// The longest name, with its namespace and without its terminator.
pub const NAME_MAX: usize = bindings::XATTR_NAME_MAX as usize;

/// The largest value. A file system may have a lower limit.
pub const SIZE_MAX: usize = bindings::XATTR_SIZE_MAX as usize;

/// The names of an inode's xattrs at one time.
pub struct Names(KVVec<u8>);

impl Names {
    /// In the order of the file system.
    pub fn iter(&self) -> impl Iterator<Item = &CStr> {
        let names = self.0.split_inclusive(|&byte| byte == 0);
        names.filter_map(|name| CStr::from_bytes_with_nul(name).ok())
    }
}

/// Calls `fill` until its result fits. Given no room, `fill` returns how much it needs.
fn fetch(fill: impl Fn(&mut [u8]) -> Result<usize>) -> Result<KVVec<u8>> {
    const USUAL_SIZE: usize = 512;
    let mut bytes = KVVec::from_elem(0, USUAL_SIZE, GFP_KERNEL)?;
    loop {
        match fill(&mut bytes) {
            Ok(len) => {
                bytes.truncate(len);
                return Ok(bytes);
            }
            Err(ERANGE) if bytes.len() >= SIZE_MAX => return Err(E2BIG),
            Err(ERANGE) => {
                let size = fill(&mut [])?.max(2 * bytes.len()).min(SIZE_MAX);
                bytes = KVVec::from_elem(0, size, GFP_KERNEL)?;
            }
            Err(error) => return Err(error),
        }
    }
}

fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(ENODATA | EOPNOTSUPP) => Ok(None),
        result => result.map(Some),
    }
}

/// File systems take a null pointer, and not a length of zero, as the question for the size.
fn raw_parts(buffer: &mut [u8]) -> (*mut u8, usize) {
    match buffer.len() {
        0 => (ptr::null_mut(), 0),
        len => (buffer.as_mut_ptr(), len),
    }
}

impl Path {
    /// Whether the file system has the `user` namespace.
    pub fn supports_user_xattrs(&self) -> bool {
        // SAFETY: The inode is referenced.
        let has_handler = unsafe { bindings::xattr_supports_user_prefix(self.inode()) == 0 };
        // FUSE, overlayfs and Ceph have one handler for all names, and so have to be asked.
        has_handler || self.fill_xattr(c"user.rsmbd", &mut []) != Err(EOPNOTSUPP)
    }

    /// Whether the file system could hold an xattr of this name.
    pub fn supports_xattr(&self, name: &CStr) -> Result<bool> {
        match self.fill_xattr(name, &mut []) {
            Err(EOPNOTSUPP) => Ok(false),
            result => optional(result).map(|_| true),
        }
    }

    fn fill_xattr(&self, name: &CStr, buffer: &mut [u8]) -> Result<usize> {
        let (name, (value, size)) = (name.as_char_ptr(), raw_parts(buffer));
        // SAFETY: The path is referenced, `name` is a C string, and `value` has room for `size`.
        to_count(unsafe {
            bindings::__vfs_getxattr(self.dentry(), self.inode(), name, value.cast(), size)
        })
    }

    /// The size of a value, if there is one.
    pub fn xattr_size(&self, name: &CStr) -> Result<Option<usize>> {
        optional(self.fill_xattr(name, &mut []))
    }

    /// A value, if there is one, read into `buffer`. Fails with `ERANGE` if it does not fit.
    pub fn xattr_into<'a>(&self, name: &CStr, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>> {
        let len = optional(self.fill_xattr(name, buffer))?;
        len.map(|len| buffer.get(..len).ok_or(ERANGE)).transpose()
    }

    /// A value of any size, if there is one.
    pub fn xattr(&self, name: &CStr) -> Result<Option<KVVec<u8>>> {
        optional(fetch(|buffer| self.fill_xattr(name, buffer)))
    }

    /// The names of all xattrs that the applied credentials may know of.
    pub fn xattr_names(&self) -> Result<Names> {
        let names = optional(fetch(|buffer| {
            let (list, size) = raw_parts(buffer);
            // SAFETY: The dentry is referenced, and `list` has room for `size`.
            to_count(unsafe { bindings::vfs_listxattr(self.dentry(), list.cast(), size) })
        }))?;
        Ok(Names(names.unwrap_or_default()))
    }

    /// Fails with `EAGAIN` while a delegation is in the way of changing the inode.
    pub fn recall_delegations(&self) -> Result {
        // SAFETY: The inode is referenced.
        to_result(unsafe { bindings::start_break_deleg(self.inode()) })
    }

    /// Runs `change` with the mount writable and the inode locked.
    fn change_xattrs(&self, change: impl FnOnce() -> c_int) -> Result {
        let _writable = self.want_write()?;
        // SAFETY: The inode is referenced.
        unsafe { bindings::inode_lock(self.inode()) };
        let result = change();
        // SAFETY: It pairs with the call above.
        unsafe { bindings::inode_unlock(self.inode()) };
        to_result(result)
    }

    /// Creates or replaces an xattr, other than that of file capabilities.
    pub fn set_xattr(&self, name: &CStr, value: &[u8]) -> Result {
        // Its only check is in `vfs_setxattr`, which would wait for delegations.
        if name.to_bytes() == b"security.capability" {
            return Err(EPERM);
        }
        if name.count_bytes() > NAME_MAX {
            return Err(ENAMETOOLONG);
        }
        if value.len() > SIZE_MAX {
            return Err(E2BIG);
        }
        // SELinux looks at the last byte of any value that is not null.
        let start = value.first().map_or(ptr::null(), |_| value.as_ptr());
        // SAFETY: The path is referenced and its inode locked. `name` is a C string, and `value`
        // is only read.
        self.change_xattrs(|| unsafe {
            bindings::__vfs_setxattr_locked(
                self.idmap(),
                self.dentry(),
                name.as_char_ptr(),
                start.cast(),
                value.len(),
                0,
                ptr::null_mut(),
            )
        })
    }

    /// Removes an xattr, if it exists.
    pub fn remove_xattr(&self, name: &CStr) -> Result {
        let name = name.as_char_ptr();
        // SAFETY: The path is referenced and its inode locked, and `name` is a C string.
        let result = self.change_xattrs(|| unsafe {
            bindings::__vfs_removexattr_locked(self.idmap(), self.dentry(), name, ptr::null_mut())
        });
        optional(result).map(drop)
    }
}
