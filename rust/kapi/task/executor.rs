// SPDX-License-Identifier: GPL-2.0

//! Workqueues that run futures.

use super::{
    bindings,
    runnable::{Queue, Task},
};
use crate::module::ModuleUse;
use core::{future::Future, ptr::NonNull};
use kernel::{prelude::*, sync::Arc};

/// Where an executor's tasks run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Affinity {
    /// On the CPU that woke them, one after another until one blocks.
    Waker,
    /// Wherever the scheduler finds room.
    Any,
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
        // SAFETY: The queue stays until `drop` has waited for its users.
        let shared = Arc::pin_init(unsafe { Queue::new(queue) }, GFP_KERNEL).inspect_err(|_| {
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
        // SAFETY: The executor is the queue's first user, and ends that only here.
        let queue = unsafe { self.spawner.0.close() };
        // SAFETY: Nothing is queued from now on. This waits for the work items to return.
        unsafe { bindings::destroy_workqueue(queue.as_ptr()) };
    }
}

/// A handle that starts tasks on an [`Executor`]. It fails with `ESHUTDOWN` once that is gone.
#[derive(Clone)]
pub struct Spawner(pub(super) Arc<Queue>);

impl Spawner {
    /// Runs `future` to its end on the executor.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, future: F) -> Result {
        self.spawn_in(Self::allocate()?, future)
    }

    /// Memory for a task, for a caller who must not lose the future if there is none.
    pub fn allocate<F: Future<Output = ()> + Send + 'static>() -> Result<TaskMemory<F>> {
        Task::vacant().map(TaskMemory)
    }

    /// Like [`Self::spawn`], in memory from [`Self::allocate`].
    pub fn spawn_in<F: Future<Output = ()> + Send + 'static>(
        &self,
        memory: TaskMemory<F>,
        future: F,
    ) -> Result {
        // SAFETY: The task is vacant, and nothing else has seen it.
        unsafe { Task::start(&memory.0, &self.0, None, None, || future) }
    }
}

/// Room for the task of a future `F`.
pub struct TaskMemory<F>(Arc<Task<F>>);
