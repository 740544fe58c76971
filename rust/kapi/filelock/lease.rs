// SPDX-License-Identifier: GPL-2.0

//! Delegations, which hold up others' opens, renames, unlinks and attribute changes.
//!
//! Nothing that is done inside [`Cred::apply`] breaks them.

use super::{bindings, Level};
use crate::{
    cred::Cred,
    task::WaitQueue,
    vfs::{File, InodeKey, Mode, Path},
};
use core::{future::Future, ptr};
use kernel::{
    error::to_result,
    list::{AtomicTracker, List, ListArc, ListLinks, TryNewListArc},
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, ArcBorrow, SpinLock,
    },
};

/// A delegation is refused while the inode is locked, which is usually for a moment.
const ATTEMPTS: usize = 4;

/// The leases that someone is waiting for.
#[pin_data]
pub struct Recalls {
    #[pin]
    queue: SpinLock<List<Owner>>,
    #[pin]
    waiters: WaitQueue,
}

impl Recalls {
    /// An empty queue.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            queue <- new_spinlock!(List::new()),
            waiters <- WaitQueue::new(),
        })
    }

    /// Resolves with the inode of a lease whose [`Lease::tolerated`] level has fallen.
    pub fn next(&self) -> impl Future<Output = InodeKey> + Send + '_ {
        self.waiters.until(|| {
            let owner = self.queue.lock().pop_front().map(ListArc::into_arc);
            owner.map(|owner| owner.inode)
        })
    }
}

/// What the callbacks find through `flc_owner`.
#[pin_data]
struct Owner {
    inode: InodeKey,
    recalls: Arc<Recalls>,
    reader_waits: Atomic<bool>,
    writer_waits: Atomic<bool>,
    /// Set under the queue's lock. It is never queued again.
    has_ended: Atomic<bool>,
    #[pin]
    links: ListLinks,
    #[pin]
    tracker: AtomicTracker,
}

kernel::list::impl_list_arc_safe! {
    impl ListArcSafe<0> for Owner { tracked_by tracker: AtomicTracker; }
}

kernel::list::impl_list_item! {
    impl ListItem<0> for Owner { using ListLinks { self.links }; }
}

impl Owner {
    fn recall(self: ArcBorrow<'_, Self>, flag: &Atomic<bool>) {
        let mut queue = self.recalls.queue.lock();
        flag.store(true, Relaxed);
        let unqueued = (!self.has_ended.load(Relaxed)).then(|| ListArc::try_from_arc_borrow(self));
        if let Some(owner) = unqueued.flatten() {
            queue.push_back(owner);
        }
        drop(queue);
        self.recalls.waiters.wake_all();
    }
}

/// Recalls a lease for a change that the VFS does not hold up.
pub struct Recaller(Arc<Owner>);

impl Recaller {
    /// Does not sleep.
    pub fn recall(&self) {
        self.0.as_arc_borrow().recall(&self.0.writer_waits);
    }
}

/// Counts the open files of an inode that its lease is to overlook.
pub struct OwnOpens {
    readers: Atomic<i32>,
    writers: Atomic<i32>,
}

impl Default for OwnOpens {
    fn default() -> Self {
        Self {
            readers: Atomic::new(0),
            writers: Atomic::new(0),
        }
    }
}

impl OwnOpens {
    fn count_of(&self, file: &File) -> &Atomic<i32> {
        match file.is_writable() {
            true => &self.writers,
            false => &self.readers,
        }
    }

    /// Not during [`Lease::raise`].
    pub fn add(&self, file: &File) {
        self.count_of(file).fetch_add(1, Full);
    }

    /// Before `file` is closed.
    pub fn remove(&self, file: &File) {
        self.count_of(file).fetch_sub(1, Full);
    }
}

/// # Invariants
///
/// Any lease on `file` has [`OPERATIONS`], and `owner` as its `flc_owner`. Closing `file` removes
/// it, which happens before `owner` is dropped.
pub struct Lease {
    file: File,
    level: Level,
    owner: Arc<Owner>,
}

impl Lease {
    /// Opens `path` for reading, and holds nothing yet.
    pub fn new(path: &Path, recalls: &Arc<Recalls>) -> Result<Self> {
        // NFS may return its own delegation inside `Cred::apply`, and this lease would outlast it.
        if path.file_system_magic() == bindings::NFS_SUPER_MAGIC {
            return Err(EINVAL);
        }
        let owner = pin_init!(Owner {
            inode: path.inode_key(),
            recalls: recalls.clone(),
            reader_waits: Atomic::new(false),
            writer_waits: Atomic::new(false),
            has_ended: Atomic::new(false),
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
        });
        Ok(Self {
            owner: Arc::pin_init(owner, GFP_KERNEL)?,
            file: File::open(path, Mode::Read)?,
            level: Level::Unlocked,
        })
    }

    /// It may outlive the lease.
    pub fn recaller(&self) -> Recaller {
        Recaller(self.owner.clone())
    }

    /// What is held.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The most that holds nobody up. Once a writer waits, only dropping the lease serves it.
    pub fn tolerated(&self) -> Level {
        match (
            self.owner.writer_waits.load(Relaxed),
            self.owner.reader_waits.load(Relaxed),
        ) {
            (false, false) => Level::Write,
            (false, true) => Level::Read,
            _ => Level::Unlocked,
        }
    }

    /// Raises the lease as far towards `wanted` as the file system and others' opens allow.
    pub fn raise(&mut self, wanted: Level, own: &OwnOpens) {
        let before = self.level;
        let wanted = wanted.min(self.tolerated()).min(self.uncontended(own));
        let mut levels = [Level::Write, Level::Read].into_iter();
        if !levels.any(|level| before < level && level <= wanted && self.set(level).is_ok()) {
            return;
        }
        // An open counts itself and then looks for leases, so one of us sees the other.
        crate::system::full_barrier();
        let safe = self.uncontended(own).max(before);
        if safe < self.level && self.set(safe).is_err() {
            self.recaller().recall();
        }
    }

    /// Gives up the exclusion of readers.
    pub fn downgrade(&mut self) -> Result {
        self.set(Level::Read)?;
        self.owner.reader_waits.store(false, Relaxed);
        Ok(())
    }

    fn uncontended(&self, own: &OwnOpens) -> Level {
        let inode = self.file.path().inode();
        // SAFETY: The file holds its inode.
        let all = unsafe {
            [
                bindings::inode_writers(inode),
                bindings::inode_readers(inode),
            ]
        };
        // Own opens only get fewer meanwhile, so in this order none hides another's.
        crate::system::full_barrier();
        match all {
            [writers, _] if writers > own.writers.load(Relaxed) => Level::Unlocked,
            // One reader is the lease's own file.
            [_, readers] if readers - 1 > own.readers.load(Relaxed) => Level::Read,
            _ => Level::Write,
        }
    }

    fn set(&mut self, level: Level) -> Result {
        let mut result = self.try_set(level);
        for _ in 1..ATTEMPTS {
            if result != Err(EAGAIN) {
                break;
            }
            // SAFETY: The file holds its inode.
            unsafe { bindings::inode_wait_unlocked(self.file.path().inode()) };
            result = self.try_set(level);
        }
        result.map(|()| self.level = level)
    }

    fn try_set(&self, level: Level) -> Result {
        let (file, code) = (self.file.as_ptr(), level.code());
        let mut owner = Arc::as_ptr(&self.owner).cast_mut().cast();
        if level == Level::Unlocked {
            // SAFETY: The file is referenced. A removal takes the owner and no request.
            return to_result(unsafe {
                bindings::kernel_setlease(file, code.into(), ptr::null_mut(), &mut owner)
            });
        }
        // SAFETY: This context may sleep.
        let mut request = unsafe { bindings::locks_alloc_lease() };
        if request.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The request is ours and initialised, and upholds the invariants. The VFS clears
        // the pointer if it keeps it.
        to_result(unsafe {
            (*request).c.flc_flags = bindings::FL_DELEG;
            (*request).c.flc_type = code;
            (*request).c.flc_owner = owner;
            (*request).c.flc_file = file;
            (*request).fl_lmops = &OPERATIONS;
            let result =
                bindings::kernel_setlease(file, code.into(), &mut request, ptr::null_mut());
            if !request.is_null() {
                bindings::locks_free_lease(request);
            }
            result
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.level != Level::Unlocked {
            // Closing the file does the same, but a network file system wants to be told.
            let _ = self.try_set(Level::Unlocked);
        }
        let mut queue = self.owner.recalls.queue.lock();
        self.owner.has_ended.store(true, Relaxed);
        // SAFETY: An owner is on no list but that of its `recalls`.
        drop(unsafe { queue.remove(&self.owner) });
    }
}

static OPERATIONS: bindings::lease_manager_operations = bindings::lease_manager_operations {
    lm_break: Some(recall),
    lm_change: Some(bindings::lease_modify),
    lm_setup: None,
    lm_breaker_owns_lease: Some(breaker_is_own),
    lm_open_conflict: Some(open_conflict),
    lm_breaker_timedout: None,
};

/// # Safety
///
/// `lease` is that of a [`Lease`], and its inode's `flc_lock` is held.
unsafe extern "C" fn recall(lease: *mut bindings::file_lease) -> bool {
    // SAFETY: By the invariants of `Lease`, the owner is in an `Arc` that outlives `lease`.
    let (owner, flags) = unsafe {
        let owner = ArcBorrow::from_raw((*lease).c.flc_owner.cast::<Owner>());
        (owner, (*lease).c.flc_flags)
    };
    owner.recall(match flags & bindings::FL_UNLOCK_PENDING {
        0 => &owner.reader_waits,
        _ => &owner.writer_waits,
    });
    false
}

extern "C" fn breaker_is_own(_lease: *mut bindings::file_lease) -> bool {
    Cred::is_applied()
}

/// [`Lease::raise`] looks for conflicts itself, since it alone knows which opens to discount.
extern "C" fn open_conflict(_file: *mut bindings::file, _level: c_int) -> c_int {
    0
}
