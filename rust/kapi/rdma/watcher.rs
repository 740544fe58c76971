// SPDX-License-Identifier: GPL-2.0

//! The list of devices, kept by an `ib_client`.

use super::{bindings, Port, PortId};
use crate::{
    module::ModuleUse,
    net::{Namespace, RawAddress},
    netdev::{Changes, Name},
};
use core::{
    net::{IpAddr, SocketAddr},
    ptr,
};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Mutex,
    },
    types::Opaque,
};

/// `ib_client.add` gets no context. This is the registry of the one [`Watcher`], from before its
/// client is registered until after it is unregistered.
static REGISTRY: Atomic<*mut Registry> = Atomic::new(ptr::null_mut());

/// An RDMA device with our handler of its events.
///
/// # Invariants
///
/// `device` is valid, and `handler` is registered with it.
#[repr(C)]
struct Device {
    handler: Opaque<bindings::ib_event_handler>,
    device: *mut bindings::ib_device,
    /// Nonzero after a fatal event. Drivers recover by registering a new device.
    failed: Atomic<u32>,
}

// SAFETY: A device and its event handlers belong to no thread.
unsafe impl Send for Device {}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: The handler is registered. This waits for a running call of it.
        unsafe { bindings::ib_unregister_event_handler(self.handler.get()) };
    }
}

/// The `ib_client` and the devices that it was told of.
#[pin_data]
struct Registry {
    #[pin]
    client: Opaque<bindings::ib_client>,
    #[pin]
    devices: Mutex<KVec<Pin<KBox<Device>>>>,
    changes: Arc<Changes>,
    _module: ModuleUse,
}

impl Registry {
    /// # Safety
    ///
    /// The caller is a callback of the client, or of one of its event handlers.
    unsafe fn current<'a>() -> &'a Self {
        // SAFETY: Callbacks run only while the client is registered, so the pointer is set.
        unsafe { &*REGISTRY.load(Acquire) }
    }

    /// # Safety
    ///
    /// `device` is valid until [`Self::remove`] is called for it.
    unsafe fn insert(&self, device: *mut bindings::ib_device) -> Result {
        let mut devices = self.devices.lock();
        devices.reserve(1, GFP_KERNEL)?;
        let handler = Opaque::new(bindings::ib_event_handler {
            device,
            handler: Some(Self::event),
            ..Default::default()
        });
        let failed = Atomic::new(0);
        let entry = KBox::write(
            KBox::new_uninit(GFP_KERNEL)?,
            Device {
                handler,
                device,
                failed,
            },
        );
        // SAFETY: The handler is pinned from here on, and `Device` unregisters it on drop.
        unsafe { bindings::ib_register_event_handler(entry.handler.get()) };
        Ok(devices.push_within_capacity(entry.into())?)
    }

    /// # Safety
    ///
    /// Only for `ib_client.add`.
    unsafe extern "C" fn add(device: *mut bindings::ib_device) -> c_int {
        // SAFETY: This is the client's callback. If it succeeds, `remove` follows.
        let (registry, result) = unsafe { (Self::current(), Self::current().insert(device)) };
        registry.changes.notify();
        result.map_or_else(Error::to_errno, |()| 0)
    }

    /// # Safety
    ///
    /// Only for `ib_client.remove`.
    unsafe extern "C" fn remove(device: *mut bindings::ib_device, _data: *mut c_void) {
        // SAFETY: This is the client's callback.
        let registry = unsafe { Self::current() };
        let mut devices = registry.devices.lock();
        devices.retain(|entry| entry.device != device);
        registry.changes.notify();
    }

    /// # Safety
    ///
    /// Only for `ib_client.rename`.
    unsafe extern "C" fn rename(_device: *mut bindings::ib_device, _data: *mut c_void) {
        // SAFETY: This is the client's callback.
        unsafe { Self::current() }.changes.notify();
    }

    /// # Safety
    ///
    /// Only for the handler of a [`Device`].
    unsafe extern "C" fn event(
        handler: *mut bindings::ib_event_handler,
        event: *mut bindings::ib_event,
    ) {
        // SAFETY: The event is valid in a handler.
        if unsafe { (*event).event } == bindings::ib_event_type_IB_EVENT_DEVICE_FATAL {
            // SAFETY: The handler is the first field of a `Device`, which outlives its calls.
            unsafe { (*handler.cast::<Device>()).failed.store(1, Release) };
        }
        // SAFETY: The handler is unregistered in `remove`, while the client still is registered.
        unsafe { Self::current() }.changes.notify();
    }
}

/// A port, with what only the watcher knows of it.
pub struct WatchedPort {
    /// What it can do.
    pub port: Port,
    /// The index of its own interface in the namespace, or 0.
    pub interface: u32,
    /// Its device has reported a fatal error.
    pub device_failed: bool,
    /// Its queue pair for connection requests (GSI) is in the error state.
    pub gsi_failed: bool,
}

/// The list of RDMA devices, which reports each change of devices, ports and GIDs. There can be one
/// at a time.
pub struct Watcher(Pin<KBox<Registry>>);

// SAFETY: The client belongs to no thread, and the other fields are `Send`.
unsafe impl Send for Watcher {}
// SAFETY: `&Watcher` reaches only the list, which has a lock.
unsafe impl Sync for Watcher {}

impl Watcher {
    /// Knows the present devices when it returns.
    pub fn new(name: &'static CStr, changes: Arc<Changes>) -> Result<Self> {
        let registry = pin_init!(Registry {
            client: Opaque::new(bindings::ib_client {
                name: name.as_char_ptr(),
                add: Some(Registry::add),
                remove: Some(Registry::remove),
                rename: Some(Registry::rename),
                ..Default::default()
            }),
            devices <- new_mutex!(KVec::new()),
            changes,
            _module: ModuleUse::new(),
        });
        let registry = KBox::pin_init(registry, GFP_KERNEL)?;
        let claimed = REGISTRY.cmpxchg(ptr::null_mut(), ptr::from_ref(&*registry).cast_mut(), Full);
        claimed.map_err(|_| EBUSY)?;
        // SAFETY: The client is pinned until `drop` has unregistered it. A failure leaves it
        // unregistered.
        to_result(unsafe { bindings::ib_register_client(registry.client.get()) })
            .inspect_err(|_| REGISTRY.store(ptr::null_mut(), Release))?;
        Ok(Self(registry))
    }

    /// The ports that `namespace` may use.
    pub fn ports(&self, namespace: &Namespace) -> Result<KVec<WatchedPort>> {
        let (mut ports, net) = (KVec::new(), namespace.as_ptr());
        for entry in self.0.devices.lock().iter() {
            let device = entry.device;
            // SAFETY: The lock keeps the device, and the loop stays within its ports. The
            // interface comes with a reference, which is put.
            unsafe {
                if !bindings::rdma_dev_access_netns(device, net) {
                    continue;
                }
                for number in bindings::rdma_start_port(device)..=bindings::rdma_end_port(device) {
                    let (netdev, mut index) = (bindings::ib_device_get_netdev(device, number), 0);
                    if !netdev.is_null() {
                        index = bindings::netdev_index_in(netdev, net).unsigned_abs();
                        bindings::dev_put(netdev);
                    }
                    let watched = WatchedPort {
                        port: Port::describe(device, number),
                        interface: index,
                        device_failed: entry.failed.load(Acquire) != 0,
                        gsi_failed: bindings::rxe_gsi_has_failed(device, number),
                    };
                    ports.push(watched, GFP_KERNEL)?;
                }
            }
        }
        Ok(ports)
    }

    /// Whether the GID table of a RoCE port has an entry for `ip`.
    pub fn has_gid(&self, port: &PortId, ip: IpAddr) -> bool {
        let mut address = RawAddress::new(SocketAddr::new(ip, 0));
        self.0.devices.lock().iter().any(|entry| {
            // SAFETY: The lock keeps the device, whose name is an array of `IB_DEVICE_NAME_MAX`
            // bytes. The lookup checks the port's number, and only reads the address.
            unsafe {
                Name::read(bindings::ib_device_name(entry.device)) == port.device
                    && bindings::rdma_port_has_gid(entry.device, port.number, address.as_mut_ptr())
            }
        })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // SAFETY: The client is registered. No callback runs once this returns.
        unsafe { bindings::ib_unregister_client(self.0.client.get()) };
        REGISTRY.store(ptr::null_mut(), Release);
    }
}
