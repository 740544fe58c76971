// SPDX-License-Identifier: GPL-2.0

//! IOCTL, and the control codes that SMB2 itself answers (MS-SMB2 2.2.31, 2.2.32).

use super::{FileId, Guid};
use crate::{
    wire::{self, U16, U32},
    Result, Status,
};

pub const DFS_GET_REFERRALS: u32 = 0x6_0194;
pub const DFS_GET_REFERRALS_EX: u32 = 0x6_01b0;
pub const PIPE_WAIT: u32 = 0x11_0018;
pub const PIPE_TRANSCEIVE: u32 = 0x11_c017;
pub const QUERY_NETWORK_INTERFACE_INFO: u32 = 0x14_01fc;
pub const VALIDATE_NEGOTIATE_INFO: u32 = 0x14_0204;

const IS_FSCTL: u32 = 1;

wire_struct! {
    /// The fixed part of an IOCTL request.
    pub struct Request {
        pub structure_size: U16,
        pub reserved: U16,
        pub ctl_code: U32,
        pub file_id: FileId,
        pub input_offset: U32,
        pub input_count: U32,
        pub max_input_response: U32,
        pub output_offset: U32,
        pub output_count: U32,
        pub max_output_response: U32,
        pub flags: U32,
        pub reserved2: U32,
    }

    /// The fixed part of an IOCTL response.
    pub struct Response {
        pub structure_size: U16,
        pub reserved: U16,
        pub ctl_code: U32,
        pub file_id: FileId,
        pub input_offset: U32,
        pub input_count: U32,
        pub output_offset: U32,
        pub output_count: U32,
        pub flags: U32,
        pub reserved2: U32,
    }

    /// The input and output of VALIDATE_NEGOTIATE_INFO. In the reply, `dialects` is the one
    /// dialect; in the request, the count of those that follow.
    pub struct ValidateNegotiate {
        pub capabilities: U32,
        pub guid: Guid,
        pub security_mode: U16,
        pub dialects: U16,
    }
}

/// A request that passed the checks of MS-SMB2 3.3.5.15 that need no state.
#[derive(Clone, Copy)]
pub struct Ioctl<'a> {
    pub code: u32,
    pub file_id: FileId,
    pub input: &'a [u8],
    pub max_output: usize,
    /// What the credit charge must cover.
    pub payload: usize,
}

impl<'a> Ioctl<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self> {
        const FIXED_LEN: u32 = 120;
        let request = super::body::<Request>(message, 57)?;
        if request.flags.get() != IS_FSCTL {
            return Err(Status::NOT_SUPPORTED);
        }
        let (offset, count) = (request.input_offset.get(), request.input_count.get());
        if count != 0 && (offset < FIXED_LEN || offset % 8 != 0) {
            return Err(Status::INVALID_PARAMETER);
        }
        let max_output = request.max_output_response.get();
        let most_returned = request.max_input_response.get().saturating_add(max_output);
        let ioctl = Self {
            code: request.ctl_code.get(),
            file_id: request.file_id,
            input: wire::field(message, offset, count)?,
            max_output: wire::to_usize(max_output),
            payload: wire::to_usize(count.max(most_returned)),
        };
        if !ioctl.needs_file() && ioctl.file_id != FileId::NONE {
            return Err(Status::INVALID_PARAMETER);
        }
        Ok(ioctl)
    }

    /// The two parts of a REQ_GET_DFS_REFERRAL, also from the extended form (MS-DFSC 2.2.3).
    pub fn referral_request(&self) -> Result<[&'a [u8]; 2]> {
        let (level, rest) = self
            .input
            .split_at_checked(2)
            .ok_or(Status::INVALID_PARAMETER)?;
        if self.code == DFS_GET_REFERRALS {
            return Ok([level, rest]);
        }
        let ([.., name_length], rest) = wire::split::<[U16; 4]>(rest)?;
        Ok([level, wire::field(rest, 0u32, name_length.get())?])
    }

    pub fn needs_file(&self) -> bool {
        !matches!(
            self.code,
            DFS_GET_REFERRALS
                | DFS_GET_REFERRALS_EX
                | PIPE_WAIT
                | QUERY_NETWORK_INTERFACE_INFO
                | VALIDATE_NEGOTIATE_INFO
        )
    }
}

impl Response {
    /// The distance from the header's start to the output.
    pub const OUTPUT_OFFSET: u16 = 112;

    pub fn new(code: u32, file_id: FileId, output_len: usize) -> Result<Self> {
        let offset = U32::new(Self::OUTPUT_OFFSET.into());
        Ok(Self {
            structure_size: 49.into(),
            ctl_code: code.into(),
            file_id,
            input_offset: offset,
            output_offset: offset,
            output_count: U32::new(wire::narrow(output_len)?),
            ..Self::default()
        })
    }
}
