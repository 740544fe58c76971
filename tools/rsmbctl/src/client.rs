// SPDX-License-Identifier: GPL-2.0

//! As much of an SMB 3.1.1 client as `rsmbctl rdma test` needs, over TCP and SMB Direct.
//!
//! It has one thread, and blocks until a [`Deadline`] at most.

mod channel;
mod direct;
mod fault;
mod file;
mod interfaces;
mod logon;
mod memory;
mod negotiate;
mod placement;
mod stream;
mod tcp;
#[cfg(test)]
mod tests;
mod verbs;

pub use channel::{Channel, Protection, Reply, Transport, CREDIT_BYTES};
pub use direct::{Direct, DirectParameters};
pub use fault::{Fault, Result, VerbsFault};
pub use interfaces::Interface;
pub use memory::Memory;
pub use negotiate::Negotiated;
pub use placement::Buffer;
pub use stream::Deadline;
pub use tcp::Tcp;
pub use verbs::{Endpoint, ReadDepths, Verbs};

/// Bytes from the system's generator.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(std::io::Error::from)?;
    Ok(bytes)
}
