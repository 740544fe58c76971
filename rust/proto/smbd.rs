// SPDX-License-Identifier: GPL-2.0

//! SMB Direct (MS-SMBD) as its listening side sees it, and where it can be offered.

mod credits;
mod depths;
mod device;
mod interface;
mod negotiate;
mod transfer;

pub use credits::{Credits, TICK_SECONDS};
pub use depths::ReadDepths;
pub use device::{Device, Protocol, Queues};
pub use interface::{put_interfaces, Address, Interface, Reason};
pub use negotiate::{NegotiateResponse, Offer, Parameters, NEGOTIATE_SECONDS, NEGOTIATE_SIZE};
pub use transfer::{DataHeader, FlowControl, Fragment, Reassembly};
