// SPDX-License-Identifier: GPL-2.0

//! Waiting for time to pass.

use super::{bindings, combine::race_and_map, Either};
use crate::module::ModuleUse;
use core::{
    future::Future,
    mem::offset_of,
    task::{Context, Poll, Waker},
};
use kernel::{
    prelude::*,
    time::{Delta, Instant, Monotonic},
    types::Opaque,
};

/// The future of [`sleep`]. Its first poll arms a high-resolution timer.
///
/// # Invariants
///
/// `timer` is initialised and may fire exactly when `armed` is `Some`; the future is then pinned,
/// and `armed` does not change.
struct Sleep {
    start: Instant<Monotonic>,
    duration: Delta,
    timer: Opaque<bindings::hrtimer>,
    armed: Option<(Waker, ModuleUse)>,
}

// SAFETY: A timer may be started and cancelled from any thread.
unsafe impl Send for Sleep {}

impl Sleep {
    fn disarm(&mut self) {
        if self.armed.is_some() {
            // SAFETY: The timer is initialised. This waits for a running callback.
            unsafe { bindings::hrtimer_cancel(self.timer.get()) };
            self.armed = None;
        }
    }

    /// # Safety
    ///
    /// `timer` belongs to an armed `Sleep`.
    unsafe extern "C" fn fire(timer: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: By the caller's guarantee, and `armed` does not change meanwhile.
        let armed = unsafe { &(*timer.byte_sub(offset_of!(Self, timer)).cast::<Self>()).armed };
        if let Some((waker, _)) = armed {
            waker.wake_by_ref();
        }
        // SAFETY: It returns a constant, whose Rust name differs between releases.
        unsafe { bindings::hrtimer_norestart() }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // SAFETY: Nothing is moved out of it.
        let this = unsafe { self.get_unchecked_mut() };
        let elapsed = this.start.elapsed();
        if elapsed >= this.duration {
            return Poll::Ready(());
        }
        if !matches!(&this.armed, Some((known, _)) if known.will_wake(context.waker())) {
            this.disarm();
            this.armed = Some((context.waker().clone(), ModuleUse::new()));
            let left = (this.duration - elapsed).as_nanos();
            // SAFETY: The timer is not armed, and pinned until `drop` cancels it.
            unsafe {
                bindings::hrtimer_setup(
                    this.timer.get(),
                    Some(Self::fire),
                    bindings::CLOCK_MONOTONIC as bindings::clockid_t,
                    bindings::hrtimer_mode_HRTIMER_MODE_REL_SOFT,
                );
                bindings::hrtimer_start_after(this.timer.get(), left, left.unsigned_abs() / 128);
            }
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.disarm();
    }
}

/// Resolves once `duration` has passed since this call.
pub fn sleep(duration: Delta) -> impl Future<Output = ()> + Send {
    Sleep {
        start: Instant::now(),
        duration,
        timer: Opaque::uninit(),
        armed: None,
    }
}

/// The output of `future`, or `None` if `duration` passes first.
pub fn timeout<F: Future>(duration: Delta, future: F) -> impl Future<Output = Option<F::Output>> {
    race_and_map(future, sleep(duration), |winner| match winner {
        Either::First(output) => Some(output),
        Either::Second(()) => None,
    })
}
