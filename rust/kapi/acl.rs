// SPDX-License-Identifier: GPL-2.0

//! POSIX ACLs. Ids are those of the initial user namespace, as seen through the mount.

bindings!("acl");

use crate::{
    errno::{ENODATA, EOPNOTSUPP},
    vfs::Path,
};
use core::{ptr, slice};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    types::ScopeGuard,
};

/// Which of an inode's two ACLs.
#[derive(Clone, Copy)]
pub enum Kind {
    /// The one that is checked.
    Access,
    /// The one that a directory passes on.
    Default,
}

impl Kind {
    fn name(self) -> *const c_char {
        match self {
            Self::Access => bindings::XATTR_NAME_POSIX_ACL_ACCESS.as_ptr(),
            Self::Default => bindings::XATTR_NAME_POSIX_ACL_DEFAULT.as_ptr(),
        }
    }
}

/// Whom an entry is about.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Tag {
    Owner,
    User(u32),
    OwningGroup,
    Group(u32),
    Mask,
    Other,
}

/// # Safety
///
/// The caller gives up a reference to `acl`, if that is not null.
unsafe fn release_on_drop(acl: *mut bindings::posix_acl) -> ScopeGuard<(), impl FnOnce(())> {
    // SAFETY: By the caller's guarantee.
    ScopeGuard::new_with_data((), move |()| unsafe { bindings::posix_acl_release(acl) })
}

/// Whether the inode can have an ACL.
pub fn is_supported(path: &Path) -> Result<bool> {
    match fetch(path, Kind::Access, |_, _| ()) {
        Err(EOPNOTSUPP) => Ok(false),
        result => result.map(|_| true),
    }
}

/// The entries with their `rwx` bits, each passed through `convert`. There are none if the inode
/// or its file system has no such ACL.
pub fn get<T>(path: &Path, kind: Kind, convert: impl Fn(Tag, u16) -> T) -> Result<KVec<T>> {
    match fetch(path, kind, convert) {
        Err(EOPNOTSUPP) => Ok(KVec::new()),
        result => result,
    }
}

fn fetch<T>(path: &Path, kind: Kind, convert: impl Fn(Tag, u16) -> T) -> Result<KVec<T>> {
    let (idmap, inode) = (path.idmap(), path.inode());
    // SAFETY: The path is referenced, and the name is a C string.
    let acl = unsafe { bindings::vfs_get_acl(idmap, path.dentry(), kind.name()) };
    let acl = match from_err_ptr(acl) {
        Err(ENODATA) => return Ok(KVec::new()),
        acl => acl?,
    };
    // SAFETY: `vfs_get_acl` returned a reference.
    let _release = unsafe { release_on_drop(acl) };
    // SAFETY: A published ACL never changes, and `_release` outlives the slice.
    let entries = unsafe {
        let count = bindings::posix_acl_count(acl) as usize;
        slice::from_raw_parts(bindings::posix_acl_entries(acl), count)
    };
    let mut converted = KVec::with_capacity(entries.len(), GFP_KERNEL)?;
    for entry in entries {
        let tag = match entry.e_tag as u32 {
            bindings::ACL_USER_OBJ => Tag::Owner,
            bindings::ACL_USER => {
                // SAFETY: The path is referenced, and the tag says that the entry has a uid.
                Tag::User(unsafe { bindings::posix_acl_uid(idmap, inode, entry) })
            }
            bindings::ACL_GROUP_OBJ => Tag::OwningGroup,
            bindings::ACL_GROUP => {
                // SAFETY: The path is referenced, and the tag says that the entry has a gid.
                Tag::Group(unsafe { bindings::posix_acl_gid(idmap, inode, entry) })
            }
            bindings::ACL_MASK => Tag::Mask,
            bindings::ACL_OTHER => Tag::Other,
            _ => return Err(EIO),
        };
        converted.push(convert(tag, entry.e_perm), GFP_KERNEL)?;
    }
    Ok(converted)
}

/// Replaces the ACL, or removes it if there are no entries. The access ACL sets the mode too.
pub fn set<T>(
    path: &Path,
    kind: Kind,
    entries: &[T],
    convert: impl Fn(&T) -> (Tag, u16),
) -> Result {
    let count = c_uint::from(u16::try_from(entries.len()).map_err(|_| E2BIG)?);
    let mut acl = ptr::null_mut();
    if count != 0 {
        // SAFETY: This context may sleep.
        acl = unsafe { bindings::posix_acl_alloc(count, bindings::GFP_KERNEL) };
        if acl.is_null() {
            return Err(ENOMEM);
        }
    }
    // SAFETY: It is null, or new with one reference.
    let _release = unsafe { release_on_drop(acl) };
    for (index, (tag, permissions)) in entries.iter().map(convert).enumerate() {
        let (tag, id) = match tag {
            Tag::Owner => (bindings::ACL_USER_OBJ, u32::MAX),
            Tag::User(uid) => (bindings::ACL_USER, uid),
            Tag::OwningGroup => (bindings::ACL_GROUP_OBJ, u32::MAX),
            Tag::Group(gid) => (bindings::ACL_GROUP, gid),
            Tag::Mask => (bindings::ACL_MASK, u32::MAX),
            Tag::Other => (bindings::ACL_OTHER, u32::MAX),
        };
        // SAFETY: Nothing else has seen `acl`, which has room for all of `entries`.
        unsafe {
            let entry = bindings::posix_acl_entries(acl).add(index);
            bindings::posix_acl_entry_init(entry, tag as c_short, permissions, id);
        }
    }
    let _writable = path.want_write()?;
    // `vfs_set_acl` would wait for a delegation. It still does for one that is granted in between.
    path.recall_delegations()?;
    // SAFETY: The path is referenced, and the name is a C string. `acl` is null or initialised;
    // the VFS validates it and takes its own reference.
    to_result(unsafe { bindings::vfs_set_acl(path.idmap(), path.dentry(), kind.name(), acl) })
}
