// SPDX-License-Identifier: GPL-2.0

//! Waiting for a condition on one of the kernel's wait queues, without a thread.

use super::bindings;
use crate::barrier::{smp_mb, Full};
use core::{
    future::Future,
    marker::PhantomData,
    mem::offset_of,
    ptr,
    task::{Context, Poll, Waker},
};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Release},
    types::Opaque,
};

/// Tasks that wait for some state to change. Change the state first, then wake.
#[pin_data]
pub struct WaitQueue {
    #[pin]
    head: Opaque<bindings::wait_queue_head>,
}

// SAFETY: A wait queue has its own lock and belongs to no thread.
unsafe impl Send for WaitQueue {}
// SAFETY: As above.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    /// A queue with no waiter.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes and stays where it is.
            head <- Opaque::ffi_init(|slot| unsafe { bindings::init_waitqueue_head(slot) }),
        })
    }

    /// Wakes all waiters. Callable in any context.
    #[inline]
    pub fn wake_all(&self) {
        self.wake(0);
    }

    /// Wakes the task that has waited longest. Callable in any context.
    #[inline]
    pub(super) fn wake_first(&self) {
        self.wake(1);
    }

    /// Its barrier pairs with that of [`Until`].
    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        // SAFETY: `head` is initialised.
        unsafe { bindings::wq_has_sleeper(self.head.get()) }
    }

    #[inline]
    fn wake(&self, count: c_int) {
        if self.has_waiters() {
            let (head, mode) = (self.head.get(), bindings::TASK_NORMAL);
            // SAFETY: `head` is initialised.
            unsafe { bindings::__wake_up(head, mode, count, ptr::null_mut()) };
        }
    }

    /// Resolves once `condition` returns a value. It is called now and after every wake-up, in
    /// the task, so it may take sleeping locks.
    pub fn until<'a, T>(
        &'a self,
        condition: impl FnMut() -> Option<T> + Send + 'a,
    ) -> impl Future<Output = T> + Send + 'a {
        // SAFETY: `head` is initialised, and borrowed for `'a`.
        unsafe { Until::new(self.head.get(), true, condition) }
    }
}

/// An entry of a wait queue that wakes a task.
struct Waiter {
    entry: Opaque<bindings::wait_queue_entry>,
    waker: Option<Waker>,
}

/// A future that tests a condition after each wake-up of a wait queue.
///
/// # Invariants
///
/// `head` is a valid wait queue for `'a`. `waiter.entry` is on it exactly when `waiter.waker` is
/// `Some`; the future is then pinned, and `waker` does not change.
pub(crate) struct Until<'a, F> {
    head: *mut bindings::wait_queue_head,
    exclusive: bool,
    condition: F,
    waiter: Waiter,
    lifetime: PhantomData<&'a ()>,
}

// SAFETY: The queue and the entry are guarded by the queue's lock and belong to no thread.
unsafe impl<F: Send> Send for Until<'_, F> {}

impl<F> Until<'_, F> {
    /// A wake-up that names a count stops after that many `exclusive` waiters.
    ///
    /// # Safety
    ///
    /// `head` is a valid wait queue for the future's lifetime parameter.
    pub(crate) unsafe fn new(
        head: *mut bindings::wait_queue_head,
        exclusive: bool,
        condition: F,
    ) -> Self {
        let waiter = Waiter {
            entry: Opaque::uninit(),
            waker: None,
        };
        Self {
            head,
            exclusive,
            condition,
            waiter,
            lifetime: PhantomData,
        }
    }

    #[inline]
    fn leave(&mut self) {
        if self.waiter.waker.is_some() {
            // SAFETY: The entry is on `head`. Callbacks run under the queue's lock, so none runs
            // once this returns.
            unsafe { bindings::remove_wait_queue(self.head, self.waiter.entry.get()) };
            self.waiter.waker = None;
        }
    }
}

/// # Safety
///
/// `entry` belongs to a [`Waiter`] that is on a queue whose lock is held.
unsafe extern "C" fn wake_waiter(
    entry: *mut bindings::wait_queue_entry,
    _mode: c_uint,
    _flags: c_int,
    _key: *mut c_void,
) -> c_int {
    // SAFETY: By the caller's guarantee, and `waker` does not change while the entry is queued.
    let waker = unsafe { &(*entry.byte_sub(offset_of!(Waiter, entry)).cast::<Waiter>()).waker };
    waker.iter().for_each(Waker::wake_by_ref);
    1
}

impl<T, F: FnMut() -> Option<T>> Future for Until<'_, F> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // SAFETY: Nothing is moved out of it.
        let this = unsafe { self.get_unchecked_mut() };
        if let Some(value) = (this.condition)() {
            return Poll::Ready(value);
        }
        let waker = context.waker();
        if matches!(&this.waiter.waker, Some(known) if known.will_wake(waker)) {
            return Poll::Pending;
        }
        this.leave();
        this.waiter.waker = Some(waker.clone());
        let entry = this.waiter.entry.get();
        // SAFETY: The entry is on no queue, and pinned until `drop` takes it off `head`.
        unsafe {
            bindings::init_waitqueue_func_entry(entry, Some(wake_waiter));
            if this.exclusive {
                bindings::add_wait_queue_exclusive(this.head, entry);
            } else {
                bindings::add_wait_queue(this.head, entry);
            }
        }
        // Either the waker sees the entry, or the condition sees the waker's change.
        smp_mb(Full);
        (this.condition)().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<F> Drop for Until<'_, F> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A flag that is set once and can be awaited.
#[pin_data]
pub struct Latch {
    set: Atomic<u32>,
    #[pin]
    waiters: WaitQueue,
}

impl Latch {
    /// A latch that is not set.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            set: Atomic::new(0),
            waiters <- WaitQueue::new(),
        })
    }

    /// Sets it, and returns whether this call was the first. Callable in any context.
    pub fn set(&self) -> bool {
        let first = self.set.xchg(1, Release) == 0;
        self.waiters.wake_all();
        first
    }

    /// Whether it is set. Callable in any context.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.set.load(Acquire) != 0
    }

    /// Resolves once it is set.
    pub fn wait(&self) -> impl Future<Output = ()> + Send + '_ {
        self.waiters.until(|| self.is_set().then_some(()))
    }
}
