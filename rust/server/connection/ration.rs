// SPDX-License-Identifier: GPL-2.0

//! Keeps the encrypted reads of a client without the RDMA transforms within one message.
//!
//! Such data travels inline, and the client reassembles far less than MaxReadSize. Linux's client
//! asks for more all the same, and takes the rest of a short read for zeros. Its NEGOTIATE does not
//! say whether it will encrypt, so a small MaxReadSize would slow every mount. But it sizes each
//! READ by its credits, so it is granted few until it shows that it works in the clear.
//!
//! This concerns only sessions that began on RDMA. Windows begins on TCP (MS-SMB2 3.2.4.2.1), and
//! waits for credits rather than ask for less (3.2.4.1.3).

use super::Connection;
use crate::error::Result;
use kernel::sync::atomic::{Atomic, Relaxed};
use proto::smb2::{credits, negotiate::RdmaTransforms};

/// What decides whether a connection's credits are rationed. Each flag is only ever set.
pub(crate) struct Ration {
    /// An encrypted READ could ask for more than a message holds.
    applies: Atomic<bool>,
    /// A file was used in the clear before any encryption, and so the ration ended.
    was_lifted: Atomic<bool>,
    /// One of its sessions encrypts, which brings the ration back for good.
    encrypts: Atomic<bool>,
}

impl Ration {
    pub(super) fn new() -> Self {
        Self {
            applies: Atomic::new(false),
            was_lifted: Atomic::new(false),
            encrypts: Atomic::new(false),
        }
    }

    fn holds(&self) -> bool {
        self.applies.load(Relaxed)
            && (self.encrypts.load(Relaxed) || !self.was_lifted.load(Relaxed))
    }

    /// Whether it still matters what the client does next.
    pub(crate) fn is_undecided(&self) -> bool {
        self.applies.load(Relaxed) && !self.encrypts.load(Relaxed)
    }

    /// Whether the client began to encrypt after it had been granted many credits.
    pub(crate) fn came_back(&self) -> bool {
        self.was_lifted.load(Relaxed) && self.holds()
    }

    pub(crate) fn lift(&self) {
        self.was_lifted.store(true, Relaxed);
    }

    pub(crate) fn note_encryption(&self) {
        self.encrypts.store(true, Relaxed);
    }
}

impl Connection {
    /// The most credits that the client may hold once it has logged on.
    pub(super) fn credit_limit(&self) -> u16 {
        if self.ration.holds() {
            credits::ration(self.max_output()).min(self.config.max_credits)
        } else {
            self.config.max_credits
        }
    }

    /// Must precede the credits of the reply that adds a session that began on RDMA.
    pub(crate) fn start_ration(&self) -> Result {
        let negotiated = self.negotiated()?;
        if negotiated.cipher.is_some()
            && !negotiated
                .rdma_transforms
                .contains(RdmaTransforms::ENCRYPTION)
            && negotiated.max_read > self.max_output()
        {
            self.ration.applies.store(true, Relaxed);
        }
        Ok(())
    }
}
