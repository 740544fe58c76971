// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, socket addresses and TCP.

bindings!("net");

mod address;
mod namespace;
mod tcp;

pub(crate) use address::RawAddress;
pub use namespace::Namespace;
pub use tcp::{Listener, Reservation, Stream};
