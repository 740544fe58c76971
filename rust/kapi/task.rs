// SPDX-License-Identifier: GPL-2.0

//! Futures on workqueues, and things for them to wait on.
//!
//! A task may block its worker, as any work item may. It awaits what can take unbounded time.

bindings!("task");

mod combine;
mod executor;
mod runnable;
mod semaphore;
mod series;
mod timer;
mod wait;

pub use combine::{boxed, boxed_dyn, race, yield_now, BoxedFuture, Either};
pub use executor::{Affinity, Executor, Spawner, TaskMemory};
pub use semaphore::{Permit, Semaphore};
pub use series::{Placement, Series, Vacancy};
pub use timer::{sleep, timeout};
pub use wait::{Latch, WaitQueue};

pub(crate) use wait::Until;

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
pub(crate) mod tests;
