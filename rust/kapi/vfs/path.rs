// SPDX-License-Identifier: GPL-2.0

//! A reference to a directory entry on a mount.

use super::bindings;
use kernel::{error::to_result, prelude::*, types::ScopeGuard};

/// What an inode is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, FIFO or socket.
    Special,
}

/// The identity of an inode, which is unique for as long as a [`Path`] holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InodeKey(usize);

impl InodeKey {
    pub(crate) fn of(inode: *const bindings::inode) -> Self {
        Self(inode as usize)
    }

    /// One of `count` buckets, evenly used.
    #[inline]
    pub fn bucket(self, count: usize) -> usize {
        const GOLDEN_RATIO: u64 = 0x61c8_8646_80b5_83eb;
        ((self.0 as u64).wrapping_mul(GOLDEN_RATIO) >> 32) as usize % count.max(1)
    }
}

/// What the mode bits, the POSIX ACL and security modules are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Permission {
    /// To read a file or list a directory.
    Read = bindings::MAY_READ,
    /// To write a file.
    Write = bindings::MAY_WRITE,
    /// To execute a file or search a directory.
    Execute = bindings::MAY_EXEC,
    /// To add to or remove from a directory.
    Modify = bindings::MAY_WRITE | bindings::MAY_EXEC,
}

/// A directory entry on a mount. It follows the entry through renames, and keeps its inode after an
/// unlink.
///
/// # Invariants
///
/// It owns a reference to the mount and to the dentry, which is positive and so stays.
#[repr(transparent)]
pub struct Path(pub(super) bindings::path);

// SAFETY: Both references are counted atomically, and the VFS guards what they refer to.
unsafe impl Send for Path {}
// SAFETY: As above.
unsafe impl Sync for Path {}

impl Path {
    /// Another entry on the same mount.
    ///
    /// # Safety
    ///
    /// The caller gives up a reference to `dentry`, which is positive and of this file system.
    pub(super) unsafe fn adopt(&self, dentry: *mut bindings::dentry) -> Self {
        // SAFETY: `self` holds the mount.
        let mnt = unsafe { bindings::mntget(self.0.mnt) };
        Self(bindings::path { mnt, dentry })
    }

    /// Valid as long as `self`, like the three that follow.
    pub(crate) fn as_ptr(&self) -> *const bindings::path {
        &self.0
    }

    pub(crate) fn dentry(&self) -> *mut bindings::dentry {
        self.0.dentry
    }

    pub(crate) fn inode(&self) -> *mut bindings::inode {
        // SAFETY: The dentry is referenced, so its inode does not change.
        unsafe { (*self.0.dentry).d_inode }
    }

    pub(crate) fn file_system_magic(&self) -> u32 {
        // SAFETY: The inode holds its superblock, whose type never changes.
        unsafe { (*(*self.inode()).i_sb).s_magic as u32 }
    }

    pub(crate) fn idmap(&self) -> *mut bindings::mnt_idmap {
        // SAFETY: The mount is referenced.
        unsafe { bindings::mnt_idmap(self.0.mnt) }
    }

    /// Keeps the mount writable and the file system thawed until the guard is dropped.
    pub(crate) fn want_write(&self) -> Result<ScopeGuard<(), impl FnOnce(()) + '_>> {
        // SAFETY: The mount is referenced.
        to_result(unsafe { bindings::mnt_want_write(self.0.mnt) })?;
        // SAFETY: It pairs with the call above.
        let release = move |()| unsafe { bindings::mnt_drop_write(self.0.mnt) };
        Ok(ScopeGuard::new_with_data((), release))
    }

    /// The same for all links to an inode, on any mount.
    #[inline]
    pub fn inode_key(&self) -> InodeKey {
        InodeKey::of(self.inode())
    }

    /// The number of its file system, which takes no I/O to learn.
    pub fn device(&self) -> u32 {
        // SAFETY: The path holds its inode and so the superblock, whose `s_dev` never changes.
        unsafe { (*(*self.inode()).i_sb).s_dev }
    }

    /// Whether both are the same link, on any mount.
    #[inline]
    pub fn is_same_entry(&self, other: &Self) -> bool {
        self.0.dentry == other.0.dentry
    }

    /// Whether entries can be moved or linked between the two.
    #[inline]
    pub fn is_on_mount_of(&self, other: &Self) -> bool {
        self.0.mnt == other.0.mnt
    }

    /// What the entry refers to.
    pub fn kind(&self) -> Kind {
        // SAFETY: The dentry is referenced.
        unsafe {
            if bindings::d_is_reg(self.0.dentry) {
                Kind::File
            } else if bindings::d_is_dir(self.0.dentry) {
                Kind::Directory
            } else if bindings::d_is_symlink(self.0.dentry) {
                Kind::Symlink
            } else {
                Kind::Special
            }
        }
    }

    /// Whether it is a directory.
    #[inline]
    pub fn is_directory(&self) -> bool {
        self.kind() == Kind::Directory
    }

    /// Whether the entry was removed, or replaced by a rename.
    pub fn is_unlinked(&self) -> bool {
        // SAFETY: The dentry is referenced.
        unsafe { bindings::d_unlinked(self.0.dentry) }
    }

    /// Whether it is the root of its mount.
    pub fn is_mount_root(&self) -> bool {
        // SAFETY: The mount is referenced, and its root never changes.
        self.0.dentry == unsafe { (*self.0.mnt).mnt_root }
    }

    /// The root of its mount.
    pub fn mount_root(&self) -> Self {
        // SAFETY: The mount is referenced and holds its root, which is positive and never changes.
        unsafe { self.adopt(bindings::dget((*self.0.mnt).mnt_root)) }
    }

    /// Whether it is `ancestor` or lies below it, also across mounts.
    pub fn is_beneath(&self, ancestor: &Self) -> bool {
        // SAFETY: Both are referenced.
        unsafe { bindings::path_is_under(&self.0, &ancestor.0) }
    }

    /// Whether it is `ancestor` or lies below it in one file system, on whichever mounts.
    pub fn is_descendant(&self, ancestor: &Self) -> bool {
        // SAFETY: Both are referenced.
        unsafe { bindings::is_subdir(self.0.dentry, ancestor.0.dentry) }
    }

    /// Fails unless the applied credentials have `permission`.
    pub fn permit(&self, permission: Permission) -> Result {
        // SAFETY: The mount and the inode are referenced.
        to_result(unsafe {
            bindings::inode_permission(self.idmap(), self.inode(), permission as c_int)
        })
    }

    /// Fails unless the applied credentials may remove or rename this entry.
    pub fn permit_removal(&self) -> Result {
        let parent = self.parent_on_mount()?;
        parent.permit(Permission::Modify)?;
        // SAFETY: The mount and both inodes are referenced.
        match unsafe { bindings::check_sticky(self.idmap(), parent.inode(), self.inode()) } {
            0 => Ok(()),
            _ => Err(EPERM),
        }
    }
}

impl Clone for Path {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds both references.
        unsafe { bindings::path_get(&self.0) };
        Self(self.0)
    }
}

impl PartialEq for Path {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.mnt == other.0.mnt && self.is_same_entry(other)
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        // SAFETY: It gives up its own references.
        unsafe { bindings::path_put(&self.0) };
    }
}
