// SPDX-License-Identifier: GPL-2.0

//! What a connection's NEGOTIATE settled.

use proto::smb2::{
    negotiate::{Capabilities, Cipher, RdmaTransforms, SecurityMode, SigningAlgorithm},
    Dialect, Guid,
};

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) dialect: Dialect,
    /// The digest of the list that it offered, unless it did so in SMB1.
    pub(crate) client_dialects: Option<[u8; 32]>,
    pub(crate) client_guid: Guid,
    pub(crate) client_capabilities: Capabilities,
    pub(crate) client_security_mode: SecurityMode,
    pub(crate) capabilities: Capabilities,
    pub(crate) security_mode: SecurityMode,
    pub(crate) signing: SigningAlgorithm,
    pub(crate) cipher: Option<Cipher>,
    pub(crate) rdma_transforms: RdmaTransforms,
    pub(crate) compression: proto::compression::Terms,
    pub(crate) posix: bool,
    pub(crate) max_read: usize,
    pub(crate) max_write: usize,
    pub(crate) max_transact: usize,
}

impl Terms {
    pub(crate) fn is_multi_credit(&self) -> bool {
        self.capabilities.contains(Capabilities::LARGE_MTU)
    }

    pub(crate) fn is_multichannel(&self) -> bool {
        self.capabilities.contains(Capabilities::MULTI_CHANNEL)
    }
}
