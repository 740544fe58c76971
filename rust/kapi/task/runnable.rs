// SPDX-License-Identifier: GPL-2.0

//! Runs a future as one work item, which is queued whenever the future is woken.

use super::bindings;
use crate::{errno::ESHUTDOWN, system::Cpu};
use core::{
    cell::{Cell, UnsafeCell},
    future::Future,
    mem::{offset_of, ManuallyDrop, MaybeUninit},
    ptr::{self, NonNull},
    task::{Context, RawWaker, RawWakerVTable, Waker},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        Arc, Completion, UniqueArc,
    },
    types::Opaque,
};

/// A future may be built on the 16 KiB stack before it moves to the heap.
pub(super) const MAX_FUTURE_SIZE: usize = 3072;

/// The workqueue of an executor, which its spawners and tasks share.
///
/// # Invariants
///
/// `users` counts the unfinished tasks and the executor, and never rises from zero. `raw` is valid
/// while it is not zero, and until all of its work items have returned.
#[pin_data]
pub(super) struct Queue {
    raw: NonNull<bindings::workqueue_struct>,
    users: Atomic<usize>,
    #[pin]
    unused: Completion,
}

// SAFETY: A workqueue may be used and destroyed from any thread.
unsafe impl Send for Queue {}
// SAFETY: Queueing work is thread-safe, and so are the other fields.
unsafe impl Sync for Queue {}

impl Queue {
    /// # Safety
    ///
    /// The caller keeps the result and `raw` until it has called [`Self::close`], and then waits for
    /// the work items before it frees either.
    pub(super) unsafe fn new(raw: NonNull<bindings::workqueue_struct>) -> impl PinInit<Self> {
        // INVARIANT: The one user is the caller.
        pin_init!(Self {
            raw,
            users: Atomic::new(1),
            unused <- Completion::new(),
        })
    }

    /// Waits for all tasks, and returns the workqueue.
    ///
    /// # Safety
    ///
    /// Only the caller of [`Self::new`] calls it, once.
    pub(super) unsafe fn close(&self) -> NonNull<bindings::workqueue_struct> {
        self.remove_user();
        self.unused.wait_for_completion();
        self.raw
    }

    #[inline]
    fn add_user(&self) -> Result {
        let mut users = self.users.load(Relaxed);
        while users != 0 {
            match self.users.cmpxchg(users, users + 1, Relaxed) {
                Ok(_) => return Ok(()),
                Err(current) => users = current,
            }
        }
        Err(ESHUTDOWN)
    }

    #[inline]
    fn remove_user(&self) {
        if self.users.fetch_sub(1, Full) == 1 {
            self.unused.complete_all();
        }
    }
}

const IDLE: u32 = 0;
const SCHEDULED: u32 = 1;
const RUNNING: u32 = 2;
const WOKEN_WHILE_RUNNING: u32 = 3;
const VACANT: u32 = 4;

/// Room for a future, with the work item that polls it. When one future has finished, it can take
/// another. A waker that the first has left behind then only causes a needless poll.
///
/// # Invariants
///
/// - Unless `state` is `VACANT`, `future` is initialised, and the task owns one reference to itself
///   and is a user of `queue`. So a waker's last reference frees only memory, in any context.
/// - Whoever makes `state` `SCHEDULED` queues the task, once.
/// - Only the thread that made `state` `RUNNING` touches `future`, which never moves.
/// - `queue` and `cpu` change only while it is `VACANT`, when only [`Self::start`] uses them.
/// - `ended_on` changes only while it is `RUNNING`, and is read only while it is `VACANT`.
pub(super) struct Task<F> {
    work: Opaque<bindings::work_struct>,
    state: Atomic<u32>,
    queue: Cell<*const Queue>,
    /// Where it runs when it is woken, if not on the waker's CPU.
    cpu: Cell<Option<Cpu>>,
    /// Where its last future ended.
    ended_on: Cell<Option<Cpu>>,
    future: UnsafeCell<MaybeUninit<F>>,
}

// SAFETY: By the invariants, one thread at a time uses the future, and none writes to a cell that
// another may read.
unsafe impl<F: Send> Send for Task<F> {}
// SAFETY: As above.
unsafe impl<F: Send> Sync for Task<F> {}

impl<F: Future<Output = ()> + Send + 'static> Task<F> {
    const WAKER: RawWakerVTable = RawWakerVTable::new(
        Self::clone_waker,
        Self::wake,
        Self::wake_by_ref,
        Self::drop_waker,
    );

    pub(super) fn vacant() -> Result<Arc<Self>> {
        const { assert!(size_of::<F>() <= MAX_FUTURE_SIZE) };
        let mut memory = UniqueArc::<Self>::new_uninit(GFP_KERNEL)?;
        let task = memory.as_mut_ptr();
        // SAFETY: The memory is valid for writes and stays where it is. `future` needs no value.
        unsafe {
            bindings::init_work((&raw mut (*task).work).cast(), Some(Self::work));
            (&raw mut (*task).state).write(Atomic::new(VACANT));
            (&raw mut (*task).queue).write(Cell::new(ptr::null()));
            (&raw mut (*task).cpu).write(Cell::new(None));
            (&raw mut (*task).ended_on).write(Cell::new(None));
            Ok(memory.assume_init().into())
        }
    }

    /// Whether it is vacant, and would start on `cpu`. A work item is queued where it still runs.
    ///
    /// # Safety
    ///
    /// Nobody starts it meanwhile.
    #[inline]
    pub(super) unsafe fn can_start_on(&self, cpu: Cpu) -> bool {
        // SAFETY: The work item is initialised.
        let has_returned = || unsafe { bindings::work_busy(self.work.get()) } == 0;
        self.state.load(Acquire) == VACANT && (self.ended_on.get() == Some(cpu) || has_returned())
    }

    /// Whether it is queued or running, which includes a worker that is blocked.
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        !matches!(self.state.load(Relaxed), IDLE | VACANT)
    }

    /// Runs the future that `make` returns: `first` on one CPU, and `later` on another. `None` stands
    /// for the CPU of the caller, and later for that of the waker.
    ///
    /// # Safety
    ///
    /// `this` is new or was seen to be vacant, and nobody else starts it.
    #[inline]
    pub(super) unsafe fn start(
        this: &Arc<Self>,
        queue: &Queue,
        first: Option<Cpu>,
        later: Option<Cpu>,
        make: impl FnOnce() -> F,
    ) -> Result {
        queue.add_user()?;
        this.queue.set(queue);
        this.cpu.set(later);
        // SAFETY: Nobody else touches the future of a vacant task.
        unsafe { this.future.get().cast::<F>().write(make()) };
        let own_reference = Arc::into_raw(this.clone());
        this.state.store(SCHEDULED, Release);
        // SAFETY: It was just made `SCHEDULED`.
        unsafe { Self::enqueue(own_reference, first) };
        Ok(())
    }

    /// # Safety
    ///
    /// The caller made the task `SCHEDULED`, and has not queued it since.
    #[inline]
    unsafe fn enqueue(task: *const Self, cpu: Option<Cpu>) {
        let cpu = cpu.map_or(bindings::ANY_CPU, |cpu| cpu.number() as c_int);
        // SAFETY: The task cannot finish before it is queued, so it and its queue are alive. The CPU
        // has been online, which is all that the workqueue needs.
        unsafe {
            let queue = (*(*task).queue.get()).raw.as_ptr();
            bindings::queue_work_on(cpu, queue, (*task).work.get());
        }
    }

    /// # Safety
    ///
    /// `work` was queued by [`Self::enqueue`].
    unsafe extern "C" fn work(work: *mut bindings::work_struct) {
        // SAFETY: `work` is the field of a `SCHEDULED` task.
        let pointer: *const Self = unsafe { work.byte_sub(offset_of!(Self, work)).cast() };
        // SAFETY: The task owns a reference until this function gives it up. Even once the task is
        // `IDLE` it cannot finish elsewhere, since it stays on its workqueue until it is vacant,
        // and a workqueue never runs an item twice at once.
        let task = unsafe { &*pointer };
        task.state.xchg(RUNNING, Full);
        // SAFETY: The waker borrows the task's own reference and is never dropped.
        let waker = ManuallyDrop::new(unsafe { Waker::new(pointer.cast(), &Self::WAKER) });
        let future = task.future.get().cast::<F>();
        // SAFETY: This thread made the task `RUNNING`, and the future never moves.
        let pinned = unsafe { Pin::new_unchecked(&mut *future) };
        if pinned.poll(&mut Context::from_waker(&waker)).is_pending() {
            if task.state.cmpxchg(RUNNING, IDLE, Full).is_err() {
                task.state.xchg(SCHEDULED, Full);
                // SAFETY: It was just made `SCHEDULED`.
                unsafe { Self::enqueue(pointer, task.cpu.get()) };
            }
            return;
        }
        let queue = task.queue.get();
        // SAFETY: The future is initialised, and this is its last use.
        unsafe { future.drop_in_place() };
        task.ended_on.set(Some(Cpu::current()));
        task.state.store(VACANT, Release);
        // SAFETY: The task gives up its own reference. `queue` outlives its work items, and the
        // caller is one.
        unsafe {
            drop(Arc::from_raw(pointer));
            (*queue).remove_user();
        }
    }

    /// # Safety
    ///
    /// `pointer` stands for a reference to a `Task<F>`.
    unsafe fn clone_waker(pointer: *const ()) -> RawWaker {
        // SAFETY: By the caller's guarantee; the reference is only borrowed.
        let task = ManuallyDrop::new(unsafe { Arc::from_raw(pointer.cast::<Self>()) });
        RawWaker::new(Arc::into_raw(Arc::clone(&task)).cast(), &Self::WAKER)
    }

    /// # Safety
    ///
    /// `pointer` stands for a reference to a `Task<F>`.
    unsafe fn wake_by_ref(pointer: *const ()) {
        let task = pointer.cast::<Self>();
        // SAFETY: By the caller's guarantee.
        let state = unsafe { &(*task).state };
        let mut seen = IDLE;
        loop {
            // An exchange that changes nothing still orders the waker's writes before the poll.
            let next = match seen {
                IDLE => SCHEDULED,
                RUNNING => WOKEN_WHILE_RUNNING,
                other => other,
            };
            match state.cmpxchg(seen, next, Full) {
                // SAFETY: It was just made `SCHEDULED`, and `cpu` does not change until it is vacant.
                Ok(IDLE) => return unsafe { Self::enqueue(task, (*task).cpu.get()) },
                Ok(_) => return,
                Err(current) => seen = current,
            }
        }
    }

    /// # Safety
    ///
    /// `pointer` stands for a reference to a `Task<F>`, which the caller gives up.
    unsafe fn wake(pointer: *const ()) {
        // SAFETY: By the caller's guarantee.
        unsafe {
            Self::wake_by_ref(pointer);
            Self::drop_waker(pointer);
        }
    }

    /// # Safety
    ///
    /// `pointer` stands for a reference to a `Task<F>`, which the caller gives up.
    unsafe fn drop_waker(pointer: *const ()) {
        // SAFETY: By the caller's guarantee.
        drop(unsafe { Arc::from_raw(pointer.cast::<Self>()) });
    }
}
