// SPDX-License-Identifier: GPL-2.0

//! SMB2 messages that concern connections, sessions and data (MS-SMB2 2.2).

pub mod channel_sequence;
pub mod credits;
pub mod data;
mod header;
pub mod ioctl;
pub mod keys;
pub mod negotiate;
pub mod placement;
pub mod session;
pub mod transform;

pub use header::{
    body, elements, Command, EmptyBody, ErrorResponse, FileId, Header, HeaderFlags, HEADER_LEN,
    SIGNATURE,
};
pub use negotiate::Dialect;
pub use placement::Descriptor;

pub type Guid = [u8; 16];
