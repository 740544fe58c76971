// SPDX-License-Identifier: GPL-2.0

//! Makes opens wait for a write lease, where `O_NONBLOCK` would make them fail.
//!
//! The permission event of an open comes just before the VFS looks for leases, and may sleep. It
//! sleeps inside fsnotify's SRCU section, which only fanotify can leave, so marks of any group are
//! not freed meanwhile.

use super::{bindings, super_block, Mark, RawGroup};
use crate::{errno::EOPNOTSUPP, vfs::Path};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    types::Opaque,
};

/// What an [`OpenHook`] asks before an open goes on.
pub(crate) trait BeforeOpen: Send + Sync + 'static {
    /// May wait. An error fails the open.
    ///
    /// # Safety
    ///
    /// The caller holds `inode`, and may sleep.
    unsafe fn before_open(
        &self,
        inode: *mut bindings::inode,
        is_directory: bool,
        executes: bool,
    ) -> Result;
}

/// One mark on each file system that has had a write lease.
///
/// # Invariants
///
/// `group` has [`OPS`], and each of its marks is a boxed [`Inner`] that is in `marks` while it is
/// attached.
#[pin_data]
pub struct OpenHook {
    /// Dropped before the group, which waits for them.
    #[pin]
    marks: Mutex<KVec<Mark>>,
    group: RawGroup,
}

/// The allocation behind a mark of an [`OpenHook`].
#[repr(C)]
struct Inner {
    mark: Opaque<bindings::fsnotify_mark>,
    guard: Arc<dyn BeforeOpen>,
}

const OPS: &bindings::fsnotify_ops = &bindings::fsnotify_ops {
    handle_event: Some(handle_open),
    handle_inode_event: None,
    free_group_priv: None,
    freeing_mark: None,
    free_event: None,
    free_mark: Some(free_mark),
};

impl OpenHook {
    /// It covers no file system yet.
    pub fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            marks <- new_mutex!(KVec::new()),
            group: {
                let group = RawGroup::new(OPS, 0)?;
                // SAFETY: The group is referenced, and has no mark yet.
                unsafe { bindings::fsnotify_group_ask_permission(group.raw) };
                group
            },
        })
    }

    /// Has `guard` see the opens on the file system of `path` until that is unmounted, which this
    /// does not prevent.
    pub(crate) fn cover<G: BeforeOpen>(&self, path: &Path, guard: &Arc<G>) -> Result {
        if !bindings::HAS_PERMISSION_EVENTS {
            return Err(EOPNOTSUPP);
        }
        let object = super_block(path).cast();
        // SAFETY: `path` holds the super block, and the group is referenced.
        let is_covered = || unsafe { bindings::fsnotify_sb_has_mark(object, self.group.raw) };
        if is_covered() {
            return Ok(());
        }
        let mut marks = self.marks.lock();
        if is_covered() {
            return Ok(());
        }
        // SAFETY: A `Mark` holds its mark.
        marks.retain(|mark| unsafe { bindings::fsnotify_mark_is_attached(mark.0) });
        marks.reserve(1, GFP_KERNEL)?;
        let inner = Inner {
            mark: Opaque::uninit(),
            guard: Arc::<G>::clone(guard),
        };
        let raw = KBox::into_raw(KBox::new(inner, GFP_KERNEL)?).cast::<bindings::fsnotify_mark>();
        // SAFETY: The mark is the first field, and nothing else has seen it. From here on its last
        // reference frees the box through `free_mark`.
        unsafe {
            bindings::fsnotify_init_mark(raw, self.group.raw);
            (*raw).mask = bindings::FS_OPEN_PERM | bindings::FS_OPEN_EXEC_PERM;
        }
        let mark = Mark(raw);
        // SAFETY: The mark is initialised, and `path` holds the super block.
        to_result(unsafe {
            bindings::fsnotify_add_mark(raw, object.cast(), bindings::OBJ_TYPE_SB, 0)
        })?;
        Ok(marks.push(mark, GFP_KERNEL)?)
    }
}

/// # Safety
///
/// `mark` is one of an [`OpenHook`] that nothing refers to any more.
unsafe extern "C" fn free_mark(mark: *mut bindings::fsnotify_mark) {
    // SAFETY: `OpenHook::cover` made it from such a box.
    drop(unsafe { KBox::from_raw(mark.cast::<Inner>()) });
}

/// # Safety
///
/// fsnotify calls it for an [`OpenHook`].
unsafe extern "C" fn handle_open(
    _group: *mut bindings::fsnotify_group,
    mask: u32,
    data: *const c_void,
    data_type: c_int,
    _directory: *mut bindings::inode,
    _name: *const bindings::qstr,
    _cookie: u32,
    marks: *mut bindings::fsnotify_iter_info,
) -> c_int {
    let is_directory = mask & bindings::FS_ISDIR != 0;
    let executes = mask & bindings::FS_OPEN_EXEC_PERM != 0;
    // SAFETY: `marks` is valid during the callback. Its mark for the super block is of this group,
    // which has no others, and SRCU keeps it.
    let inner = unsafe {
        let mark = bindings::fsnotify_iter_mark(marks, bindings::ITER_TYPE_SB);
        mark.cast::<Inner>().as_ref()
    };
    let Some(Inner { guard, .. }) = inner else {
        return 0;
    };
    // SAFETY: `data` is of `data_type`. The marks ask only for the permission events of an open,
    // which may sleep, and whose file holds the inode.
    let result = unsafe {
        let inode = bindings::fsnotify_data_inode(data, data_type);
        guard.before_open(inode, is_directory, executes)
    };
    result.map_or_else(Error::to_errno, |()| 0)
}
