// SPDX-License-Identifier: GPL-2.0

//! A session on one connection: message ids, credits, signatures and encryption (MS-SMB2 3.2.4.1).

use super::{fault::require, logon::Session, random, Fault, Negotiated, Result};
use proto::{
    smb2::{
        self,
        keys::PreauthHash,
        transform::{self, TransformHeader},
        Command, EmptyBody, Header, HeaderFlags, SIGNATURE,
    },
    wire::Wire,
    Status,
};
use serde::Serialize;
use smb_crypto::Signer;
use std::{collections::HashMap, rc::Rc};
use zerocopy::IntoBytes;

/// The data that one credit pays for.
pub const CREDIT_BYTES: usize = 64 << 10;
const WANTED_CREDITS: usize = 512;
/// Some servers grant only a few more credits with each reply.
const MAX_ECHOES: usize = 32;

/// What carries whole SMB2 messages.
pub trait Transport {
    fn send(&mut self, message: &[u8]) -> Result;
    fn receive(&mut self) -> Result<Vec<u8>>;
}

/// What protects a request and its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protection {
    Plain,
    Signed,
    Encrypted,
}

/// A final reply, decrypted and verified.
pub struct Reply {
    pub header: Header,
    /// With the header.
    pub message: Vec<u8>,
}

impl Reply {
    pub fn expect(self, expected: Status) -> Result<Self> {
        match Status(self.header.status.get()) {
            status if status == expected => Ok(self),
            status => Err(Fault::Refused(status)),
        }
    }

    pub fn body<T: Wire>(&self, structure_size: u16) -> Result<&T> {
        Ok(smb2::body(&self.message, structure_size)?)
    }

    pub(super) fn verify(&self, signer: &Signer) -> Result {
        let mut unsigned = self.message.clone();
        unsigned[SIGNATURE].fill(0);
        let is_valid =
            self.header.is_signed() && signer.verifies(&unsigned, &self.header.signature);
        require(is_valid, "its reply is not signed with the session's key")
    }
}

/// One connection to the server, and the session on it.
pub struct Channel<T> {
    pub transport: T,
    pub negotiated: Negotiated,
    /// That of the requests from now on.
    pub protection: Protection,
    pub(super) session_id: u64,
    pub(super) tree_id: u32,
    pub(super) session: Option<Rc<Session>>,
    pub(super) signer: Option<Signer>,
    pub(super) preauth: PreauthHash,
    credits: usize,
    next_id: u64,
    in_flight: HashMap<u64, Command>,
}

impl<T: Transport> Channel<T> {
    pub(super) fn new(transport: T) -> Self {
        Self {
            transport,
            negotiated: Negotiated::default(),
            protection: Protection::Plain,
            session_id: 0,
            tree_id: 0,
            session: None,
            signer: None,
            preauth: [0; 64],
            credits: 1,
            next_id: 0,
            in_flight: HashMap::new(),
        }
    }

    /// The data that the credits at hand pay for.
    pub fn allowance(&self) -> usize {
        self.credits * CREDIT_BYTES
    }

    /// Asks for credits until it has enough for large requests, or gets no more.
    pub fn gather_credits(&mut self) -> Result {
        let mut before = 0;
        for _ in 0..MAX_ECHOES {
            if self.credits >= WANTED_CREDITS || self.credits <= before {
                break;
            }
            before = self.credits;
            self.call(Command::Echo, &[EmptyBody::VALUE.as_bytes()], 0)?;
        }
        Ok(())
    }

    /// One request, which must succeed. `payload` is the data that it moves in either direction.
    pub(super) fn call(
        &mut self,
        command: Command,
        body: &[&[u8]],
        payload: usize,
    ) -> Result<Reply> {
        let id = self.submit(command, body, payload)?;
        loop {
            // Others are late replies to requests that were given up.
            let reply = self.receive()?;
            if reply.header.message_id.get() == id {
                return reply.expect(Status::SUCCESS);
            }
        }
    }

    /// Sends a request, and returns its message id.
    pub(super) fn submit(
        &mut self,
        command: Command,
        body: &[&[u8]],
        payload: usize,
    ) -> Result<u64> {
        let charge = payload.div_ceil(CREDIT_BYTES).max(1);
        self.credits = self.credits.checked_sub(charge).ok_or_else(|| {
            let check = "\"smb2 max credits\", and whether the server is short of memory";
            Fault::explained("the server grants too few credits", check)
        })?;
        let (id, is_signed) = (self.next_id, self.protection == Protection::Signed);
        let wanted = if self.in_flight.is_empty() {
            WANTED_CREDITS.saturating_sub(self.credits).max(charge)
        } else {
            charge
        };
        let header = Header {
            credit_charge: (charge as u16).into(),
            credits: (wanted as u16).into(),
            flags: HeaderFlags::SIGNED.when(is_signed).0.into(),
            tree_id: self.tree_id.into(),
            session_id: self.session_id.into(),
            ..Header::from_server(command, id)
        };
        self.next_id += charge as u64;
        self.in_flight.insert(id, command);

        let mut message = [header.as_bytes(), &body.concat()].concat();
        if let Some(signer) = self.signer.as_ref().filter(|_| is_signed) {
            let signature = signer.sign(&message);
            message[SIGNATURE].copy_from_slice(&signature);
        }
        if matches!(command, Command::Negotiate | Command::SessionSetup) {
            self.preauth = smb_crypto::extend_hash(&self.preauth, &message);
        }
        if self.protection == Protection::Encrypted {
            message = self.encrypt(message)?;
        }
        self.transport.send(&message)?;
        Ok(id)
    }

    /// The next final reply to any request in flight (MS-SMB2 3.2.5.1).
    pub(super) fn receive(&mut self) -> Result<Reply> {
        loop {
            let mut message = self.transport.receive()?;
            let is_encrypted = transform::is_encrypted(&message);
            if is_encrypted {
                message = self.decrypt(message)?;
            }
            let header =
                *Header::parse(&message).ok_or(Fault::Malformed("its reply is not SMB2"))?;
            let (id, status) = (header.message_id.get(), Status(header.status.get()));
            let is_awaited = header.flags().contains(HeaderFlags::SERVER_TO_REDIR)
                && self.in_flight.get(&id).map(|it| it.code()) == Some(header.command.get());
            require(is_awaited, "its reply answers no request")?;
            self.credits += usize::from(header.credits.get());
            if status == Status::PENDING && header.async_id().is_some() {
                continue;
            }
            self.in_flight.remove(&id);
            let reply = Reply { header, message };
            // An error ends the test whoever sent it, and a logon brings the key for its own reply.
            let needs_proof = status == Status::SUCCESS
                && header.command() != Some(Command::SessionSetup)
                && self.protection != Protection::Plain;
            if let Some(signer) = self
                .signer
                .as_ref()
                .filter(|_| needs_proof && !is_encrypted)
            {
                require(
                    self.protection == Protection::Signed,
                    "its reply is not encrypted",
                )?;
                reply.verify(signer)?;
            }
            return Ok(reply);
        }
    }

    /// MS-SMB2 3.1.4.3
    fn encrypt(&self, mut message: Vec<u8>) -> Result<Vec<u8>> {
        let key = &self.ciphers()?.outgoing;
        let mut nonce: [u8; 16] = random()?;
        nonce[key.nonce_len()..].fill(0);
        let mut header = TransformHeader::new(self.session_id, nonce, message.len())?;
        let tag = key.encrypt(
            &nonce,
            &header.as_bytes()[transform::ASSOCIATED],
            &mut message,
        );
        header.signature = tag.ok_or(Status::INTERNAL_ERROR)?;
        Ok([header.as_bytes(), &message].concat())
    }

    fn decrypt(&self, mut message: Vec<u8>) -> Result<Vec<u8>> {
        let header = TransformHeader::parse(&message).ok_or(Status::INVALID_PARAMETER)?;
        let mut inner = message.split_off(transform::LEN);
        let (key, associated) = (&self.ciphers()?.incoming, &message[transform::ASSOCIATED]);
        let is_valid = key.decrypt(&header.nonce, associated, &mut inner, &header.signature);
        require(is_valid, "its reply does not decrypt")?;
        Ok(inner)
    }
}
