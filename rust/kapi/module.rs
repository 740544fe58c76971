// SPDX-License-Identifier: GPL-2.0

//! The module's entry and exit, which keep its code in memory while the kernel can call it.
//!
//! Whatever gives the kernel a pointer to a function or a static of the module holds a
//! `ModuleUse`. The exit drops the module's state, and then waits without a time limit until no use
//! is left. So a leak, as with `mem::forget`, makes `rmmod` hang and corrupts nothing.
//!
//! A use is no reference of the kernel's on the module, since `rmmod` is to stop a running server.

bindings!("module");

use core::ptr::NonNull;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

const POLL_TIME: Delta = Delta::from_millis(10);
const WARNING_TIME: Delta = Delta::from_secs(30);

extern "Rust" {
    /// The number of [`ModuleUse`]s. Only [`crate::module!`] defines it, so a module that would not
    /// wait for them does not link.
    static RSMBD_MODULE_USES: Atomic<usize>;
}

fn uses() -> &'static Atomic<usize> {
    // SAFETY: Safe code can define the symbol only through `module!`, which gives it this type.
    unsafe { &RSMBD_MODULE_USES }
}

/// Declares the module as the `kernel` crate's `module!` does, with an exit that waits for all
/// callbacks of this crate. `type` comes first.
#[macro_export]
macro_rules! module {
    (type: $state:ty, $($metadata:tt)*) => {
        #[no_mangle]
        static RSMBD_MODULE_USES: ::kernel::sync::atomic::Atomic<usize> =
            ::kernel::sync::atomic::Atomic::new(0);

        struct GuardedModule {
            _state: $state,
            _barrier: $crate::module::ExitBarrier,
        }

        impl ::kernel::Module for GuardedModule {
            fn init(module: &'static ::kernel::ThisModule) -> ::kernel::error::Result<Self> {
                // It comes first, since a failure unloads the module too.
                let _barrier = $crate::module::ExitBarrier;
                let _state = <$state as ::kernel::Module>::init(module)?;
                Ok(Self { _state, _barrier })
            }
        }

        ::kernel::macros::module! { type: GuardedModule, $($metadata)* }
    };
}

/// The last thing that [`crate::module!`] drops. It waits until nothing can run the module's code.
#[doc(hidden)]
pub struct ExitBarrier;

impl Drop for ExitBarrier {
    fn drop(&mut self) {
        let (start, mut has_warned) = (Instant::<Monotonic>::now(), false);
        // SAFETY: The function has no requirements.
        let is_used = || uses().load(Acquire) != 0 || unsafe { bindings::module_is_busy() };
        // After a failed init, a netlink dump can make a use and end between the two tests.
        while is_used() || is_used() {
            if !has_warned && start.elapsed() > WARNING_TIME {
                has_warned = true;
                pr_warn!("unloading waits for objects that the kernel can still call\n");
            }
            fsleep(POLL_TIME);
        }
        crate::cred::destroy_registry();
    }
}

/// A claim on the module's code, for which its exit waits. Any context may make and drop it.
///
/// Its owner drops it only once the kernel has returned from the last callback.
pub(crate) struct ModuleUse(());

impl ModuleUse {
    pub(crate) fn new() -> Self {
        uses().fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for ModuleUse {
    fn drop(&mut self) {
        uses().fetch_sub(1, Release);
    }
}

/// A [`ModuleUse`] for a callback whose return nobody can wait for, and which so drops it itself.
///
/// The callback still has instructions to run after that, and may be preempted among them. So the
/// exit also waits until its thread has slept or run in userspace. The callback must therefore not
/// sleep after the drop. One that cannot be preempted is over after the grace period of RCU that
/// `free_module` waits for.
///
/// # Invariants
///
/// It owns `caller`, which is on no list.
pub(crate) struct CallbackUse {
    caller: NonNull<bindings::rsmbd_caller>,
    _module: ModuleUse,
}

// SAFETY: `caller` is plain memory until it is dropped.
unsafe impl Send for CallbackUse {}

impl CallbackUse {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            // SAFETY: This context may sleep.
            caller: NonNull::new(unsafe { bindings::alloc_caller() }).ok_or(ENOMEM)?,
            _module: ModuleUse::new(),
        })
    }
}

impl Drop for CallbackUse {
    fn drop(&mut self) {
        // SAFETY: It gives up `caller`, which is on no list. The call is valid in any context.
        unsafe { bindings::record_caller(self.caller.as_ptr()) };
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
mod tests;
