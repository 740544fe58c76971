// SPDX-License-Identifier: GPL-2.0

//! Adding, removing and moving directory entries.

use super::{bindings, from_err_ptr, qstr, Path};
use core::{mem::ManuallyDrop, ptr};
use kernel::{error::to_result, prelude::*, types::ScopeGuard};

/// The identity and change time of a directory. Two are equal only if no entry changed between
/// them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DirectoryVersion {
    device: u32,
    inode: u64,
    generation: u32,
    changed: (i64, c_long),
}

/// The versions of a directory just before and after one operation.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Change {
    pub before: Option<DirectoryVersion>,
    pub after: Option<DirectoryVersion>,
}

/// A directory entry whose parent is locked.
///
/// # Invariants
///
/// It owns a reference to a dentry, and the lock of that dentry's parent.
struct Locked(*mut bindings::dentry);

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { bindings::end_dirop(self.0) };
    }
}

impl Path {
    /// This directory's version, or `None` on file systems whose timestamps can miss a change.
    pub fn version(&self) -> Option<DirectoryVersion> {
        let inode = self.inode();
        let mut stat = bindings::kstat::default();
        // SAFETY: The inode is referenced. Once a multigrain change time was queried, the next
        // change gets a different one.
        unsafe {
            bindings::is_mgtime(inode).then(|| {
                bindings::fill_mg_cmtime(&mut stat, bindings::STATX_CTIME, inode);
                DirectoryVersion {
                    device: (*(*inode).i_sb).s_dev,
                    inode: (*inode).i_ino,
                    generation: (*inode).i_generation,
                    changed: (stat.ctime.tv_sec, stat.ctime.tv_nsec),
                }
            })
        }
    }

    fn change_since(&self, before: Option<DirectoryVersion>) -> Change {
        let after = self.version();
        Change { before, after }
    }

    /// Locks this directory, and returns its negative entry `name`.
    fn start_creating(&self, name: &[u8]) -> Result<Locked> {
        self.require_directory()?;
        let mut name = qstr(name)?;
        // SAFETY: `self` is a referenced directory, and `name` is borrowed for the call.
        let dentry = unsafe { bindings::start_creating(self.idmap(), self.dentry(), &mut name) };
        let child = Locked(from_err_ptr(dentry)?);
        // SAFETY: The dentry is referenced.
        let is_free = unsafe { bindings::d_is_negative(child.0) };
        is_free.then_some(child).ok_or(EEXIST)
    }

    fn finish_creating(&self, child: Locked, name: &[u8]) -> Result<Self> {
        // SAFETY: The dentry is referenced, and a child of `self`.
        unsafe {
            if !bindings::d_is_negative(child.0) {
                return Ok(self.adopt(bindings::dget(child.0)));
            }
        }
        // Some file systems leave it to a lookup to instantiate what they created.
        drop(child);
        self.child(name)
    }

    /// Creates a regular file in this directory. The thread's umask applies to `mode`.
    pub fn create_file(&self, name: &[u8], mode: u16) -> Result<(Self, Change)> {
        let _writable = self.want_write()?;
        let child = self.start_creating(name)?;
        let (before, mode) = (self.version(), mode & 0o7777 | bindings::S_IFREG as u16);
        // SAFETY: `child` is a negative entry of `self`, which is locked and writable.
        unsafe {
            to_result(bindings::security_path_mknod(&self.0, child.0, mode))?;
            to_result(bindings::vfs_create(
                self.idmap(),
                child.0,
                mode,
                ptr::null_mut(),
            ))?;
        }
        let change = self.change_since(before);
        Ok((self.finish_creating(child, name)?, change))
    }

    /// Creates a directory in this one. The thread's umask applies to `mode`.
    pub fn create_directory(&self, name: &[u8], mode: u16) -> Result<(Self, Change)> {
        let _writable = self.want_write()?;
        let child = self.start_creating(name)?;
        let (before, mode) = (self.version(), mode & 0o7777);
        // SAFETY: `child` is a negative entry of `self`, which is locked and writable. `vfs_mkdir`
        // takes over the reference and the lock, and hands both back only if it succeeds.
        let child = Locked(from_err_ptr(unsafe {
            to_result(bindings::security_path_mkdir(&self.0, child.0, mode))?;
            let dentry = ManuallyDrop::new(child).0;
            bindings::vfs_mkdir(self.idmap(), self.inode(), dentry, mode, ptr::null_mut())
        })?);
        let change = self.change_since(before);
        Ok((self.finish_creating(child, name)?, change))
    }

    /// Adds `name` in `directory` as another link to this inode.
    pub fn link(&self, directory: &Self, name: &[u8]) -> Result<Change> {
        if self.0.mnt != directory.0.mnt {
            return Err(EXDEV);
        }
        let _writable = self.want_write()?;
        let child = directory.start_creating(name)?;
        let (before, parent) = (directory.version(), directory.inode());
        // SAFETY: `child` is a negative entry of `parent`, which is locked and writable.
        to_result(unsafe {
            bindings::vfs_link(
                self.dentry(),
                self.idmap(),
                parent,
                child.0,
                ptr::null_mut(),
            )
        })?;
        Ok(directory.change_since(before))
    }

    /// Removes this entry, which may be an empty directory. Returns where it was. It fails with
    /// `ENOENT` if the entry is gone, and with `EAGAIN` if it is being moved.
    pub fn remove(&self) -> Result<(Self, Change)> {
        let _writable = self.want_write()?;
        let parent = self.parent_on_mount()?;
        // SAFETY: Both are referenced. It fails if the entry was moved or removed meanwhile.
        let dentry = unsafe { bindings::start_removing_dentry(parent.dentry(), self.dentry()) };
        let child = match from_err_ptr(dentry) {
            Ok(dentry) => Locked(dentry),
            Err(_) if self.is_unlinked() => return Err(ENOENT),
            Err(_) => return Err(EAGAIN),
        };
        let (before, none) = (parent.version(), ptr::null_mut());
        // SAFETY: `child` is an entry of `parent`, which is locked and writable. It has a second
        // reference in `self`, and so stays positive.
        to_result(unsafe {
            if self.is_directory() {
                bindings::vfs_rmdir(self.idmap(), parent.inode(), child.0, none)
            } else {
                to_result(bindings::security_path_unlink(&parent.0, child.0))?;
                bindings::vfs_unlink(self.idmap(), parent.inode(), child.0, none)
            }
        })?;
        let change = parent.change_since(before);
        Ok((parent, change))
    }

    /// Moves this entry from `from` to `name` in `to`, over nothing or over `replaced` alone.
    /// Returns the changes of both directories.
    pub fn rename(
        &self,
        from: &Self,
        to: &Self,
        name: &[u8],
        replaced: Option<&Self>,
    ) -> Result<[Change; 2]> {
        if self.0.mnt != to.0.mnt || self.0.mnt != from.0.mnt {
            return Err(EXDEV);
        }
        to.require_directory()?;
        let mut name = qstr(name)?;
        let _writable = self.want_write()?;
        let mut storage = bindings::renamedata {
            mnt_idmap: self.idmap(),
            old_parent: from.dentry(),
            new_parent: to.dentry(),
            ..Default::default()
        };
        let data = &raw mut storage;
        // SAFETY: The three dentries are referenced and on one mount.
        to_result(unsafe { bindings::start_renaming_dentry(data, 0, self.dentry(), &mut name) })?;
        // SAFETY: It pairs with the call above.
        let _unlock = ScopeGuard::new(|| unsafe { bindings::end_renaming(data) });
        let before = [from.version(), to.version()];
        // SAFETY: `data` holds both entries and the locks of both directories.
        unsafe {
            let target = (*data).new_dentry;
            if !bindings::d_is_negative(target) && replaced.map(Self::dentry) != Some(target) {
                return Err(EEXIST);
            }
            to_result(bindings::security_path_rename(&from.0, &to.0, data))?;
            to_result(bindings::vfs_rename(data))?;
        }
        Ok([from.change_since(before[0]), to.change_since(before[1])])
    }
}
