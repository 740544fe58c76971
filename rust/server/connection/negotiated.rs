// SPDX-License-Identifier: GPL-2.0

//! What a connection's NEGOTIATE settled.

use proto::smb2::{
    negotiate::{Capabilities, Cipher, RdmaTransforms, SecurityMode, SigningAlgorithm},
    Dialect, Guid,
};

#[derive(Clone, Copy)]
pub(crate) struct Negotiated {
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
    pub(crate) compression: proto::compression::Algorithms,
    pub(crate) posix: bool,
    pub(crate) max_read: usize,
    pub(crate) max_write: usize,
    pub(crate) max_transact: usize,
}

/// The largest transfers that a client was told of.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    read: usize,
    write: usize,
    transact: usize,
}

impl Sizes {
    /// Whether each request that keeps to `other` keeps to these too.
    pub(crate) fn cover(self, other: Self) -> bool {
        self.read >= other.read && self.write >= other.write && self.transact >= other.transact
    }
}

impl Negotiated {
    pub(crate) fn sizes(&self) -> Sizes {
        Sizes {
            read: self.max_read,
            write: self.max_write,
            transact: self.max_transact,
        }
    }

    pub(crate) fn is_multi_credit(&self) -> bool {
        self.capabilities.contains(Capabilities::LARGE_MTU)
    }

    pub(crate) fn is_multichannel(&self) -> bool {
        self.capabilities.contains(Capabilities::MULTI_CHANNEL)
    }
}
