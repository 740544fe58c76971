// SPDX-License-Identifier: GPL-2.0

//! What a session tells its connections about rationing credits; see `connection/ration.rs`.

use super::Session;
use crate::{connection::Connection, error::Result};
use kernel::{prelude::*, sync::atomic::Relaxed};
use proto::{smb2::Command, Status};
use transport::Peer;

impl Session {
    /// Learns from a request on `connection` whether the client encrypts.
    pub(crate) fn adjust_ration(&self, connection: &Connection, command: Command, encrypted: bool) {
        if !connection.ration.is_undecided() {
            return;
        }
        if encrypted || self.uses_encryption.load(Relaxed) {
            self.note_encryption(connection);
        } else if matches!(command, Command::Create | Command::Read | Command::Write) {
            connection.ration.lift();
        }
    }

    /// The other channels follow with their next request.
    pub(super) fn note_encryption(&self, connection: &Connection) {
        self.uses_encryption.store(true, Relaxed);
        connection.ration.note_encryption();
    }

    /// Decides whether a READ whose data does not fit a message may return the part that does.
    pub(crate) fn allow_short_read(&self, connection: &Connection) -> Result {
        if !self.began_on_rdma {
            return Ok(());
        }
        // Credits cannot be taken back from a client that began to encrypt late, as with a second
        // mount. But when its session expires, it connects anew and repeats its reads.
        if connection.ration.came_back() && self.expire_once() && kapi::system::may_log() {
            let peer = Peer(connection.peer);
            pr_info!(
                "{peer} has to log on again: its encrypted reads are too long for SMB Direct\n"
            );
        }
        if self.is_expired() {
            return Err(Status::NETWORK_SESSION_EXPIRED.into());
        }
        Err(connection.over_limit(Status::INVALID_PARAMETER))
    }
}
