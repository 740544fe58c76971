// SPDX-License-Identifier: GPL-2.0

//! Starting many short tasks of one type, without an allocation for each.

use super::{runnable::Task, Spawner};
use crate::system::Cpu;
use core::future::Future;
use kernel::{prelude::*, sync::Arc};

/// Beyond so many at once, a task is freed when it ends.
const MAX_KEPT: usize = 16;

/// The tasks that one owner has started lately. Each new one takes the memory of one that has ended.
pub struct Series<F> {
    tasks: KVec<Arc<Task<F>>>,
    /// The index and the CPU of the latest that was started in order.
    latest: Option<(usize, Cpu)>,
}

/// Room for the next task of a [`Series`].
///
/// # Invariants
///
/// The task at `index` is vacant.
pub struct Vacancy<'a, F> {
    series: &'a mut Series<F>,
    index: usize,
}

impl<F> Default for Series<F> {
    fn default() -> Self {
        Self {
            tasks: KVec::new(),
            latest: None,
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> Series<F> {
    /// Finds or allocates room for one more.
    #[inline]
    pub fn vacancy(&mut self) -> Result<Vacancy<'_, F>> {
        let vacant = self.tasks.iter().position(|task| task.is_vacant());
        Ok(Vacancy {
            index: vacant.map_or_else(|| self.add(), Ok)?,
            series: self,
        })
    }

    #[cold]
    fn add(&mut self) -> Result<usize> {
        let task = Task::vacant()?;
        if self.tasks.len() < MAX_KEPT {
            self.tasks.push(task, GFP_KERNEL)?;
            return Ok(self.tasks.len() - 1);
        }
        // A task that is forgotten goes on, and frees itself.
        let index = usize::from(matches!(self.latest, Some((0, _))));
        self.tasks[index] = task;
        Ok(index)
    }
}

impl<F: Future<Output = ()> + Send + 'static> Vacancy<'_, F> {
    /// Runs the future that `make` returns, always on `cpu` if the executor binds tasks to CPUs.
    ///
    /// Without a `cpu`, the task starts in order: on such an executor, it does so once the one before
    /// has ended or has begun to wait. Afterwards it runs where it is woken.
    #[inline]
    pub fn spawn(self, spawner: &Spawner, cpu: Option<Cpu>, make: impl FnOnce() -> F) -> Result {
        let Series { tasks, latest } = self.series;
        let first = cpu.unwrap_or_else(|| {
            let before = latest.filter(|&(index, _)| tasks[index].is_active());
            latest
                .insert((self.index, before.map_or_else(Cpu::current, |(_, cpu)| cpu)))
                .1
        });
        // SAFETY: The task is vacant, and only its series starts it.
        unsafe { Task::start(&tasks[self.index], &spawner.0, Some(first), cpu, make) }
    }
}
