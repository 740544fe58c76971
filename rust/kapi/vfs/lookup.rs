// SPDX-License-Identifier: GPL-2.0

//! Looking up entries by name, and the names of entries.

use super::{bindings, from_err_ptr, Path, PATH_MAX};
use crate::errno::ENAMETOOLONG;
use core::slice;
use kernel::{error::to_result, prelude::*, types::ScopeGuard};

impl Path {
    /// Looks up a directory as the calling process would. Kernel threads have an empty root.
    pub fn directory(name: &CStr) -> Result<Self> {
        let flags = bindings::LOOKUP_FOLLOW | bindings::LOOKUP_DIRECTORY;
        let mut path = bindings::path::default();
        // SAFETY: `name` is a C string, and `path` is valid for writes.
        to_result(unsafe { bindings::kern_path(name.as_char_ptr(), flags, &mut path) })?;
        // INVARIANT: A lookup returns references to a positive entry.
        Ok(Self(path))
    }

    /// The entry `name` of this directory, or what is mounted on it. A link is not followed.
    pub fn child(&self, name: &[u8]) -> Result<Self> {
        self.require_directory()?;
        // As in the VFS's own walk, the limit is the file system's: exFAT lists 765 bytes.
        if name.len() >= PATH_MAX {
            return Err(ENAMETOOLONG);
        }
        let mut qstr = bindings::qstr::default();
        // SAFETY: `self` is a referenced directory, and `name` is borrowed for both calls.
        let dentry = from_err_ptr(unsafe {
            bindings::qstr_init(&mut qstr, name.as_ptr(), name.len() as u32);
            bindings::lookup_one_positive_unlocked(self.idmap(), &mut qstr, self.0.dentry)
        })?;
        // SAFETY: The lookup returned a reference to a positive child.
        unsafe { self.adopt(dentry) }.follow_mounts(0)
    }

    /// Triggers the automount on this entry, if there is one.
    pub fn automount(self) -> Result<Self> {
        self.follow_mounts(bindings::LOOKUP_AUTOMOUNT)
    }

    fn follow_mounts(mut self, flags: c_uint) -> Result<Self> {
        // SAFETY: It exchanges the references for others, and leaves some also when it fails.
        to_result(unsafe { bindings::follow_down(&mut self.0, flags) })?;
        Ok(self)
    }

    pub(super) fn require_directory(&self) -> Result {
        // SAFETY: The dentry is referenced.
        let can_look_up = unsafe { bindings::d_can_lookup(self.0.dentry) };
        can_look_up.then_some(()).ok_or(ENOTDIR)
    }

    /// Fails with `EBUSY` for the root of a mount.
    pub(super) fn parent_on_mount(&self) -> Result<Self> {
        if self.is_mount_root() {
            return Err(EBUSY);
        }
        // SAFETY: The dentry is referenced, and a parent is positive.
        Ok(unsafe { self.adopt(bindings::dget_parent(self.0.dentry)) })
    }

    /// The entry that this one is mounted on, or itself.
    fn mount_point(&self) -> Self {
        let mut path = self.clone();
        // SAFETY: It exchanges the references for those of a mount point, which is positive.
        while path.is_mount_root() && unsafe { bindings::follow_up(&mut path.0) } != 0 {}
        path
    }

    /// The directory that lists this entry, across mounts. Nothing confines it.
    pub fn parent(&self) -> Result<Self> {
        self.parent_on_mount()
            .or_else(|_| self.mount_point().parent_on_mount())
    }

    /// Calls `visit` with the name under which [`Self::parent`] lists this entry.
    pub fn with_name<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> T {
        let entry = self.mount_point();
        let mut storage = bindings::name_snapshot::default();
        let snapshot = &raw mut storage;
        // SAFETY: The dentry is referenced. The snapshot, which may point into itself, does not
        // move, and holds the name until it is released.
        unsafe {
            bindings::take_dentry_name_snapshot(snapshot, entry.0.dentry);
            let len = bindings::qstr_len(&raw const (*snapshot).name) as usize;
            let result = visit(slice::from_raw_parts((*snapshot).name.name, len));
            bindings::release_dentry_name_snapshot(snapshot);
            result
        }
    }

    /// The names that lead from `root` to this entry, joined by slashes, or `EXDEV`.
    pub fn relative_to(&self, root: &Self) -> Result<KVec<u8>> {
        let mut reversed = KVec::new();
        let mut entry = self.clone();
        while entry != *root {
            if reversed.len() > PATH_MAX {
                return Err(ENAMETOOLONG);
            }
            if !reversed.is_empty() {
                reversed.push(b'/', GFP_KERNEL)?;
            }
            let start = reversed.len();
            entry.with_name(|name| reversed.extend_from_slice(name, GFP_KERNEL))?;
            reversed[start..].reverse();
            entry = entry.parent().map_err(|_| EXDEV)?;
        }
        reversed.reverse();
        Ok(reversed)
    }

    /// The names that lead from the root of the mount namespace to this entry.
    pub fn absolute(&self) -> Result<KVec<u8>> {
        let mut top = self.clone();
        for _ in 0..PATH_MAX {
            match top.parent() {
                Ok(parent) if parent != top => top = parent,
                _ => return self.relative_to(&top),
            }
        }
        Err(ENAMETOOLONG)
    }

    /// What this symbolic link holds.
    pub fn read_link(&self) -> Result<KVec<u8>> {
        // SAFETY: The inode is referenced, and its operations never change.
        if unsafe { (*(*self.inode()).i_op).readlink.is_some() } {
            // A magic link, as in procfs, can only be followed during the VFS's own path walk.
            return Err(EACCES);
        }
        let mut storage = bindings::delayed_call::default();
        let done = &raw mut storage;
        // SAFETY: `done` is empty, or was set by the file system to free the text.
        let _free = ScopeGuard::new(|| unsafe { bindings::do_delayed_call(done) });
        // SAFETY: The dentry is referenced. It fails for what is not a link.
        let text = unsafe { bindings::vfs_get_link(self.0.dentry, done) };
        let text = from_err_ptr(text.cast_mut())?;
        if text.is_null() {
            return Err(EACCES);
        }
        let mut target = KVec::new();
        // SAFETY: `text` is a C string until `done` is called.
        let text = unsafe { CStr::from_char_ptr(text) };
        target.extend_from_slice(text.to_bytes(), GFP_KERNEL)?;
        Ok(target)
    }
}
