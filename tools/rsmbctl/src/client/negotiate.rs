// SPDX-License-Identifier: GPL-2.0

//! NEGOTIATE, for SMB 3.1.1 alone (MS-SMB2 3.2.4.2.2, 3.2.5.2).

use super::{fault::require, random, Channel, Fault, Result, Transport, CREDIT_BYTES};
use proto::{
    smb2::{
        negotiate::{
            Allowed, Capabilities, Cipher, Contexts, RdmaTransforms, Request, Response,
            SecurityMode, SigningAlgorithm,
        },
        Command, Dialect, Guid, HEADER_LEN,
    },
    wire::U16,
};
use serde::{Serialize, Serializer};
use zerocopy::IntoBytes;

/// The request's one dialect, padded.
const DIALECTS: [U16; 2] = [U16::new(Dialect::SMB311.0), U16::ZERO];

/// What a connection agreed on.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Negotiated {
    pub multichannel: bool,
    pub signing_required: bool,
    #[serde(serialize_with = "by_name")]
    pub signing: Option<SigningAlgorithm>,
    #[serde(serialize_with = "by_name")]
    pub cipher: Option<Cipher>,
    pub rdma_signing: bool,
    pub rdma_encryption: bool,
    pub max_read_size: u32,
    pub max_write_size: u32,
}

fn by_name<S: Serializer>(
    value: &Option<impl std::fmt::Debug>,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    value.as_ref().map(|it| format!("{it:?}")).serialize(to)
}

/// The type and the data of each context (MS-SMB2 2.2.3.1).
///
/// GMAC is not offered, since a session that signs with it cannot safely bind a channel.
fn contexts(salt: [u8; 32]) -> [(u16, Vec<u8>); 4] {
    use {Cipher::*, SigningAlgorithm::*};
    let words =
        |words: &[u16]| -> Vec<u8> { words.iter().flat_map(|it| it.to_le_bytes()).collect() };
    let (encryption, signing) = (RdmaTransforms::ENCRYPTION.0, RdmaTransforms::SIGNING.0);
    [
        // Pre-authentication integrity, by SHA-512.
        (1, [words(&[1, 32, 1]), salt.into()].concat()),
        (
            2,
            words(&[
                4,
                Aes128Gcm.id(),
                Aes128Ccm.id(),
                Aes256Gcm.id(),
                Aes256Ccm.id(),
            ]),
        ),
        (7, words(&[2, 0, 0, 0, encryption, signing])),
        (8, words(&[2, AesCmac.id(), HmacSha256.id()])),
    ]
}

fn request(client_guid: Guid) -> Result<Vec<u8>> {
    let contexts = contexts(random()?);
    let capabilities =
        Capabilities::LARGE_MTU | Capabilities::MULTI_CHANNEL | Capabilities::ENCRYPTION;
    let request = Request {
        structure_size: Request::SIZE.into(),
        dialect_count: 1.into(),
        security_mode: SecurityMode::SIGNING_ENABLED.0.into(),
        capabilities: capabilities.0.into(),
        client_guid,
        context_offset: ((HEADER_LEN + size_of::<Request>() + size_of_val(&DIALECTS)) as u32)
            .into(),
        context_count: (contexts.len() as u16).into(),
        ..Request::default()
    };
    let mut body = [request.as_bytes(), DIALECTS.as_bytes()].concat();
    for (kind, data) in contexts {
        body.resize(body.len().next_multiple_of(8), 0);
        body.extend([kind, data.len() as u16, 0, 0].map(U16::new).as_bytes());
        body.extend(data);
    }
    Ok(body)
}

impl Negotiated {
    fn parse(response: &Response, message: &[u8]) -> Result<Self> {
        let is_offered = Dialect(response.dialect.get()) == Dialect::SMB311;
        require(is_offered, "it chose a dialect that was not offered")?;
        // A reply's contexts are laid out as a request's, each with one choice.
        let place = Request {
            context_offset: response.context_offset,
            context_count: response.context_count,
            ..Request::default()
        };
        let any = Allowed {
            signing: u32::MAX,
            ciphers: u32::MAX,
            compression: false,
            multichannel: false,
        };
        let contexts = Contexts::choose(&place, message, any)?;
        let signing = contexts.signing.unwrap_or(SigningAlgorithm::AesCmac);
        if signing == SigningAlgorithm::AesGmac {
            return Err(Fault::Malformed(
                "it chose a signing algorithm that was not offered",
            ));
        }
        let (max_read_size, max_write_size) =
            (response.max_read_size.get(), response.max_write_size.get());
        let is_enough = max_read_size.min(max_write_size) as usize >= CREDIT_BYTES;
        require(is_enough, "its largest read or write is below 64 KiB")?;
        let transforms = contexts.rdma_transforms.unwrap_or_default();
        Ok(Self {
            multichannel: Capabilities(response.capabilities.get())
                .contains(Capabilities::MULTI_CHANNEL),
            signing_required: SecurityMode(response.security_mode.get())
                .contains(SecurityMode::SIGNING_REQUIRED),
            signing: Some(signing),
            cipher: contexts.cipher.flatten(),
            rdma_signing: transforms.contains(RdmaTransforms::SIGNING),
            rdma_encryption: transforms.contains(RdmaTransforms::ENCRYPTION),
            max_read_size,
            max_write_size,
        })
    }
}

impl<T: Transport> Channel<T> {
    /// All channels of a session have the same `client_guid`.
    pub fn negotiate(transport: T, client_guid: Guid) -> Result<Self> {
        let mut channel = Self::new(transport);
        let reply = channel.call(Command::Negotiate, &[&request(client_guid)?], 0)?;
        channel.negotiated = Negotiated::parse(reply.body(Response::SIZE)?, &reply.message)?;
        channel.preauth = smb_crypto::extend_hash(&channel.preauth, &reply.message);
        Ok(channel)
    }
}
