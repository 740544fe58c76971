// SPDX-License-Identifier: GPL-2.0

//! Runs each future as one work item, which is queued whenever the future is woken.

use super::bindings;
use crate::{errno::ESHUTDOWN, module::ModuleUse};
use core::{
    cell::UnsafeCell,
    future::Future,
    mem::{offset_of, ManuallyDrop, MaybeUninit},
    ptr::NonNull,
    task::{Context, RawWaker, RawWakerVTable, Waker},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Completion, UniqueArc,
    },
    types::Opaque,
};

/// A future is built on the 16 KiB stack before it moves to the heap.
pub(super) const MAX_FUTURE_SIZE: usize = 3072;

/// Where an executor's tasks run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Affinity {
    /// On the CPU that woke them, one after another until one blocks.
    Waker,
    /// Wherever the scheduler finds room.
    Any,
}

/// The workqueue of an [`Executor`], which its spawners and tasks share.
///
/// # Invariants
///
/// `users` counts the unfinished tasks and the [`Executor`], and never rises from zero. `queue` is
/// valid while it is not zero, and until all of its work items have returned.
#[pin_data]
struct Shared {
    queue: NonNull<bindings::workqueue_struct>,
    users: Atomic<usize>,
    #[pin]
    unused: Completion,
}

// SAFETY: A workqueue may be used and destroyed from any thread.
unsafe impl Send for Shared {}
// SAFETY: Queueing work is thread-safe, and so are the other fields.
unsafe impl Sync for Shared {}

impl Shared {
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

    fn remove_user(&self) {
        if self.users.fetch_sub(1, Full) == 1 {
            self.unused.complete_all();
        }
    }
}

/// A workqueue that runs futures. Dropping it waits for all of its tasks, so resolve their waits
/// first.
pub struct Executor {
    spawner: Spawner,
    _module: ModuleUse,
}

impl Executor {
    /// At most `max_active` tasks per CPU run or block at once.
    pub fn new(name: &CStr, affinity: Affinity, max_active: u16) -> Result<Self> {
        let per_cpu = affinity == Affinity::Waker;
        // SAFETY: `name` is a C string, which the queue copies.
        let queue =
            unsafe { bindings::alloc_workqueue(name.as_char_ptr(), per_cpu, max_active.into()) };
        let queue = NonNull::new(queue).ok_or(ENOMEM)?;
        // INVARIANT: The one user is this executor.
        let shared = pin_init!(Shared {
            queue,
            users: Atomic::new(1),
            unused <- Completion::new(),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL).inspect_err(|_| {
            // SAFETY: Nothing else has seen the queue.
            unsafe { bindings::destroy_workqueue(queue.as_ptr()) }
        })?;
        Ok(Self {
            spawner: Spawner(shared),
            _module: ModuleUse::new(),
        })
    }

    /// A handle for starting tasks, which may outlive the executor.
    pub fn spawner(&self) -> Spawner {
        self.spawner.clone()
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        let shared = &self.spawner.0;
        shared.remove_user();
        shared.unused.wait_for_completion();
        // SAFETY: `users` is zero for good, so nothing is queued from now on. This waits for the
        // work items to return.
        unsafe { bindings::destroy_workqueue(shared.queue.as_ptr()) };
    }
}

/// A handle that starts tasks on an [`Executor`]. It fails with `ESHUTDOWN` once that is gone.
#[derive(Clone)]
pub struct Spawner(Arc<Shared>);

impl Spawner {
    /// Runs `future` to its end on the executor.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, future: F) -> Result {
        self.spawn_in(Self::allocate()?, future)
    }

    /// Memory for a task, for a caller who must not lose the future if there is none.
    pub fn allocate<F>() -> Result<TaskMemory<F>> {
        Ok(TaskMemory(UniqueArc::new_uninit(GFP_KERNEL)?))
    }

    /// Like [`Self::spawn`], in memory from [`Self::allocate`].
    pub fn spawn_in<F: Future<Output = ()> + Send + 'static>(
        &self,
        memory: TaskMemory<F>,
        future: F,
    ) -> Result {
        let task = Task::new(&self.0, memory, future)?;
        // SAFETY: A new task is `SCHEDULED` and not queued.
        unsafe { Task::enqueue(task) };
        Ok(())
    }
}

/// Room for the task of a future `F`.
pub struct TaskMemory<F>(UniqueArc<MaybeUninit<Task<F>>>);

// SAFETY: It holds no value yet.
unsafe impl<F> Send for TaskMemory<F> {}

const IDLE: u32 = 0;
const SCHEDULED: u32 = 1;
const RUNNING: u32 = 2;
const WOKEN_WHILE_RUNNING: u32 = 3;
const DONE: u32 = 4;

/// A future with the work item that polls it.
///
/// # Invariants
///
/// - Until `state` is `DONE`, the task owns one reference to itself and is a user of `shared`.
/// - Whoever makes `state` `SCHEDULED` runs or queues the task, once.
/// - Only the thread that made `state` `RUNNING` touches `future`, which never moves. It is `None`
///   when `state` is `DONE`, so a waker's last reference frees only memory and may go in any
///   context.
struct Task<F> {
    work: Opaque<bindings::work_struct>,
    state: Atomic<u32>,
    shared: NonNull<Shared>,
    future: UnsafeCell<Option<F>>,
}

impl<F: Future<Output = ()> + Send + 'static> Task<F> {
    const WAKER: RawWakerVTable = RawWakerVTable::new(
        Self::clone_waker,
        Self::wake,
        Self::wake_by_ref,
        Self::drop_waker,
    );

    fn new(shared: &Shared, memory: TaskMemory<F>, future: F) -> Result<*const Self> {
        const { assert!(size_of::<F>() <= MAX_FUTURE_SIZE) };
        let task = Self {
            work: Opaque::uninit(),
            state: Atomic::new(SCHEDULED),
            shared: shared.into(),
            future: UnsafeCell::new(Some(future)),
        };
        let task: Arc<Self> = memory.0.write(task).into();
        shared.add_user()?;
        // SAFETY: The work item is at its final address, and nothing else has seen it.
        unsafe { bindings::init_work(task.work.get(), Some(Self::work)) };
        Ok(Arc::into_raw(task))
    }

    /// # Safety
    ///
    /// The caller made the task `SCHEDULED`, and has neither run nor queued it since.
    unsafe fn enqueue(task: *const Self) {
        // SAFETY: The task cannot finish before it is queued, so it and its queue are alive. The
        // executor keeps `shared` until it has destroyed the queue.
        unsafe {
            let queue = (*task).shared.as_ref().queue.as_ptr();
            bindings::queue_work(queue, (*task).work.get());
        }
    }

    /// # Safety
    ///
    /// `work` was queued by [`Self::enqueue`].
    unsafe extern "C" fn work(work: *mut bindings::work_struct) {
        // SAFETY: `work` is the field of a `SCHEDULED` task, which has just left the queue.
        unsafe { Self::run(work.byte_sub(offset_of!(Self, work)).cast()) };
    }

    /// # Safety
    ///
    /// As for [`Self::enqueue`]. The caller is a work item of the executor.
    unsafe fn run(pointer: *const Self) {
        // SAFETY: The task is not `DONE`, so it owns a reference. This one keeps it alive even if
        // it finishes elsewhere after it went `IDLE`.
        let task = Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(pointer) }));
        task.state.xchg(RUNNING, Full);
        // SAFETY: The waker borrows the reference above and is never dropped.
        let waker = ManuallyDrop::new(unsafe { Waker::new(pointer.cast(), &Self::WAKER) });
        // SAFETY: This thread made the task `RUNNING`, and the future never moves.
        let mut future = unsafe { Pin::new_unchecked(&mut *task.future.get()) };
        let mut context = Context::from_waker(&waker);
        let pending = future.as_mut().as_pin_mut();
        if pending.is_some_and(|future| future.poll(&mut context).is_pending()) {
            if task.state.cmpxchg(RUNNING, IDLE, Full).is_err() {
                task.state.xchg(SCHEDULED, Full);
                // SAFETY: It was just made `SCHEDULED`.
                unsafe { Self::enqueue(pointer) };
            }
            return;
        }
        future.set(None);
        task.state.xchg(DONE, Full);
        // SAFETY: The task gives up its own reference. `shared` outlives the executor's work
        // items, and the caller is one.
        unsafe {
            drop(Arc::from_raw(pointer));
            task.shared.as_ref().remove_user();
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
                // SAFETY: It was just made `SCHEDULED`.
                Ok(IDLE) => return unsafe { Self::enqueue(task) },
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
