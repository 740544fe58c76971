// SPDX-License-Identifier: GPL-2.0

//! What the module's exit waits for. The counts are exact only while the server is stopped.

use super::*;
use crate::{
    filelock::{Lease, Recalls},
    fsnotify::OpenHook,
    task::{sleep, tests::Poller, Affinity, Executor},
    vfs::tests::Tmpfs,
};
use kernel::sync::Arc;

/// How many uses of the module the result of `make` holds, and how many are left after its drop.
fn uses_of<T>(make: impl FnOnce() -> Result<T>) -> Result<(usize, usize)> {
    let before = uses().load(Relaxed);
    let added = || uses().load(Relaxed).wrapping_sub(before);
    let held = make().map(|_value| added())?;
    Ok((held, added()))
}

#[kunit_tests(rsmbd_module)]
mod cases {
    use super::*;

    #[test]
    fn what_the_kernel_can_call_is_a_use() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let recalls = Arc::pin_init(Recalls::new(), GFP_KERNEL)?;
        assert_eq!(
            uses_of(|| Executor::new(c"rsmbd-test", Affinity::Any, 1))?,
            (1, 0)
        );
        assert_eq!(
            uses_of(|| KBox::pin_init(OpenHook::new(), GFP_KERNEL))?,
            (1, 0)
        );
        assert_eq!(uses_of(|| Lease::new(root, &recalls))?, (1, 0));
        Ok(())
    }

    #[test]
    fn a_timer_is_a_use_once_it_is_armed() -> Result {
        let timer = || KBox::pin(sleep(Delta::from_secs(3600)), GFP_KERNEL);
        assert_eq!(uses_of(|| Ok(timer()?))?, (0, 0));
        let armed = || {
            let mut timer = timer()?;
            let _ = Poller::new()?.poll(timer.as_mut());
            Ok(timer)
        };
        assert_eq!(uses_of(armed)?, (1, 0));
        Ok(())
    }

    #[test]
    fn a_thread_that_ran_a_callback_is_awaited_until_it_sleeps() -> Result {
        // SAFETY: The function has no requirements.
        let is_busy = || unsafe { bindings::module_is_busy() };
        let (callback, state) = (
            CallbackUse::new()?,
            Arc::new(Atomic::new(0u32), GFP_KERNEL)?,
        );
        let (executor, shared) = (
            Executor::new(c"rsmbd-test", Affinity::Any, 1)?,
            state.clone(),
        );
        executor.spawner().spawn(async move {
            drop(callback);
            shared.store(1, Release);
            while shared.load(Acquire) == 1 {
                kernel::task::might_sleep();
            }
        })?;
        while state.load(Acquire) == 0 {
            fsleep(POLL_TIME);
        }
        fsleep(POLL_TIME);
        let was_awaited = is_busy();
        state.store(2, Release);
        drop(executor);
        assert_eq!(was_awaited, cfg!(CONFIG_PREEMPT_COUNT));
        let start = Instant::<Monotonic>::now();
        while is_busy() {
            assert!(start.elapsed() < Delta::from_secs(20));
            fsleep(POLL_TIME);
        }
        Ok(())
    }
}
