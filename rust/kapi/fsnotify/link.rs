// SPDX-License-Identifier: GPL-2.0

//! Where in the tree an event happened. No mount is known, so walks end at the file system's root.

use super::bindings;
use crate::vfs::{InodeKey, Path, PATH_MAX};
use core::{iter, marker::PhantomData, mem::MaybeUninit, slice};
use kernel::types::ScopeGuard;

/// A name in a directory.
///
/// # Invariants
///
/// `directory` is a directory's inode, which is held with its file system for `'a`.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    directory: *mut bindings::inode,
    /// One component.
    pub name: &'a [u8],
}

impl<'a> Link<'a> {
    /// # Safety
    ///
    /// `directory` is held for `'a`, and the text of `name` does not change.
    pub(super) unsafe fn new(directory: *mut bindings::inode, name: &'a bindings::qstr) -> Self {
        // SAFETY: By the caller's guarantee.
        let name = unsafe { slice::from_raw_parts(name.name, bindings::name_len(name) as usize) };
        Self { directory, name }
    }

    /// Calls `visit` with the link that `path` is, unless that is a root or was removed.
    pub fn with_path(path: &Path, visit: impl FnOnce(Link<'_>)) {
        // SAFETY: `path` holds the dentry.
        unsafe { Self::with_dentry(path.dentry(), visit) }
    }

    /// # Safety
    ///
    /// The caller holds `dentry`.
    pub(super) unsafe fn with_dentry(dentry: *mut bindings::dentry, visit: impl FnOnce(Link<'_>)) {
        // SAFETY: By the caller's guarantee.
        unsafe {
            if !bindings::d_has_no_name(dentry) {
                Self::snapshot(dentry, visit);
            }
        }
    }

    /// # Safety
    ///
    /// The caller holds `dentry`.
    pub(super) unsafe fn snapshot<T>(
        dentry: *mut bindings::dentry,
        visit: impl FnOnce(Link<'_>) -> T,
    ) -> T {
        let mut snapshot = MaybeUninit::<bindings::name_snapshot>::zeroed();
        let snapshot = snapshot.as_mut_ptr();
        // SAFETY: The dentry is held. The snapshot stays in place until the guard releases it.
        let (parent, _release) = unsafe {
            bindings::take_dentry_name_snapshot(snapshot, dentry);
            let release = ScopeGuard::new(|| bindings::release_dentry_name_snapshot(snapshot));
            (
                Directory(bindings::dget_parent(dentry), PhantomData),
                release,
            )
        };
        // SAFETY: `parent` and the snapshot outlive the call.
        visit(unsafe { Link::new(parent.inode(), &(*snapshot).name) })
    }

    /// The directory's inode.
    pub fn directory_key(&self) -> InodeKey {
        InodeKey::of(self.directory)
    }

    /// Visits the link's directory and those above it, until `visit` returns a value. It visits
    /// none if the directory is not in the dentry cache, and at most as many as a path can have.
    ///
    /// They are only lent: a leaked one would outlive its file system, which it does not hold.
    pub fn find_ancestor<T>(
        &self,
        mut visit: impl FnMut(&Directory<'_>) -> Option<T>,
    ) -> Option<T> {
        // SAFETY: The inode is held.
        let dentry = unsafe { bindings::d_find_any_alias(self.directory) };
        let first = (!dentry.is_null()).then(|| Directory(dentry, PhantomData));
        let mut ancestors = iter::successors(first, Directory::parent).take(PATH_MAX / 2);
        ancestors.find_map(|directory| visit(&directory))
    }
}

/// A directory above a [`Link`].
///
/// # Invariants
///
/// It owns a reference to a positive dentry, whose file system is held for `'a`.
pub struct Directory<'a>(*mut bindings::dentry, PhantomData<&'a ()>);

impl Directory<'_> {
    fn inode(&self) -> *mut bindings::inode {
        // SAFETY: The dentry is referenced, so its inode does not change.
        unsafe { (*self.0).d_inode }
    }

    /// Its inode.
    pub fn key(&self) -> InodeKey {
        InodeKey::of(self.inode())
    }

    /// The directory that it is in.
    fn parent(&self) -> Option<Self> {
        // SAFETY: The dentry is referenced, and `dget_parent` returns a reference.
        let parent = Self(unsafe { bindings::dget_parent(self.0) }, PhantomData);
        (parent.0 != self.0).then_some(parent)
    }

    /// Calls `visit` with its name.
    pub fn with_name<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: The dentry is referenced.
        unsafe { Link::snapshot(self.0, |link| visit(link.name)) }
    }
}

impl Drop for Directory<'_> {
    fn drop(&mut self) {
        // SAFETY: It gives up its own reference.
        unsafe { bindings::dput(self.0) };
    }
}
