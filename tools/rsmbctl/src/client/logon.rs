// SPDX-License-Identifier: GPL-2.0

//! SESSION_SETUP for a new session or a further channel, and its keys (MS-SMB2 3.2.5.3).

use super::{
    channel::Reply, fault::require, random, Channel, Fault, Protection, Result, Transport,
};
use crate::auth::initiator::Credentials;
use proto::{
    smb2::{
        keys::Purpose,
        negotiate::{Cipher, SecurityMode, SigningAlgorithm},
        session::{SessionFlags, SetupRequest, SetupResponse},
        Command, Dialect, HEADER_LEN,
    },
    wire, Status,
};
use smb_crypto::{CipherKey, Derivation, SessionKey, Signer};
use std::rc::Rc;
use zerocopy::IntoBytes;

const BINDING: u8 = 1;
const RESPONSE_SIZE: u16 = 9;

/// What the channels of a session share.
pub struct Session {
    ciphers: Option<Ciphers>,
}

/// The session's encryption keys, one for each direction.
pub struct Ciphers {
    pub outgoing: Box<dyn CipherKey>,
    pub incoming: Box<dyn CipherKey>,
}

impl<T: Transport> Channel<T> {
    /// Afterwards, requests are signed, or encrypted if the server demands that.
    pub fn log_on(&mut self, credentials: &Credentials) -> Result {
        let (key, flags) = self.authenticate(credentials, 0)?;
        let ciphers = self.negotiated.cipher.map(|cipher| {
            let keyed = match cipher {
                Cipher::Aes128Ccm => smb_crypto::aes_128_ccm,
                Cipher::Aes128Gcm => smb_crypto::aes_128_gcm,
                Cipher::Aes256Ccm => smb_crypto::aes_256_ccm,
                Cipher::Aes256Gcm => smb_crypto::aes_256_gcm,
            };
            Ciphers {
                outgoing: keyed(self.derivation(&key, Purpose::ClientToServer)),
                incoming: keyed(self.derivation(&key, Purpose::ServerToClient)),
            }
        });
        self.session = Some(Rc::new(Session { ciphers }));
        self.protection = if flags.contains(SessionFlags::ENCRYPT_DATA) {
            Protection::Encrypted
        } else {
            Protection::Signed
        };
        Ok(())
    }

    /// Joins the session and the tree connect of `first`, with its protection.
    pub fn bind<U>(&mut self, first: &Channel<U>, credentials: &Credentials) -> Result {
        let (ours, theirs) = (self.negotiated, first.negotiated);
        let agrees = (ours.signing, ours.cipher) == (theirs.signing, theirs.cipher);
        require(agrees, "it chose other algorithms than over TCP")?;
        (self.session_id, self.signer) = (first.session_id, first.signer.clone());
        self.protection = Protection::Signed;
        self.authenticate(credentials, BINDING)?;
        (self.session, self.tree_id) = (first.session.clone(), first.tree_id);
        self.protection = first.protection;
        Ok(())
    }

    pub(super) fn ciphers(&self) -> Result<&Ciphers> {
        let ciphers = self.session.as_ref().and_then(|it| it.ciphers.as_ref());
        ciphers.ok_or_else(|| {
            let check = "\"smb encrypt\" and \"server smb3 encryption algorithms\" on the server";
            Fault::explained("encryption is needed, but no cipher was agreed", check)
        })
    }

    /// Leaves the channel with its own signing key.
    fn authenticate(
        &mut self,
        credentials: &Credentials,
        flags: u8,
    ) -> Result<(SessionKey, SessionFlags)> {
        let reply = self.set_up(&credentials.first_token(), flags)?;
        let reply = reply.expect(Status::MORE_PROCESSING_REQUIRED)?;
        self.session_id = reply.header.session_id.get();
        self.preauth = smb_crypto::extend_hash(&self.preauth, &reply.message);
        let body: &SetupResponse = reply.body(RESPONSE_SIZE)?;
        let (offset, len) = (body.security_buffer_offset, body.security_buffer_length);
        let challenge = wire::field(&reply.message, offset.get(), len.get())?;
        let answer = credentials.answer(challenge, random()?);
        let (token, key) = answer.ok_or(Fault::Malformed("it sent no NTLM challenge"))?;

        let reply = self.set_up(&token, flags)?.expect(Status::SUCCESS)?;
        let granted = SessionFlags(
            reply
                .body::<SetupResponse>(RESPONSE_SIZE)?
                .session_flags
                .get(),
        );
        if granted.intersects(SessionFlags::IS_GUEST | SessionFlags::IS_NULL) {
            return Err(Fault::explained(
                "the server took the user for a guest, and guests cannot bind an RDMA channel",
                "the user's name and password, and `rsmbctl user list` on the server",
            ));
        }
        let from = self.derivation(&key, Purpose::Signing);
        let signer = match self.negotiated.signing {
            Some(SigningAlgorithm::HmacSha256) => Signer::hmac_sha256(from),
            _ => Signer::aes_cmac(from),
        };
        reply.verify(&signer)?;
        self.signer = Some(signer);
        Ok((key, granted))
    }

    fn set_up(&mut self, token: &[u8], flags: u8) -> Result<Reply> {
        let request = SetupRequest {
            structure_size: SetupRequest::SIZE.into(),
            flags,
            security_mode: SecurityMode::SIGNING_ENABLED.0 as u8,
            security_buffer_offset: ((HEADER_LEN + size_of::<SetupRequest>()) as u16).into(),
            security_buffer_length: (token.len() as u16).into(),
            ..SetupRequest::default()
        };
        self.submit(Command::SessionSetup, &[request.as_bytes(), token], 0)?;
        self.receive()
    }

    fn derivation<'a>(&'a self, key: &'a SessionKey, purpose: Purpose) -> Derivation<'a> {
        let (label, context) = purpose.inputs(Dialect::SMB311, &self.preauth);
        Derivation {
            key,
            label,
            context,
        }
    }
}
