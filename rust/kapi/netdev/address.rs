// SPDX-License-Identifier: GPL-2.0

//! A snapshot of the addresses in a namespace.

use super::{bindings, Name};
use crate::net::Namespace;
use core::net::{IpAddr, Ipv4Addr};
use kernel::{prelude::*, sync::rcu, types::ScopeGuard};

/// A network interface at one moment.
#[derive(Clone, Copy)]
pub struct Interface {
    /// Never zero.
    pub index: u32,
    /// Its name.
    pub name: Name<16>,
    /// It is up and has a carrier.
    pub has_link: bool,
    /// In megabits per second, if the driver knows it.
    pub speed: Option<u32>,
    /// The most receive queues that any of the devices at the bottom of its stack has.
    pub receive_queues: u32,
}

/// How far IPv6's duplicate address detection is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// It has passed, or does not apply.
    Confirmed,
    /// It has yet to end. No notification comes when it does.
    Tentative,
    /// Another machine has the address.
    Duplicate,
}

/// An address of an interface.
#[derive(Clone, Copy)]
pub struct Address {
    /// The address.
    pub ip: IpAddr,
    /// Whether it can be used.
    pub state: State,
    /// What it is on.
    pub interface: Interface,
}

/// A `net_device` during a walk of the namespace's list.
///
/// # Invariants
///
/// It is registered, and the RTNL lock is held while this exists.
#[derive(Clone, Copy)]
struct Device(*mut bindings::net_device);

impl Device {
    fn describe(self) -> Interface {
        // SAFETY: By the invariants. The name is an array of `IFNAMSIZ` bytes.
        unsafe {
            let has_link = bindings::netdev_has_link(self.0);
            let speed = has_link.then(|| bindings::netdev_speed(self.0));
            Interface {
                index: bindings::netdev_index(self.0).unsigned_abs(),
                name: Name::read(bindings::netdev_name(self.0)),
                has_link,
                speed: speed.filter(|speed| !matches!(*speed, 0 | u32::MAX)),
                receive_queues: self.receive_queues(),
            }
        }
    }

    /// The kernel limits stacks to `MAX_NEST_DEV` levels.
    fn receive_queues(self) -> u32 {
        // SAFETY: By the invariants, which hold for lower devices too. The cursor is used as
        // `netdev_for_each_lower_dev` uses it.
        unsafe {
            let mut cursor = bindings::netdev_lower_start(self.0);
            let lower = core::iter::from_fn(|| {
                let next = bindings::netdev_lower_get_next(self.0, &mut cursor);
                (!next.is_null()).then(|| Self(next.cast()).receive_queues())
            });
            lower.max().unwrap_or(bindings::netdev_rx_queues(self.0))
        }
    }

    fn addresses(self) -> Result<KVec<(IpAddr, State)>> {
        let mut found = KVec::new();
        // SAFETY: RTNL keeps the IPv4 addresses.
        unsafe {
            let mut address = bindings::first_inet(self.0);
            while !address.is_null() {
                let ip = Ipv4Addr::from_bits(bindings::inet_local(address));
                found.push((ip.into(), State::Confirmed), GFP_KERNEL)?;
                address = bindings::next_inet(address);
            }
        }
        let _guard = rcu::read_lock();
        // SAFETY: RCU keeps the IPv6 addresses, whose 16 bytes never change.
        unsafe {
            let mut address = bindings::first_inet6(self.0);
            while !address.is_null() {
                let ip = bindings::inet6_local(address).cast::<[u8; 16]>().read();
                let state = match bindings::inet6_flags(address) {
                    flags if flags & bindings::IFA_F_DADFAILED != 0 => State::Duplicate,
                    flags if flags & bindings::IFA_F_TENTATIVE != 0 => State::Tentative,
                    _ => State::Confirmed,
                };
                found.push((ip.into(), state), GFP_ATOMIC)?;
                address = bindings::next_inet6(address);
            }
        }
        Ok(found)
    }
}

/// All addresses in `namespace`, interface by interface. It takes the RTNL lock.
pub fn addresses(namespace: &Namespace) -> Result<KVVec<Address>> {
    let mut all = KVVec::new();
    // SAFETY: This context may sleep.
    unsafe { bindings::rtnl_lock() };
    // SAFETY: The lock is held until then.
    let _unlock = ScopeGuard::new(|| unsafe { bindings::rtnl_unlock() });
    // SAFETY: The namespace is referenced, and RTNL keeps its list.
    let mut next = unsafe { bindings::first_net_device(namespace.as_ptr()) };
    while !next.is_null() {
        let (device, mut interface) = (Device(next), None);
        for (ip, state) in device.addresses()? {
            let address = Address {
                ip,
                state,
                interface: *interface.get_or_insert_with(|| device.describe()),
            };
            all.push(address, GFP_KERNEL)?;
        }
        // SAFETY: The device is on the list, which RTNL keeps.
        next = unsafe { bindings::next_net_device(next) };
    }
    Ok(all)
}
