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

use super::{Connection, Peer};
use crate::{error::Result, session::Session};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use proto::{
    smb2::{credits, negotiate::RdmaTransforms, Command},
    Status,
};

/// What decides whether a connection's credits are rationed. Each flag is only ever set.
pub(super) struct Ration {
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

    /// Must precede the credits of the reply that adds `session` to this connection.
    pub(crate) fn start_ration(&self, session: &Session) -> Result {
        let terms = self.terms()?;
        if session.began_on_rdma
            && terms.cipher.is_some()
            && !terms.rdma_transforms.contains(RdmaTransforms::ENCRYPTION)
            && terms.max_read > self.max_output()
        {
            self.ration.applies.store(true, Relaxed);
        }
        Ok(())
    }

    /// Learns from a request of `session` whether the client encrypts.
    pub(crate) fn adjust_ration(&self, session: &Session, command: Command, encrypted: bool) {
        let ration = &self.ration;
        if !ration.applies.load(Relaxed) || ration.encrypts.load(Relaxed) {
            return;
        }
        if encrypted || session.uses_encryption.load(Relaxed) {
            self.note_encryption(session);
        } else if ration.holds()
            && matches!(command, Command::Create | Command::Read | Command::Write)
        {
            ration.was_lifted.store(true, Relaxed);
        }
    }

    /// The session's other channels follow with their next request.
    pub(crate) fn note_encryption(&self, session: &Session) {
        session.uses_encryption.store(true, Relaxed);
        self.ration.encrypts.store(true, Relaxed);
    }

    /// Decides whether a READ whose data does not fit a message may return the part that does.
    pub(crate) fn allow_short_read(&self, session: &Session) -> Result {
        if !session.began_on_rdma {
            return Ok(());
        }
        // Credits cannot be taken back from a client that began to encrypt late, as with a second
        // mount. But when its session expires, it connects anew and repeats its reads.
        let is_late = self.ration.was_lifted.load(Relaxed) && self.ration.holds();
        if is_late && session.expire_once() && kapi::system::may_log() {
            let peer = Peer(self.peer);
            pr_info!(
                "{peer} has to log on again: its encrypted reads are too long for SMB Direct\n"
            );
        }
        if session.is_expired() {
            return Err(Status::NETWORK_SESSION_EXPIRED.into());
        }
        Err(self.over_limit(Status::INVALID_PARAMETER))
    }
}
