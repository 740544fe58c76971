// SPDX-License-Identifier: GPL-2.0

//! Notifiers that only record that something has changed.

use super::bindings;
use crate::{module::ModuleUse, net::Namespace, task::WaitQueue};
use core::future::Future;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc,
    },
    types::Opaque,
};

/// A signal to one task that something has changed. Changes merge until the task has seen them.
#[pin_data]
pub struct Changes {
    pending: Atomic<u32>,
    #[pin]
    waiters: WaitQueue,
}

impl Changes {
    /// With no change pending.
    pub fn new() -> Result<Arc<Self>> {
        let changes = pin_init!(Self {
            pending: Atomic::new(0),
            waiters <- WaitQueue::new(),
        });
        Arc::pin_init(changes, GFP_KERNEL)
    }

    /// Callable in any context.
    pub fn notify(&self) {
        self.pending.xchg(1, Full);
        self.waiters.wake_all();
    }

    /// Resolves once there was a change since it last did.
    pub fn wait(&self) -> impl Future<Output = ()> + Send + '_ {
        let changed = || (self.pending.xchg(0, Full) != 0).then_some(());
        self.waiters.until(changed)
    }
}

/// One of the kernel's notifier chains.
enum Chain {
    Devices(Namespace),
    Inet,
    Inet6,
}

/// A notifier block that signals [`Changes`].
///
/// # Invariants
///
/// `block` is on `chain` exactly when `registered`; the notifier is then pinned.
#[repr(C)]
struct Notifier {
    block: Opaque<bindings::notifier_block>,
    changes: Arc<Changes>,
    chain: Chain,
    registered: bool,
    _module: ModuleUse,
}

impl Notifier {
    fn register(chain: Chain, changes: &Arc<Changes>) -> Result<KBox<Self>> {
        let notifier = Self {
            block: Opaque::new(bindings::notifier_block {
                notifier_call: Some(Self::call),
                ..Default::default()
            }),
            changes: changes.clone(),
            chain,
            registered: false,
            _module: ModuleUse::new(),
        };
        let mut notifier = KBox::new(notifier, GFP_KERNEL)?;
        let block = notifier.block.get();
        // SAFETY: Nothing moves the notifier out of its box, and `drop` unregisters it.
        to_result(unsafe {
            match &notifier.chain {
                Chain::Devices(net) => {
                    bindings::register_netdevice_notifier_net(net.as_ptr(), block)
                }
                Chain::Inet => bindings::register_inetaddr_notifier(block),
                Chain::Inet6 => bindings::register_inet6addr_notifier(block),
            }
        })?;
        notifier.registered = true;
        Ok(notifier)
    }

    /// # Safety
    ///
    /// `block` belongs to a `Notifier`.
    unsafe extern "C" fn call(
        block: *mut bindings::notifier_block,
        _event: c_ulong,
        _data: *mut c_void,
    ) -> c_int {
        // SAFETY: The block is the first field, and `changes` never changes.
        unsafe { (*block.cast::<Self>()).changes.notify() };
        bindings::NOTIFY_DONE as c_int
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        let block = self.block.get();
        // SAFETY: The block is on that chain. Each of these waits for running calls.
        unsafe {
            match &self.chain {
                _ if !self.registered => 0,
                Chain::Devices(net) => {
                    bindings::unregister_netdevice_notifier_net(net.as_ptr(), block)
                }
                Chain::Inet => bindings::unregister_inetaddr_notifier(block),
                Chain::Inet6 => bindings::unregister_inet6addr_notifier(block),
            }
        };
    }
}

/// The notifiers that report each change of a namespace's interfaces, and of addresses in any
/// namespace.
pub struct Watcher {
    _notifiers: [KBox<Notifier>; 3],
}

// SAFETY: Notifiers may be unregistered from any thread.
unsafe impl Send for Watcher {}
// SAFETY: `&Watcher` gives access to nothing.
unsafe impl Sync for Watcher {}

impl Watcher {
    /// Takes the RTNL lock, as dropping it does.
    pub fn new(namespace: &Namespace, changes: &Arc<Changes>) -> Result<Self> {
        Ok(Self {
            _notifiers: [
                Notifier::register(Chain::Devices(namespace.clone()), changes)?,
                Notifier::register(Chain::Inet, changes)?,
                Notifier::register(Chain::Inet6, changes)?,
            ],
        })
    }
}
