// SPDX-License-Identifier: GPL-2.0

//! Notifications of changes to directories and file systems, whoever makes them.

bindings!("fsnotify");

mod link;
mod open_hook;

pub use link::{Directory, Link};
pub(crate) use open_hook::BeforeOpen;
pub use open_hook::OpenHook;

use crate::{
    module::ModuleUse,
    vfs::{InodeKey, Path},
};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// What a mark listens for.
#[derive(Clone, Copy)]
pub enum Events {
    /// Entries that appear, vanish or are renamed.
    Names,
    /// Also changes to what they refer to.
    All,
}

impl Events {
    fn mask(self) -> u32 {
        let names = bindings::FS_CREATE | bindings::FS_DELETE | bindings::FS_RENAME;
        match self {
            Self::Names => names,
            Self::All => names | bindings::FS_MODIFY | bindings::FS_ATTRIB,
        }
    }
}

/// What happened to a link.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// It was made.
    Created,
    /// It was removed from this inode.
    Deleted(InodeKey),
    /// It was renamed.
    Renamed {
        /// What it is now.
        to: Link<'a>,
        /// The inode that `to` referred to before.
        replaced: Option<InodeKey>,
    },
    /// The data, the size or just the modification time changed.
    Modified,
    /// The mode, the owner, the times or an extended attribute changed.
    Attributes,
}

/// A change that has been made.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Event<'a> {
    pub link: Link<'a>,
    pub change: Change<'a>,
    pub is_directory: bool,
}

/// Receives the events of a [`Mark`].
pub trait Listener: Send + Sync + 'static {
    /// Runs in the task that made the change, which may hold inode locks. It may sleep, but must
    /// not call into file systems or wait for a task that does.
    fn event(&self, event: &Event<'_>);
}

/// The identity of a file system, which is unique for as long as a [`Path`] holds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileSystemKey(usize);

impl FileSystemKey {
    /// The file system that `path` is on.
    pub fn of(path: &Path) -> Self {
        Self(super_block(path) as usize)
    }
}

fn super_block(path: &Path) -> *mut bindings::super_block {
    // SAFETY: The dentry is referenced.
    unsafe { (*path.dentry()).d_sb }
}

/// An fsnotify group with any operations. Dropping it waits until its marks are freed.
///
/// # Invariants
///
/// It owns a reference to the group.
struct RawGroup {
    raw: *mut bindings::fsnotify_group,
    /// It stands for the marks too.
    _module: ModuleUse,
}

// SAFETY: A group has its own locks.
unsafe impl Send for RawGroup {}
// SAFETY: As above.
unsafe impl Sync for RawGroup {}

impl RawGroup {
    fn new(operations: &'static bindings::fsnotify_ops, flags: u32) -> Result<Self> {
        // SAFETY: The operations are static.
        let raw = unsafe { bindings::fsnotify_alloc_group(operations, flags as c_int) };
        Ok(Self {
            raw: from_err_ptr(raw)?,
            _module: ModuleUse::new(),
        })
    }
}

impl Drop for RawGroup {
    fn drop(&mut self) {
        // SAFETY: `self` holds a reference until the last line. Each mark holds another until its
        // `free_mark` has returned, and no new one can be made.
        unsafe {
            while bindings::fsnotify_group_references(self.raw) > 1 {
                bindings::fsnotify_wait_marks_destroyed();
                bindings::msleep(1);
            }
            bindings::fsnotify_put_group(self.raw);
        }
    }
}

/// An fsnotify group whose marks report to listeners of type `L`. Dropping it waits until they are
/// all dropped and freed, so a listener must not own it.
///
/// # Invariants
///
/// The group has [`Self::OPS`], and its marks are all an `Inner<L>`. The type is invariant in `L`,
/// since a supertype of `L` can be another [`Listener`] than the one that the operations call.
pub struct Group<L>(RawGroup, PhantomData<fn(L) -> L>);

/// The allocation behind a [`Mark`] of a [`Group`].
#[repr(C)]
struct Inner<L> {
    mark: Opaque<bindings::fsnotify_mark>,
    mask: u32,
    listener: Arc<L>,
}

impl<L: Listener> Group<L> {
    const OPS: &'static bindings::fsnotify_ops = &bindings::fsnotify_ops {
        handle_event: Some(handle_event::<L>),
        handle_inode_event: None,
        free_group_priv: None,
        freeing_mark: None,
        free_event: None,
        free_mark: Some(free_mark::<L>),
    };

    /// A group without marks.
    pub fn new() -> Result<Self> {
        let group = RawGroup::new(Self::OPS, bindings::FSNOTIFY_GROUP_DUPS)?;
        Ok(Self(group, PhantomData))
    }

    /// Listens to an inode, and to a directory's entries. That holds the inode in memory, but does
    /// not prevent an unmount.
    pub fn watch_inode(&self, path: &Path, events: Events, listener: Arc<L>) -> Result<Mark> {
        let mask = match events {
            Events::Names => events.mask(),
            Events::All => events.mask() | bindings::FS_EVENT_ON_CHILD,
        };
        // SAFETY: `path` holds the inode.
        unsafe {
            self.add(
                path.inode().cast(),
                bindings::OBJ_TYPE_INODE,
                mask,
                listener,
            )
        }
    }

    /// Listens to the whole file system that `path` is on.
    pub fn watch_file_system(&self, path: &Path, events: Events, listener: Arc<L>) -> Result<Mark> {
        let object = super_block(path).cast();
        // SAFETY: `path` holds the super block.
        unsafe { self.add(object, bindings::OBJ_TYPE_SB, events.mask(), listener) }
    }

    /// # Safety
    ///
    /// `object` is of type `kind`, and the caller holds it.
    unsafe fn add(
        &self,
        object: *mut c_void,
        kind: u32,
        mask: u32,
        listener: Arc<L>,
    ) -> Result<Mark> {
        let inner = Inner {
            mark: Opaque::uninit(),
            mask,
            listener,
        };
        let raw = KBox::into_raw(KBox::new(inner, GFP_KERNEL)?).cast::<bindings::fsnotify_mark>();
        // SAFETY: The mark is the first field, and nothing else has seen it. From here on its last
        // reference frees the box through `free_mark`.
        unsafe {
            bindings::fsnotify_init_mark(raw, self.0.raw);
            (*raw).mask = mask;
        }
        let mark = Mark(raw);
        // SAFETY: The mark is initialised, and `object` is valid by the caller's guarantee.
        to_result(unsafe { bindings::fsnotify_add_mark(raw, object, kind, 0) })?;
        Ok(mark)
    }
}

/// An fsnotify mark on an inode or a file system. Events stop soon after it is dropped, and a
/// kernel worker releases the listener later.
///
/// # Invariants
///
/// It owns a reference to the mark, which has one to its group.
pub struct Mark(*mut bindings::fsnotify_mark);

// SAFETY: A mark has its own locks, and its listener is `Send` and `Sync`.
unsafe impl Send for Mark {}
// SAFETY: As above.
unsafe impl Sync for Mark {}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: It gives up its own reference. Destroying a detached mark does nothing.
        unsafe {
            bindings::fsnotify_destroy_mark(self.0, (*self.0).group);
            bindings::fsnotify_put_mark(self.0);
        }
    }
}

/// # Safety
///
/// `mark` is an `Inner<L>` that nothing refers to any more.
unsafe extern "C" fn free_mark<L>(mark: *mut bindings::fsnotify_mark) {
    // SAFETY: `Group::add` made it from a box.
    drop(unsafe { KBox::from_raw(mark.cast::<Inner<L>>()) });
}

/// # Safety
///
/// fsnotify calls it for a [`Group<L>`].
unsafe extern "C" fn handle_event<L: Listener>(
    _group: *mut bindings::fsnotify_group,
    mask: u32,
    data: *const c_void,
    data_type: c_int,
    directory: *mut bindings::inode,
    name: *const bindings::qstr,
    _cookie: u32,
    marks: *mut bindings::fsnotify_iter_info,
) -> c_int {
    let deliver = |link: Link<'_>, change: Change<'_>| {
        let event = Event {
            link,
            change,
            is_directory: mask & bindings::FS_ISDIR != 0,
        };
        // A rename within a directory names its mark twice.
        let mut previous = ptr::null_mut();
        for kind in 0..bindings::ITER_TYPE_COUNT {
            // SAFETY: `marks` is valid during the callback.
            let mark = unsafe { bindings::fsnotify_iter_mark(marks, kind) };
            // SAFETY: A reported mark is of this group, and SRCU keeps it during the callback.
            let Some(inner) = (unsafe { mark.cast::<Inner<L>>().as_ref() }) else {
                continue;
            };
            if mark != previous && inner.mask & mask & Events::All.mask() != 0 {
                inner.listener.event(&event);
            }
            previous = mark;
        }
    };
    // SAFETY: These are the arguments of the callback.
    unsafe { decode(mask, data, data_type, directory, name, deliver) };
    0
}

/// # Safety
///
/// The arguments are those of a running `handle_event` callback.
unsafe fn decode(
    mask: u32,
    data: *const c_void,
    data_type: c_int,
    directory: *mut bindings::inode,
    name: *const bindings::qstr,
    deliver: impl Fn(Link<'_>, Change<'_>),
) {
    // SAFETY: `data` is of `data_type`. Each result is null, or held during the callback.
    let (dentry, inode, target) = unsafe {
        (
            bindings::fsnotify_data_dentry(data, data_type),
            bindings::fsnotify_data_inode(data, data_type),
            bindings::fsnotify_data_rename_target(data, data_type),
        )
    };
    if mask & Events::Names.mask() == 0 {
        // SAFETY: The dentry is held. What passes through a device or FIFO changes no file.
        if dentry.is_null() || unsafe { bindings::d_is_special(dentry) } {
            return;
        }
        let change = match mask & bindings::FS_ATTRIB {
            0 => Change::Modified,
            _ => Change::Attributes,
        };
        // SAFETY: The dentry is held.
        return unsafe { Link::with_dentry(dentry, |link| deliver(link, change)) };
    }
    if directory.is_null() || name.is_null() {
        return;
    }
    // SAFETY: The directory is held and the name is stable during the callback.
    let link = unsafe { Link::new(directory, &*name) };
    if mask & bindings::FS_CREATE != 0 {
        deliver(link, Change::Created);
    } else if mask & bindings::FS_DELETE != 0 {
        deliver(link, Change::Deleted(InodeKey::of(inode)));
    } else if !dentry.is_null() {
        let replaced = (!target.is_null()).then(|| InodeKey::of(target));
        let renamed = |to: Link<'_>| deliver(link, Change::Renamed { to, replaced });
        // SAFETY: The dentry is held.
        unsafe { Link::snapshot(dentry, renamed) };
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
mod tests;
