// SPDX-License-Identifier: GPL-2.0

//! Messages that answer no request: oplock and lease breaks (MS-SMB2 3.3.4.6, 3.3.4.7).

use super::output::encrypt;
use crate::{error::Result, session::Session};
use kernel::prelude::IntoBytes;
use proto::{
    file::breaks::{LeaseBreak, OplockBreak},
    smb2::{transform, Command, Header},
};
use transport::Outgoing;

fn message(session_id: u64, body: &[u8], encrypted_by: Option<&Session>) -> Result<Outgoing> {
    let mut header = Header::from_server(Command::OplockBreak, u64::MAX);
    header.session_id = session_id.into();
    let mut message = Outgoing::default();
    if encrypted_by.is_some() {
        message.head.append(&[0; transform::LEN])?;
    }
    message.head.append(header.as_bytes())?;
    message.head.append(body)?;
    if let Some(session) = encrypted_by {
        encrypt(session, &mut message.head)?;
    }
    Ok(message)
}

/// For any channel of `session`.
pub(crate) fn oplock_break(
    session: &Session,
    tree_encrypted: bool,
    body: &OplockBreak,
) -> Result<Outgoing> {
    let encrypted_by = (tree_encrypted || session.is_encrypted()).then_some(session);
    message(session.id, body.as_bytes(), encrypted_by)
}

/// For any connection of the client.
pub(crate) fn lease_break(body: &LeaseBreak) -> Result<Outgoing> {
    message(0, body.as_bytes(), None)
}
