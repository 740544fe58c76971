// SPDX-License-Identifier: GPL-2.0

//! The server's side of NTLMv2 (MS-NLMP), and what the client's side shares with it.

pub mod client;
pub mod session;

use crate::{accounts::NtHash, text};
use chrono::Utc;
use hmac::{Hmac, Mac};
use md5::{Digest, Md5};
use proto::filetime::FileTime;
use rc4::{consts::U16, KeyInit, Rc4, StreamCipher};
use std::ops::Range;

const SIGNATURE: &[u8] = b"NTLMSSP\0";
const NEGOTIATE: u32 = 1;
const CHALLENGE: u32 = 2;
const AUTHENTICATE: u32 = 3;
/// Product 6.1, NTLM revision 15.
const OWN_VERSION: [u8; 8] = [6, 1, 0, 0, 0, 0, 0, 15];
const CHALLENGE_HEADER: usize = 56;
const SERVER_CHALLENGE: Range<usize> = 24..32;
const MIC: Range<usize> = 72..88;
/// NTProofStr and the fixed part of NTLMv2_CLIENT_CHALLENGE.
const RESPONSE_HEADER: usize = 44;
/// The first message is kept for the MIC, before anyone has authenticated.
const MAX_NEGOTIATE: usize = 1024;

// MS-NLMP 2.2.2.5
const UNICODE: u32 = 0x1;
const OEM: u32 = 0x2;
const REQUEST_TARGET: u32 = 0x4;
const SIGN: u32 = 0x10;
const SEAL: u32 = 0x20;
const NTLM: u32 = 0x200;
const ALWAYS_SIGN: u32 = 0x8000;
const TARGET_TYPE_DOMAIN: u32 = 0x1_0000;
const TARGET_TYPE_SERVER: u32 = 0x2_0000;
const EXTENDED_SECURITY: u32 = 0x8_0000;
const TARGET_INFO: u32 = 0x80_0000;
const VERSION: u32 = 0x200_0000;
const BITS_128: u32 = 0x2000_0000;
const KEY_EXCHANGE: u32 = 0x4000_0000;
const BITS_56: u32 = 0x8000_0000;
const ALWAYS: u32 = REQUEST_TARGET | NTLM | ALWAYS_SIGN | TARGET_INFO;
const IF_ASKED: u32 = SIGN | SEAL | EXTENDED_SECURITY | VERSION | BITS_128 | KEY_EXCHANGE | BITS_56;

// MS-NLMP 2.2.2.1
const AV_END: u16 = 0;
const AV_COMPUTER: u16 = 1;
const AV_DOMAIN: u16 = 2;
const AV_DNS_COMPUTER: u16 = 3;
const AV_DNS_DOMAIN: u16 = 4;
const AV_FLAGS: u16 = 6;
const AV_TIMESTAMP: u16 = 7;
const AV_FLAG_MIC: u32 = 2;

type Key = [u8; 16];

pub fn is_message(token: &[u8]) -> bool {
    token.starts_with(SIGNATURE)
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The payload that the length and offset at `at` describe.
fn field(message: &[u8], at: usize) -> Option<&[u8]> {
    match u16_at(message, at)?.into() {
        0 => Some(&[]),
        length => message
            .get(u32_at(message, at + 4)? as usize..)?
            .get(..length),
    }
}

fn descriptor(length: usize, offset: usize) -> Vec<u8> {
    let length = (length as u16).to_le_bytes();
    [&length[..], &length, &(offset as u32).to_le_bytes()].concat()
}

fn hmac(key: &Key, parts: &[&[u8]]) -> Hmac<Md5> {
    let mac = <Hmac<Md5> as Mac>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().fold(mac, |mac, part| mac.chain_update(part))
}

fn digest(mac: Hmac<Md5>) -> Key {
    mac.finalize().into_bytes().into()
}

fn rc4(key: &Key, data: &mut [u8]) {
    Rc4::<U16>::new(key.into()).apply_keystream(data);
}

fn timestamp() -> [u8; 8] {
    let now = FileTime::from_unix(Utc::now().timestamp(), 0);
    now.0.to_le_bytes()
}

/// How the server names itself. A controller refuses a response that was made for other names.
pub struct Target<'a> {
    pub name: &'a str,
    pub host: &'a str,
    /// A member's workgroup and realm.
    pub domain: Option<(&'a str, &'a str)>,
}

fn target_info(target: &Target) -> Vec<u8> {
    let (name, host) = (target.name, target.host);
    let own = (name, host.split_once('.').map_or(host, |(_, rest)| rest));
    let (domain, dns_domain) = target.domain.unwrap_or(own);
    let pairs = [
        (AV_DOMAIN, text::to_utf16(domain)),
        (AV_COMPUTER, text::to_utf16(name)),
        (AV_DNS_DOMAIN, text::to_utf16(dns_domain)),
        (AV_DNS_COMPUTER, text::to_utf16(host)),
        // Clients protect the exchange with a MIC only if they are given the time.
        (AV_TIMESTAMP, timestamp().into()),
        (AV_END, Vec::new()),
    ];
    let encode = |(id, value): (u16, Vec<u8>)| {
        [
            &id.to_le_bytes()[..],
            &(value.len() as u16).to_le_bytes(),
            &value,
        ]
        .concat()
    };
    pairs.into_iter().flat_map(encode).collect()
}

/// An exchange that waits for the client's AUTHENTICATE_MESSAGE.
pub struct Challenge {
    negotiate: Vec<u8>,
    pub message: Vec<u8>,
    flags: u32,
}

impl Challenge {
    /// MS-NLMP 3.2.5.1.1
    pub fn new(negotiate: &[u8], nonce: [u8; 8], server: &Target) -> Option<Self> {
        if !is_message(negotiate)
            || u32_at(negotiate, 8)? != NEGOTIATE
            || negotiate.len() > MAX_NEGOTIATE
        {
            return None;
        }
        let asked = u32_at(negotiate, 12)?;
        let (kind, name) = match server.domain {
            Some((workgroup, _)) => (TARGET_TYPE_DOMAIN, workgroup),
            None => (TARGET_TYPE_SERVER, server.name),
        };
        let (encoding, target) = match asked & UNICODE {
            0 => (OEM, name.into()),
            _ => (UNICODE, text::to_utf16(name)),
        };
        let flags = ALWAYS | kind | encoding | asked & IF_ASKED;
        let info = target_info(server);
        let message = [
            SIGNATURE,
            &CHALLENGE.to_le_bytes(),
            &descriptor(target.len(), CHALLENGE_HEADER),
            &flags.to_le_bytes(),
            &nonce,
            &[0; 8],
            &descriptor(info.len(), CHALLENGE_HEADER + target.len()),
            &if flags & VERSION != 0 {
                OWN_VERSION
            } else {
                [0; 8]
            },
            &target,
            &info,
        ];
        Some(Self {
            negotiate: negotiate.into(),
            message: message.concat(),
            flags,
        })
    }

    pub fn response<'a>(&'a self, message: &'a [u8]) -> Option<Response<'a>> {
        if !is_message(message) || u32_at(message, 8)? != AUTHENTICATE {
            return None;
        }
        let text = |at| {
            field(message, at).map(|bytes| match self.flags & UNICODE {
                0 => bytes.iter().copied().map(char::from).collect(),
                _ => text::from_utf16(bytes),
            })
        };
        Some(Response {
            challenge: self,
            message,
            lm: field(message, 12)?,
            nt: field(message, 20)?,
            has_mic: claims_mic(field(message, 20)?)?,
            domain: text(28)?,
            user: text(36)?,
            workstation: text(44)?,
            encrypted_key: field(message, 52)?,
            flags: self.flags & u32_at(message, 60)?,
        })
    }
}

/// What a client claims; nothing in it is verified yet.
pub struct Response<'a> {
    challenge: &'a Challenge,
    message: &'a [u8],
    lm: &'a [u8],
    nt: &'a [u8],
    has_mic: bool,
    pub domain: String,
    pub user: String,
    pub workstation: String,
    encrypted_key: &'a [u8],
    flags: u32,
}

impl Response<'_> {
    pub fn is_anonymous(&self) -> bool {
        self.user.is_empty() && self.nt.is_empty() && matches!(self.lm, [] | [0])
    }

    pub fn is_version_2(&self) -> bool {
        self.nt.len() >= RESPONSE_HEADER
    }

    /// The key of a logon without a password, whose base key is all zeros.
    pub fn null_key(&self) -> Key {
        self.exported_key([0; 16])
    }

    /// MS-NLMP 3.2.5.1.2 and 3.3.2
    pub fn verify(&self, hash: &NtHash) -> Option<Keys> {
        let (proof, blob) = self
            .nt
            .split_at_checked(16)
            .filter(|_| self.is_version_2())?;
        let nonce = &self.challenge.message[SERVER_CHALLENGE];
        // Clients differ in which letters they raise, and some leave the domain out.
        let users = [
            text::upper(&self.user),
            self.user.to_ascii_uppercase(),
            self.user.to_uppercase(),
        ];
        let mut salts = users
            .iter()
            .flat_map(|user| [format!("{user}{}", self.domain), user.clone()]);
        let key = salts.find_map(|salt| {
            let key = digest(hmac(hash, &[&text::to_utf16(&salt)]));
            hmac(&key, &[nonce, blob])
                .verify_slice(proof)
                .is_ok()
                .then_some(key)
        })?;
        self.keys(digest(hmac(&key, &[proof])))
    }

    /// The server's challenge and the response to it, for a controller to check.
    pub fn proof(&self) -> (&[u8], &[u8]) {
        (&self.challenge.message[SERVER_CHALLENGE], self.nt)
    }

    /// The keys that follow from the session base key; None if the MIC is wrong.
    pub fn keys(&self, base: Key) -> Option<Keys> {
        let session = self.exported_key(base);
        let has_mic = self.has_mic;
        if has_mic {
            let (message, negotiate) = (self.message, &self.challenge.negotiate);
            let challenge = &self.challenge.message;
            let (before, after) = (message.get(..MIC.start)?, message.get(MIC.end..)?);
            let expected = hmac(&session, &[negotiate, challenge, before, &[0; 16], after]);
            expected.verify_slice(&message[MIC]).ok()?;
        }
        Some(Keys {
            session,
            flags: self.flags,
            has_mic,
        })
    }

    fn exported_key(&self, base: Key) -> Key {
        match Key::try_from(self.encrypted_key) {
            Ok(mut key) if self.flags & KEY_EXCHANGE != 0 => {
                rc4(&base, &mut key);
                key
            }
            _ => base,
        }
    }
}

/// Whether a response says that there is a MIC; None if its pairs are malformed. The proof covers
/// the pairs, so nobody on the way can strip the claim.
fn claims_mic(response: &[u8]) -> Option<bool> {
    let (mut rest, mut flags) = (response.get(RESPONSE_HEADER..).unwrap_or_default(), 0);
    while let Some(id) = u16_at(rest, 0).filter(|&id| id != AV_END) {
        let value;
        (value, rest) = rest.get(4..)?.split_at_checked(u16_at(rest, 2)?.into())?;
        if id == AV_FLAGS {
            flags |= u32_at(value, 0)?;
        }
    }
    Some(flags & AV_FLAG_MIC != 0)
}

/// The session key of a verified logon, and what signs with it.
pub struct Keys {
    pub session: Key,
    flags: u32,
    pub has_mic: bool,
}

impl Keys {
    pub fn can_sign(&self) -> bool {
        self.flags & EXTENDED_SECURITY != 0 && self.flags & (SIGN | SEAL) != 0
    }

    /// The server's first signature, which is the only one that SMB needs.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        let direction = "server-to-client";
        let mut checksum = digest(self.checksum(direction, message));
        self.seal(direction, &mut checksum[..8]);
        [&[1, 0, 0, 0], &checksum[..8], &[0; 4]].concat()
    }

    /// Checks the client's first signature (MS-NLMP 3.4.4.2).
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let direction = "client-to-server";
        let Ok([1, 0, 0, 0, mut checksum @ .., 0, 0, 0, 0]) = <[u8; 16]>::try_from(signature)
        else {
            return false;
        };
        self.seal(direction, &mut checksum);
        self.checksum(direction, message)
            .verify_truncated_left(&checksum)
            .is_ok()
    }

    fn checksum(&self, direction: &str, message: &[u8]) -> Hmac<Md5> {
        hmac(
            &subkey(&self.session, direction, "signing"),
            &[&[0; 4], message],
        )
    }

    fn seal(&self, direction: &str, checksum: &mut [u8]) {
        let length = match self.flags {
            flags if flags & KEY_EXCHANGE == 0 => return,
            flags if flags & BITS_128 != 0 => 16,
            flags if flags & BITS_56 != 0 => 7,
            _ => 5,
        };
        rc4(
            &subkey(&self.session[..length], direction, "sealing"),
            checksum,
        );
    }
}

/// MS-NLMP 3.4.5.2 and 3.4.5.3
fn subkey(key: &[u8], direction: &str, purpose: &str) -> Key {
    let constant = format!("session key to {direction} {purpose} key magic constant\0");
    Md5::new_with_prefix(key)
        .chain_update(constant)
        .finalize()
        .into()
}
