// SPDX-License-Identifier: GPL-2.0

//! SESSION_SETUP and TREE_CONNECT (MS-SMB2 2.2.5, 2.2.6, 2.2.9, 2.2.10).

use crate::{
    wire::{self, Utf16, U16, U32, U64},
    Result, Status,
};

flags! {
    /// The flags of a SESSION_SETUP response.
    pub struct SessionFlags: u16 {
        IS_GUEST = 0x1,
        IS_NULL = 0x2,
        ENCRYPT_DATA = 0x4,
    }
}

flags! {
    /// The flags of a TREE_CONNECT response.
    pub struct ShareFlags: u32 {
        DFS = 0x1,
        DFS_ROOT = 0x2,
        AUTO_CACHING = 0x10,
        VDO_CACHING = 0x20,
        NO_CACHING = 0x30,
        ACCESS_BASED_DIRECTORY_ENUM = 0x800,
        ENCRYPT_DATA = 0x8000,
        COMPRESS_DATA = 0x10_0000,
    }
}

pub const SHARE_CAP_DFS: u32 = 0x8;
pub const SHARE_CAP_CONTINUOUS_AVAILABILITY: u32 = 0x10;
pub const SHARE_CAP_CLUSTER: u32 = 0x40;
pub const SHARE_TYPE_DISK: u8 = 1;
pub const SHARE_TYPE_PIPE: u8 = 2;

wire_struct! {
    /// The fixed part of a SESSION_SETUP request.
    pub struct SetupRequest {
        pub structure_size: U16,
        pub flags: u8,
        pub security_mode: u8,
        pub capabilities: U32,
        pub channel: U32,
        pub security_buffer_offset: U16,
        pub security_buffer_length: U16,
        pub previous_session_id: U64,
    }

    /// The fixed part of a SESSION_SETUP response.
    pub struct SetupResponse {
        pub structure_size: U16,
        pub session_flags: U16,
        pub security_buffer_offset: U16,
        pub security_buffer_length: U16,
    }

    /// The fixed part of a TREE_CONNECT request.
    pub struct TreeConnectRequest {
        pub structure_size: U16,
        pub flags: U16,
        pub path_offset: U16,
        pub path_length: U16,
    }

    /// A TREE_CONNECT response.
    pub struct TreeConnectResponse {
        pub structure_size: U16,
        pub share_type: u8,
        pub reserved: u8,
        pub share_flags: U32,
        pub capabilities: U32,
        pub maximal_access: U32,
    }
}

impl SetupRequest {
    pub const SIZE: u16 = 25;

    pub fn is_binding(&self) -> bool {
        self.flags & 0x1 != 0
    }

    pub fn requires_signing(&self) -> bool {
        self.security_mode & 0x2 != 0
    }

    pub fn token<'a>(&self, message: &'a [u8]) -> Result<&'a [u8]> {
        wire::field(
            message,
            self.security_buffer_offset.get(),
            self.security_buffer_length.get(),
        )
    }
}

impl SetupResponse {
    pub fn new(flags: SessionFlags, token: &[u8]) -> Result<Self> {
        Ok(Self {
            structure_size: 9.into(),
            session_flags: flags.0.into(),
            security_buffer_offset: 72.into(),
            security_buffer_length: U16::new(wire::narrow(token.len())?),
        })
    }
}

impl TreeConnectRequest {
    pub const SIZE: u16 = 9;
    /// MS-FSCC 2.1.6.
    const MAX_SHARE_NAME: usize = 80;

    /// The last component of `\\server\share`.
    pub fn share_name<'a>(&self, message: &'a [u8]) -> Result<Utf16<'a>> {
        let path = wire::field(message, self.path_offset.get(), self.path_length.get())?;
        let path = Utf16::new(path)?.0;
        // Some clients count a terminator.
        let path = path.strip_suffix(&[U16::ZERO]).unwrap_or(path);
        let mut components = path.split(|unit| unit.get() == u16::from(b'\\'));
        let [Some([]), Some([]), Some([_, ..]), Some(name), None] =
            core::array::from_fn(|_| components.next())
        else {
            return Err(Status::INVALID_PARAMETER);
        };
        if name.is_empty() || name.len() > Self::MAX_SHARE_NAME || name.contains(&U16::ZERO) {
            return Err(Status::BAD_NETWORK_NAME);
        }
        Ok(Utf16(name))
    }
}

impl TreeConnectResponse {
    pub const SIZE: u16 = 16;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Sink;

    fn share_name(path: &str) -> Result<String> {
        let mut message = Vec::new();
        message.put_utf16(path).unwrap();
        let request = TreeConnectRequest {
            path_length: (message.len() as u16).into(),
            ..Default::default()
        };
        let units: Vec<_> = request.share_name(&message)?.units().collect();
        Ok(String::from_utf16(&units).unwrap())
    }

    #[test]
    fn takes_the_share_from_a_unc_path() {
        assert_eq!(share_name("\\\\fd00::1\\Données\0").unwrap(), "Données");
        for path in ["", "data", r"\\host", r"\\\data", r"\\host\data\more"] {
            assert_eq!(share_name(path), Err(Status::INVALID_PARAMETER), "{path}");
        }
        assert_eq!(share_name("\\\\h\\a\0b"), Err(Status::BAD_NETWORK_NAME));
    }
}
