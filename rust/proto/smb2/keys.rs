// SPDX-License-Identifier: GPL-2.0

//! The labels and contexts from which SMB 3 derives its keys (MS-SMB2 3.3.5.5.3).

use super::Dialect;

/// The pre-authentication integrity hash of SMB 3.1.1, a SHA-512.
pub type PreauthHash = [u8; 64];

/// What a derived key is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Signing,
    ServerToClient,
    ClientToServer,
}

impl Purpose {
    /// The label and the context, with their terminators.
    pub fn inputs(self, dialect: Dialect, preauth: &PreauthHash) -> (&'static [u8], &[u8]) {
        match (self, dialect == Dialect::SMB311) {
            (Self::Signing, true) => (b"SMBSigningKey\0", preauth),
            (Self::ServerToClient, true) => (b"SMBS2CCipherKey\0", preauth),
            (Self::ClientToServer, true) => (b"SMBC2SCipherKey\0", preauth),
            (Self::Signing, false) => (b"SMB2AESCMAC\0", b"SmbSign\0"),
            (Self::ServerToClient, false) => (b"SMB2AESCCM\0", b"ServerOut\0"),
            (Self::ClientToServer, false) => (b"SMB2AESCCM\0", b"ServerIn \0"),
        }
    }
}
