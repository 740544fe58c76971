// SPDX-License-Identifier: GPL-2.0

//! Bounds how many tasks are inside each file system, so that one that stalls leaves workers for
//! the others.

use crate::error::Result;
use kapi::{
    task::{race, Either, Permit, Semaphore},
    vfs::Path,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// The places that a file system has whatever the others do.
const RESERVED_PLACES: usize = 8;
/// Its further places, each of which also takes one of [`COMMON_PLACES`].
const FURTHER_PLACES: usize = 248;
/// For all file systems together. With their reserves, they stay below a workqueue's 2,048 workers.
const COMMON_PLACES: usize = 1536;
/// How many of a file system's places the copies from one other file system may hold.
const COPIES_FROM_ONE_SOURCE: usize = RESERVED_PLACES / 2;

/// The places in one file system. A task takes one before it enters the VFS.
#[pin_data]
pub struct Allowance {
    #[pin]
    reserved: Semaphore,
    #[pin]
    further: Semaphore,
    common: Arc<Semaphore>,
    /// How many operations have been in it, or waiting for it, for long.
    late: Atomic<usize>,
    device: u32,
    /// The turns of the copies into it, by the device that they read.
    #[pin]
    copy_turns: Mutex<RBTree<u32, Arc<Semaphore>>>,
}

/// A place in an [`Allowance`], given back on drop.
pub struct Place<'a> {
    _own: Permit<'a>,
    _common: Option<Permit<'a>>,
}

impl<'a> Place<'a> {
    fn new(_own: Permit<'a>, _common: Option<Permit<'a>>) -> Self {
        Self { _own, _common }
    }
}

impl Allowance {
    /// Takes a place, unless it would have to wait.
    #[inline]
    pub fn try_enter(&self) -> Option<Place<'_>> {
        if let Some(reserved) = self.reserved.try_acquire(1) {
            return Some(Place::new(reserved, None));
        }
        let further = self.further.try_acquire(1)?;
        Some(Place::new(further, Some(self.common.try_acquire(1)?)))
    }

    /// Takes a place.
    pub async fn enter(&self) -> Place<'_> {
        let further = async { (self.further.acquire(1).await, self.common.acquire(1).await) };
        match race(self.reserved.acquire(1), further).await {
            Either::First(reserved) => Place::new(reserved, None),
            Either::Second((further, common)) => Place::new(further, Some(common)),
        }
    }

    /// The turns for copies from `source`, unless that is this file system.
    ///
    /// Such a copy blocks in `source` while it has a place here. So it first takes one of these few
    /// turns, and a stalled source leaves the other places free. It must wait for its turn without
    /// a place, and takes none in `source`. Then no two copies can wait for each other.
    pub fn copy_turns(&self, source: &Self) -> Result<Option<Arc<Semaphore>>> {
        if source.device == self.device {
            return Ok(None);
        }
        let mut all = self.copy_turns.lock();
        if let Some(known) = all.get(&source.device) {
            return Ok(Some(known.clone()));
        }
        let turns = Arc::pin_init(Semaphore::new(COPIES_FROM_ONE_SOURCE), GFP_KERNEL)?;
        all.try_create_and_insert(source.device, turns.clone(), GFP_KERNEL)?;
        Ok(Some(turns))
    }

    /// Counts an operation that takes long, until [`Self::remove_late`].
    pub fn add_late(&self) {
        self.late.add(1, Relaxed);
    }

    /// Says that a late operation has ended.
    pub fn remove_late(&self) {
        self.late.fetch_sub(1, Relaxed);
    }

    /// Whether the file system is holding up an operation.
    #[inline]
    pub fn is_slow(&self) -> bool {
        self.late.load(Relaxed) != 0
    }
}

/// The allowance of each file system that a share has been on. None is ever removed: the kernel
/// reuses device numbers, so there are no more than the administrator has had mounted at once.
#[pin_data]
pub(crate) struct Allowances {
    #[pin]
    by_device: Mutex<RBTree<u32, Arc<Allowance>>>,
    common: Arc<Semaphore>,
}

impl Allowances {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            by_device <- new_mutex!(RBTree::new()),
            common: Arc::pin_init(Semaphore::new(COMMON_PLACES), GFP_KERNEL)?,
        })
    }

    pub(crate) fn get(&self, path: &Path) -> Result<Arc<Allowance>> {
        let (mut all, device) = (self.by_device.lock(), path.device());
        if let Some(known) = all.get(&device) {
            return Ok(known.clone());
        }
        let allowance = pin_init!(Allowance {
            reserved <- Semaphore::new(RESERVED_PLACES),
            further <- Semaphore::new(FURTHER_PLACES),
            common: self.common.clone(),
            late: Atomic::new(0),
            device,
            copy_turns <- new_mutex!(RBTree::new()),
        });
        let allowance = Arc::pin_init(allowance, GFP_KERNEL)?;
        all.try_create_and_insert(device, allowance.clone(), GFP_KERNEL)?;
        Ok(allowance)
    }
}
