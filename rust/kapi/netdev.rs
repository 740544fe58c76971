// SPDX-License-Identifier: GPL-2.0

//! Network interfaces, their addresses, and changes to either.

bindings!("netdev");

mod address;
mod name;
mod watcher;

pub use address::{addresses, Address, Interface, State};
pub use name::Name;
pub use watcher::{Changes, Watcher};
