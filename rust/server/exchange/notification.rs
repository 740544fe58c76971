// SPDX-License-Identifier: GPL-2.0

//! Messages that answer no request: oplock and lease breaks (MS-SMB2 3.3.4.6, 3.3.4.7).

use super::seal::encrypt;
use crate::{connection::Connection, error::Result, session::Session, transport::Outgoing, Server};
use kapi::task::boxed;
use kernel::prelude::IntoBytes;
use proto::{
    smb2::{transform, Command, Guid, Header},
    Status,
};

const NO_CONNECTION: Status = Status::CONNECTION_DISCONNECTED;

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

/// Sends `body` on the oldest channel of `session` that takes it.
pub(crate) async fn send_oplock_break(
    session: &Session,
    tree_encrypted: bool,
    body: &[u8],
) -> Result {
    let encrypted_by = (tree_encrypted || session.is_encrypted()).then_some(session);
    for connection in &session.connections()? {
        let message = message(session.id, body, encrypted_by)?;
        if boxed(|| connection.send(message))?.await.is_ok() {
            return Ok(());
        }
    }
    Err(NO_CONNECTION.into())
}

/// Sends `body` on the oldest connection of the client that takes it.
pub(crate) async fn send_lease_break(server: &Server, client: &Guid, body: &[u8]) -> Result {
    let is_clients = |connection: &Connection| {
        !connection.closed.is_set()
            && connection
                .terms()
                .is_ok_and(|terms| terms.client_guid == *client)
            // One that the client has replaced lingers, and takes data that never arrives.
            && connection.has_session()
    };
    let mut next = 0;
    while let Some(connection) = server.connections.find(next, is_clients) {
        let message = message(0, body, None)?;
        if boxed(|| connection.send(message))?.await.is_ok() {
            return Ok(());
        }
        next = connection.id.saturating_add(1);
    }
    Err(NO_CONNECTION.into())
}
