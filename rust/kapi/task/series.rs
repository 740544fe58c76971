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

/// Where a task of a [`Series`] runs, on an executor that binds its tasks to CPUs.
#[derive(Clone, Copy)]
pub enum Placement {
    /// It starts behind the last one that was placed so, once that has ended or has begun to wait.
    /// When it is woken, it runs on the CPU `later`, or else on the waker's.
    InOrder {
        /// The CPU for all but its first turn.
        later: Option<Cpu>,
    },
    /// It runs on this CPU, as long as that is online.
    On(Cpu),
}

/// Room for the next task of a [`Series`].
///
/// # Invariants
///
/// The task at `index` is vacant.
pub struct Vacancy<'a, F> {
    series: &'a mut Series<F>,
    index: usize,
    placement: Placement,
    first_cpu: Cpu,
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
    pub fn vacancy(&mut self, placement: Placement) -> Result<Vacancy<'_, F>> {
        let first_cpu = match (placement, self.latest) {
            (Placement::On(cpu), _) => cpu,
            (_, Some((index, cpu))) if self.tasks[index].is_active() => cpu,
            _ => Cpu::current(),
        };
        // SAFETY: Only this series starts its tasks.
        let can_start = |task: &Arc<Task<F>>| unsafe { task.can_start_on(first_cpu) };
        let vacant = self.tasks.iter().position(can_start);
        Ok(Vacancy {
            index: vacant.map_or_else(|| self.add(), Ok)?,
            series: self,
            placement,
            first_cpu,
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
    /// Runs the future that `make` returns.
    #[inline]
    pub fn spawn(self, spawner: &Spawner, make: impl FnOnce() -> F) -> Result {
        let later = match self.placement {
            Placement::On(cpu) => Some(cpu),
            Placement::InOrder { later } => {
                self.series.latest = Some((self.index, self.first_cpu));
                later
            }
        };
        let task = &self.series.tasks[self.index];
        // SAFETY: The task is vacant, and only its series starts it.
        unsafe { Task::start(task, &spawner.0, Some(self.first_cpu), later, make) }
    }
}
