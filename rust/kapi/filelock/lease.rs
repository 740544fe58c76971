// SPDX-License-Identifier: GPL-2.0

//! Delegations, which tell of others' opens, renames, unlinks and attribute changes.
//!
//! A write lease holds them up until it is lowered. A read lease ends at once, so that nobody waits
//! for it. Nothing that is done inside [`Cred::apply`] breaks either.

use super::{
    bindings,
    write_leases::{Key, WriteLeases},
    Level,
};
use crate::{
    barrier::smp_mb,
    cred::Cred,
    fsnotify::{BeforeOpen, OpenHook},
    module::ModuleUse,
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

/// The queue of leases that another user of the file has broken.
#[pin_data]
pub struct Recalls {
    #[pin]
    queue: SpinLock<List<Owner>>,
    #[pin]
    waiters: WaitQueue,
    #[pin]
    write_leases: WriteLeases,
}

impl Recalls {
    /// An empty queue.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            queue <- new_spinlock!(List::new()),
            waiters <- WaitQueue::new(),
            write_leases <- WriteLeases::new(),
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

impl BeforeOpen for Recalls {
    /// Holds up an open of `inode`, whatever its flags, until the write lease on that file or those
    /// in that directory are lowered.
    ///
    /// A program cannot run while its file is open for writing, so one that `executes` it waits as
    /// a writer does. That makes a client close the handles that it only caches.
    unsafe fn before_open(
        &self,
        inode: *mut bindings::inode,
        is_directory: bool,
        executes: bool,
    ) -> Result {
        if Cred::is_applied() {
            return Ok(());
        }
        if !is_directory {
            // SAFETY: By the caller's guarantee.
            return unsafe {
                break_write_lease(
                    inode,
                    Step::Wait {
                        as_writer: executes,
                    },
                )
            };
        }
        // All breaks start at once, and leases that are granted later are not waited for.
        [Step::Start, Step::Join].into_iter().try_for_each(|step| {
            self.write_leases.try_for_each(InodeKey::of(inode), |file| {
                // SAFETY: The path holds its inode, and the caller may sleep.
                unsafe { break_write_lease(file.inode(), step) }
            })
        })
    }
}

/// The state of a [`Lease`] that its callbacks share. They find it through `flc_owner`.
#[pin_data]
struct Owner {
    inode: InodeKey,
    recalls: Arc<Recalls>,
    reader_waits: Atomic<bool>,
    writer_waits: Atomic<bool>,
    /// Changes under the queue's lock. Without it, a breaker removes the lease and goes on.
    holds_up: Atomic<bool>,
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
    /// Returns whether the breaker is to wait. One that does not leaves no lease behind.
    fn recall(self: ArcBorrow<'_, Self>, is_reader: bool, is_write_lease: bool) -> bool {
        let mut queue = self.recalls.queue.lock();
        let holds_up = is_write_lease && self.holds_up.load(Relaxed);
        if is_reader && holds_up {
            self.reader_waits.store(true, Relaxed);
        } else {
            self.writer_waits.store(true, Relaxed);
        }
        let unqueued = (!self.has_ended.load(Relaxed)).then(|| ListArc::try_from_arc_borrow(self));
        if let Some(owner) = unqueued.flatten() {
            queue.push_back(owner);
        }
        drop(queue);
        self.recalls.waiters.wake_all();
        holds_up
    }

    fn hold_up(&self, holds_up: bool) {
        let _queue = self.recalls.queue.lock();
        self.holds_up.store(holds_up, Relaxed);
    }
}

/// A handle that recalls a lease, for a change that the VFS does not break it for.
pub struct Recaller(Arc<Owner>);

impl Recaller {
    /// Does not sleep.
    pub fn recall(&self) {
        self.0.as_arc_borrow().recall(false, false);
    }
}

/// The numbers of an inode's open files that do not conflict with its lease.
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
        if file.is_writable() {
            &self.writers
        } else {
            &self.readers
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

/// A delegation (`FL_DELEG`) on one inode, with the open file that carries it.
///
/// # Invariants
///
/// Any lease on `file` has [`OPERATIONS`], and `owner` as its `flc_owner`. Closing `file` removes
/// it, which happens before `owner` is dropped.
pub struct Lease {
    /// `None` where the file system has no leases.
    file: Option<File>,
    level: Level,
    /// Its place in the [`WriteLeases`], while it is one.
    listed: Option<Key>,
    owner: Arc<Owner>,
    /// Dropped after `file`. The callbacks run under the lock that removing a lease takes.
    _module: ModuleUse,
}

impl Lease {
    /// Opens `path` for reading, and holds nothing yet.
    pub fn new(path: &Path, recalls: &Arc<Recalls>) -> Result<Self> {
        // NFS may return its own delegation inside `Cred::apply`, and this lease would outlast it.
        let is_supported = path.file_system_magic() != bindings::NFS_SUPER_MAGIC;
        let owner = pin_init!(Owner {
            inode: path.inode_key(),
            recalls: recalls.clone(),
            reader_waits: Atomic::new(false),
            writer_waits: Atomic::new(false),
            holds_up: Atomic::new(false),
            has_ended: Atomic::new(false),
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
        });
        Ok(Self {
            owner: Arc::pin_init(owner, GFP_KERNEL)?,
            file: is_supported
                .then(|| File::open(path, Mode::Read))
                .transpose()?,
            level: Level::Unlocked,
            listed: None,
            _module: ModuleUse::new(),
        })
    }

    /// It may outlive the lease.
    pub fn recaller(&self) -> Recaller {
        Recaller(self.owner.clone())
    }

    /// False once it is known that the file system has no leases, or that they are turned off.
    pub fn is_supported(&self) -> bool {
        self.file.is_some()
    }

    /// What is held, unless a breaker has removed it: see [`Self::tolerated`].
    pub fn level(&self) -> Level {
        self.level
    }

    /// The most that holds nobody up. Once it is nothing, it stays so.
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
    pub fn raise(&mut self, wanted: Level, own: &OwnOpens, hook: &OpenHook) {
        let before = self.level;
        let wanted = wanted.min(self.tolerated()).min(self.uncontended(own));
        if wanted <= before {
            return;
        }
        let may_write = wanted == Level::Write
            && self
                .file
                .as_ref()
                .is_some_and(|file| hook.cover(file.path(), &self.owner.recalls).is_ok());
        if !(may_write && self.set(Level::Write).is_ok()) && before == Level::Unlocked {
            if self.set(Level::Read) == Err(EINVAL) {
                self.file = None;
            }
        }
        // An open counts itself and then looks for leases, so one of us sees the other. One that is
        // past the hook must not meet a lease that holds it up, so that comes last.
        smp_mb(Full);
        let safe = self.uncontended(own).max(before);
        if safe < self.level && self.set(safe).is_err() {
            self.release();
        }
        if self.level == Level::Write {
            self.owner.hold_up(true);
            self.follow_rename();
        }
    }

    /// Makes a write lease hold up those who open the directory that its file is in now.
    pub fn follow_rename(&mut self) {
        self.unlist();
        if let Some(file) = self.file.as_ref().filter(|_| self.level == Level::Write) {
            self.listed = self.owner.recalls.write_leases.insert(file.path()).ok();
            if self.listed.is_none() {
                self.owner.as_arc_borrow().recall(true, true);
            }
        }
    }

    fn unlist(&mut self) {
        if let Some(key) = self.listed.take() {
            self.owner.recalls.write_leases.remove(key);
        }
    }

    /// Turns a write lease into a read lease, or gives it up if a writer waits.
    pub fn downgrade(&mut self) {
        self.owner.hold_up(false);
        self.unlist();
        if self.tolerated() == Level::Unlocked || self.set(Level::Read).is_err() {
            self.release();
        }
        self.owner.reader_waits.store(false, Relaxed);
    }

    /// Gives up the lease for good, and has its holder told as of any recall.
    fn release(&mut self) {
        self.recaller().recall();
        // It fails only if a breaker has removed the lease already.
        let _ = self.try_set(Level::Unlocked);
        self.level = Level::Unlocked;
    }

    /// The most that goes with the opens which others have, or are making.
    pub fn uncontended(&self, own: &OwnOpens) -> Level {
        let Some(file) = &self.file else {
            return Level::Unlocked;
        };
        let inode = file.path().inode();
        // SAFETY: The file holds its inode.
        let all = unsafe {
            [
                bindings::inode_writers(inode),
                bindings::inode_readers(inode),
            ]
        };
        // Own opens only get fewer meanwhile, so in this order none hides another's.
        smp_mb(Full);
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
            let inode = self.file.as_ref().ok_or(EINVAL)?.path().inode();
            // SAFETY: The file holds its inode.
            unsafe { bindings::inode_wait_unlocked(inode) };
            result = self.try_set(level);
        }
        result.map(|()| self.level = level)
    }

    fn try_set(&self, level: Level) -> Result {
        let (file, code) = (self.file.as_ref().ok_or(EINVAL)?.as_ptr(), level.code());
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
        self.unlist();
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
    lm_change: Some(change),
    lm_setup: None,
    lm_breaker_owns_lease: Some(breaker_is_own),
    lm_open_conflict: Some(open_conflict),
    lm_breaker_timedout: None,
};

/// Returns whether the VFS is to remove the lease at once.
///
/// # Safety
///
/// `lease` is that of a [`Lease`], and its inode's `flc_lock` is held.
unsafe extern "C" fn recall(lease: *mut bindings::file_lease) -> bool {
    // SAFETY: By the invariants of `Lease`, the owner is in an `Arc` that outlives `lease`.
    let (owner, flags, code) = unsafe {
        let owner = ArcBorrow::from_raw((*lease).c.flc_owner.cast::<Owner>());
        (owner, (*lease).c.flc_flags, (*lease).c.flc_type)
    };
    let is_reader = flags & bindings::FL_UNLOCK_PENDING == 0;
    !owner.recall(is_reader, code == Level::Write.code())
}

/// Like `lease_modify`, which leaves the time of a reader's break in place. If the lease were raised
/// again, the VFS would lower it at that time and tell nobody.
///
/// # Safety
///
/// The VFS calls it as `lm_change`.
unsafe extern "C" fn change(
    lease: *mut bindings::file_lease,
    code: c_int,
    dispose: *mut bindings::list_head,
) -> c_int {
    // SAFETY: The lease is valid, and its inode's `flc_lock` is held.
    unsafe {
        (*lease).fl_downgrade_time = 0;
        bindings::lease_modify(lease, code, dispose)
    }
}

/// What [`break_write_lease`] does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Start,
    /// Waits for a break only if it has begun.
    Join,
    Wait {
        as_writer: bool,
    },
}

/// Breaks a write lease of this module, if `inode` has one.
///
/// # Safety
///
/// The caller holds `inode`, and may sleep.
unsafe fn break_write_lease(inode: *mut bindings::inode, step: Step) -> Result {
    let as_writer = step == Step::Wait { as_writer: true };
    // SAFETY: By the caller's guarantee.
    let result = unsafe {
        if !bindings::inode_has_write_lease(inode, &OPERATIONS, step == Step::Join) {
            return Ok(());
        }
        to_result(bindings::break_lease(inode, as_writer, step != Step::Start))
    };
    match result {
        Err(EAGAIN) if step == Step::Start => Ok(()),
        result => result,
    }
}

extern "C" fn breaker_is_own(_lease: *mut bindings::file_lease) -> bool {
    Cred::is_applied()
}

/// [`Lease::raise`] looks for conflicts itself, since it alone knows which opens to discount.
extern "C" fn open_conflict(_file: *mut bindings::file, _level: c_int) -> c_int {
    0
}
