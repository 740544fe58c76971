// SPDX-License-Identifier: GPL-2.0

//! NEGOTIATE (MS-SMB2 3.3.5.3, 3.3.5.4).

use super::Services;
use crate::{
    connection::{Connection, Negotiated},
    error::Result,
    exchange::{Preauth, Reply, Request},
};
use kapi::{crypto::sha256, system};
use kernel::prelude::IntoBytes;
use proto::{
    filetime::FileTime,
    smb2::{
        credits::CREDIT_SIZE,
        negotiate::{
            self, Allowed, Capabilities, Cipher, Contexts, Response, SecurityMode, SigningAlgorithm,
        },
        Dialect, HEADER_LEN,
    },
    wire::{narrow, Sink, U16, U32},
    Status,
};

pub(super) fn handle(services: &Services, request: &Request<'_>, reply: &mut Reply) -> Result {
    let (connection, config) = (request.connection, &request.connection.config);
    let body = request.body::<negotiate::Request>(negotiate::Request::SIZE)?;
    let offered = body.dialects(request.message)?;
    let dialect = Dialect::choose(offered, config.min_dialect, config.max_dialect);
    let dialect = dialect.ok_or(Status::NOT_SUPPORTED)?;
    let allowed = Allowed {
        multichannel: config.multichannel
            && Capabilities(body.capabilities.get()).contains(Capabilities::MULTI_CHANNEL),
        ..config.algorithms
    };
    let contexts =
        (dialect == Dialect::SMB311).then(|| Contexts::choose(body, request.message, allowed));
    let contexts = contexts.transpose()?;

    let mut negotiated = settle(connection, dialect, body, contexts.unwrap_or_default());
    negotiated.client_dialects = Some(sha256(offered.as_bytes()));
    encode(connection, &negotiated, contexts, reply)?;
    if !connection.set_negotiated(negotiated) {
        return Err(request.violation("a second NEGOTIATE"));
    }
    services.connections.list_by_client(connection)?;
    if connection.link.is_rdma() {
        services
            .sessions
            .note_rdma_connection(&negotiated.client_guid);
    }
    if contexts.is_some() {
        connection.extend_preauth(request.message);
        reply.preauth = Some(Preauth::Connection);
    }
    Ok(())
}

/// Answers a multi-protocol negotiate. An error ends the connection, since SMB1 is not spoken.
pub(super) fn handle_smb1(connection: &Connection, message: &[u8], reply: &mut Reply) -> Result {
    let config = &connection.config;
    let Some(dialect) =
        negotiate::choose_from_smb1(message, config.min_dialect, config.max_dialect)
    else {
        connection.violation("SMB1, with no offer of SMB2");
        return Err(Status::NOT_SUPPORTED.into());
    };
    let negotiated = settle(
        connection,
        dialect,
        &negotiate::Request::default(),
        Contexts::default(),
    );
    encode(connection, &negotiated, None, reply)?;
    if dialect != Dialect::WILDCARD && !connection.set_negotiated(negotiated) {
        return Err(Status::INVALID_PARAMETER.into());
    }
    Ok(())
}

fn settle(
    connection: &Connection,
    dialect: Dialect,
    offer: &negotiate::Request,
    contexts: Contexts,
) -> Negotiated {
    let config = &connection.config;
    let offered = Capabilities(offer.capabilities.get());
    let modern = dialect > Dialect::SMB202;
    // 3.1.1 has a context for encryption, and Windows takes the old bit there as a no.
    let has_encryption_bit =
        dialect < Dialect::SMB311 && config.algorithms.cipher(Cipher::Aes128Ccm);
    let signing = contexts.signing.unwrap_or(if dialect.is_smb3() {
        SigningAlgorithm::AesCmac
    } else {
        SigningAlgorithm::HmacSha256
    });
    let on_request = Capabilities::MULTI_CHANNEL
        .when(config.multichannel && signing.allows_binding())
        | Capabilities::PERSISTENT_HANDLES.when(config.persistent_handles)
        | Capabilities::DIRECTORY_LEASING.when(config.leases)
        | Capabilities::ENCRYPTION.when(has_encryption_bit);
    let capabilities = (Capabilities::LARGE_MTU | Capabilities::LEASING.when(config.leases))
        .when(modern)
        | Capabilities::DFS.when(config.dfs)
        | (on_request & offered).when(dialect.is_smb3());
    let old_cipher = capabilities
        .contains(Capabilities::ENCRYPTION)
        .then_some(Cipher::Aes128Ccm);
    let max_size = if modern { usize::MAX } else { CREDIT_SIZE };
    // A client that can add RDMA channels is told their limit on TCP too, so that all agree.
    let may_add_rdma =
        config.network.smb_direct && capabilities.contains(Capabilities::MULTI_CHANNEL);
    let max_placement = connection.link.max_placement();
    let max_placement = max_placement.or(may_add_rdma.then_some(config.network.max_placement));
    let max_io = max_placement.unwrap_or(max_size).min(max_size);
    Negotiated {
        dialect,
        client_dialects: None,
        client_guid: offer.client_guid,
        client_capabilities: offered,
        client_security_mode: SecurityMode(offer.security_mode.get()),
        capabilities,
        security_mode: SecurityMode::SIGNING_ENABLED
            | SecurityMode::SIGNING_REQUIRED.when(config.signing.is_required(dialect)),
        signing,
        cipher: contexts.cipher.unwrap_or(old_cipher),
        rdma_transforms: contexts.rdma_transforms.unwrap_or_default(),
        compression: contexts.compression.unwrap_or_default(),
        posix: contexts.posix,
        max_read: config.max_read.min(max_io),
        max_write: config.max_write.min(max_io),
        max_transact: config.max_transact.min(max_size),
    }
}

fn encode(
    connection: &Connection,
    negotiated: &Negotiated,
    contexts: Option<Contexts>,
    reply: &mut Reply,
) -> Result {
    if negotiated.dialect != Dialect::WILDCARD
        && !connection.config.algorithms.signing(negotiated.signing)
    {
        return Err(Status::NOT_SUPPORTED.into());
    }
    let token = &connection.config.negotiate_token;
    let (seconds, nanos) = system::wall_clock();
    let mut response = Response {
        structure_size: Response::SIZE.into(),
        security_mode: negotiated.security_mode.0.into(),
        dialect: negotiated.dialect.0.into(),
        server_guid: connection.server_guid(),
        capabilities: negotiated.capabilities.0.into(),
        max_transact_size: U32::new(narrow(negotiated.max_transact)?),
        max_read_size: U32::new(narrow(negotiated.max_read)?),
        max_write_size: U32::new(narrow(negotiated.max_write)?),
        system_time: FileTime::from_unix(seconds, nanos).0.into(),
        security_buffer_offset: Response::BUFFER_OFFSET.into(),
        security_buffer_length: U16::new(narrow(token.len())?),
        ..Response::default()
    };
    reply.put_value(&response)?;
    reply.put(token)?;
    if let Some(contexts) = contexts {
        reply.align(8)?;
        response.context_offset.set(narrow(reply.position())?);
        response
            .context_count
            .set(contexts.encode(&system::random(), reply)?);
        reply.patch(HEADER_LEN, &response)?;
    }
    Ok(())
}
