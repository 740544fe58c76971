// SPDX-License-Identifier: GPL-2.0

//! The executor, and what tasks wait on.

use super::*;
use crate::errno::ESHUTDOWN;
use core::{
    future::{pending, ready, Future},
    pin::pin,
    task::{Context, Poll, RawWaker, RawWakerVTable, Waker},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

const MOMENT: Delta = Delta::from_millis(20);

/// Polls futures by hand, and records whether they wake it.
pub(crate) struct Poller(Arc<Atomic<bool>>);

impl Poller {
    const WAKER: &'static RawWakerVTable = &RawWakerVTable::new(
        Self::clone_waker,
        Self::wake,
        Self::wake_by_ref,
        Self::drop_waker,
    );

    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(false), GFP_KERNEL)?))
    }

    pub(crate) fn poll<F: Future>(&self, future: Pin<&mut F>) -> Poll<F::Output> {
        // SAFETY: The waker owns the reference, as its operations expect.
        let waker = unsafe { Waker::new(Arc::into_raw(self.0.clone()).cast(), Self::WAKER) };
        future.poll(&mut Context::from_waker(&waker))
    }

    /// Whether it was woken since the last call.
    pub(crate) fn was_woken(&self) -> bool {
        self.0.xchg(false, Full)
    }

    /// # Safety
    ///
    /// `flag` stands for a reference to the flag of a `Poller`.
    unsafe fn clone_waker(flag: *const ()) -> RawWaker {
        // SAFETY: By the caller's guarantee.
        let flag = unsafe { kernel::sync::ArcBorrow::<Atomic<bool>>::from_raw(flag.cast()) };
        RawWaker::new(Arc::into_raw(flag.into()).cast(), Self::WAKER)
    }

    /// # Safety
    ///
    /// As for [`Self::clone_waker`].
    unsafe fn wake_by_ref(flag: *const ()) {
        // SAFETY: By the caller's guarantee.
        unsafe { &*flag.cast::<Atomic<bool>>() }.xchg(true, Full);
    }

    /// # Safety
    ///
    /// As for [`Self::drop_waker`].
    unsafe fn wake(flag: *const ()) {
        // SAFETY: By the caller's guarantee.
        unsafe {
            Self::wake_by_ref(flag);
            Self::drop_waker(flag);
        }
    }

    /// # Safety
    ///
    /// As for [`Self::clone_waker`], and the caller gives up the reference.
    unsafe fn drop_waker(flag: *const ()) {
        // SAFETY: By the caller's guarantee.
        drop(unsafe { Arc::<Atomic<bool>>::from_raw(flag.cast()) });
    }
}

/// The output of `future`. It is polled again only after a wake-up, so a lost one is `ETIMEDOUT`.
pub(crate) fn block_on<F: Future>(future: F) -> Result<F::Output> {
    let (poller, mut future, start) = (Poller::new()?, pin!(future), Instant::<Monotonic>::now());
    loop {
        if let Poll::Ready(output) = poller.poll(future.as_mut()) {
            return Ok(output);
        }
        while !poller.was_woken() {
            if start.elapsed() > Delta::from_secs(20) {
                return Err(ETIMEDOUT);
            }
            fsleep(Delta::from_millis(1));
        }
    }
}

#[kunit_tests(rsmbd_task)]
mod cases {
    use super::*;

    #[test]
    fn a_series_starts_its_tasks_in_order_whatever_memory_they_reuse() -> Result {
        let executor = Executor::new(c"rsmbd-test", Affinity::Waker, 256)?;
        let (spawner, mut series) = (executor.spawner(), Series::default());
        let counts = Arc::new([const { Atomic::new(0u32) }; 3], GFP_KERNEL)?;
        for number in 0..200 {
            let counts = counts.clone();
            series
                .vacancy(Placement::InOrder { later: None })?
                .spawn(&spawner, || async move {
                    let [started, in_order, ended] = &*counts;
                    in_order.add((started.fetch_add(1, Relaxed) == number).into(), Relaxed);
                    if number % 3 == 0 {
                        sleep(MOMENT).await;
                    }
                    ended.add(1, Relaxed);
                })?;
            if number % 70 == 0 {
                fsleep(MOMENT);
            }
        }
        drop(series);
        drop(executor);
        assert!(counts.iter().all(|count| count.load(Relaxed) == 200));
        Ok(())
    }

    #[test]
    fn dropping_an_executor_waits_for_its_tasks() -> Result {
        for affinity in [Affinity::Waker, Affinity::Any] {
            let executor = Executor::new(c"rsmbd-test", affinity, 4)?;
            let (spawner, done) = (executor.spawner(), Arc::new(Atomic::new(0u32), GFP_KERNEL)?);
            for _ in 0..50 {
                let done = done.clone();
                spawner.spawn(async move {
                    yield_now().await;
                    sleep(MOMENT).await;
                    done.fetch_add(1, Relaxed);
                })?;
            }
            drop(executor);
            assert_eq!(done.load(Relaxed), 50);
            assert_eq!(spawner.spawn(ready(())), Err(ESHUTDOWN));
        }
        Ok(())
    }

    #[test]
    fn a_semaphore_of_one_unit_excludes_other_tasks() -> Result {
        let lock = Arc::pin_init(Semaphore::new(1), GFP_KERNEL)?;
        let count = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        let executor = Executor::new(c"rsmbd-test", Affinity::Any, 8)?;
        for _ in 0..8 {
            let (lock, count) = (lock.clone(), count.clone());
            executor.spawner().spawn(async move {
                for _ in 0..100 {
                    let _permit = lock.acquire(1).await;
                    let seen = count.load(Relaxed);
                    yield_now().await;
                    count.store(seen + 1, Relaxed);
                }
            })?;
        }
        drop(executor);
        assert_eq!(count.load(Relaxed), 800);
        Ok(())
    }

    #[test]
    fn a_semaphore_counts_units_up_to_its_capacity() -> Result {
        let semaphore = KBox::pin_init(Semaphore::new(3), GFP_KERNEL)?;
        let two = semaphore.try_acquire(2).ok_or(EAGAIN)?.detach();
        assert!(semaphore.try_acquire(2).is_none());
        assert!(semaphore.try_acquire(1).is_some());
        semaphore.release(two);
        assert_eq!(semaphore.try_acquire(100).map(Permit::detach), Some(3));
        Ok(())
    }

    #[test]
    fn a_waiter_that_leaves_hands_its_turn_on() -> Result {
        let semaphore = KBox::pin_init(Semaphore::new(1), GFP_KERNEL)?;
        let permit = semaphore.try_acquire(1);
        let (first, second) = (Poller::new()?, Poller::new()?);
        let mut leaves = boxed(|| semaphore.acquire(1))?;
        let mut stays = boxed(|| semaphore.acquire(1))?;
        assert!(first.poll(leaves.as_mut()).is_pending());
        assert!(second.poll(stays.as_mut()).is_pending());
        drop(permit);
        assert!(first.was_woken() && !second.was_woken());
        drop(leaves);
        assert!(second.was_woken());
        assert!(second.poll(stays.as_mut()).is_ready());
        Ok(())
    }

    #[test]
    fn a_latch_wakes_the_last_waker_of_each_waiter() -> Result {
        let latch = Arc::pin_init(Latch::new(), GFP_KERNEL)?;
        let (replaced, last, gone) = (Poller::new()?, Poller::new()?, Poller::new()?);
        let mut wait = pin!(latch.wait());
        assert!(replaced.poll(wait.as_mut()).is_pending());
        assert!(last.poll(wait.as_mut()).is_pending());
        assert!(gone.poll(pin!(latch.wait())).is_pending());
        assert!(latch.set());
        assert!(last.was_woken() && !replaced.was_woken() && !gone.was_woken());
        assert!(last.poll(wait).is_ready());
        assert!(!latch.set());
        Ok(())
    }

    #[test]
    fn a_sleep_does_not_end_early() -> Result {
        let start = Instant::<Monotonic>::now();
        block_on(sleep(MOMENT))?;
        assert!(start.elapsed() >= MOMENT);
        Ok(())
    }

    #[test]
    fn a_dropped_sleep_wakes_nobody() -> Result {
        let poller = Poller::new()?;
        let _ = poller.poll(pin!(sleep(MOMENT)));
        poller.was_woken();
        fsleep(MOMENT + MOMENT);
        assert!(!poller.was_woken());
        Ok(())
    }

    #[test]
    fn a_timeout_gives_way_to_a_ready_future() -> Result {
        assert_eq!(block_on(timeout(Delta::ZERO, ready(7)))?, Some(7));
        assert_eq!(block_on(timeout(MOMENT, pending::<()>()))?, None);
        Ok(())
    }
}
