// SPDX-License-Identifier: GPL-2.0

//! Key derivation, signing and encryption (MS-SMB2 3.1.4.1 to 3.1.4.3).

use crate::{connection::Negotiated, error::Result};
use core::ops::Range;
use kapi::{
    buffer::Buffer,
    crypto::{self, Aead, AesCmac, HmacSha256, Mode, Secret, Tag},
    system::random,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use proto::{
    smb2::{
        keys::{PreauthHash, Purpose},
        negotiate::{Cipher, SigningAlgorithm},
    },
    wire::narrow,
    Status,
};

const SESSION_KEY_LEN: usize = 16;
const NO_SUCH_RANGE: Status = Status::INTERNAL_ERROR;

/// Derives a key by SP 800-108 in counter mode. One round of HMAC-SHA256 gives all that is needed.
fn derive(key: &[u8], (label, context): (&[u8], &[u8]), len: usize) -> Result<Secret<32>> {
    let bits: u32 = narrow(len.saturating_mul(8))?;
    let input = [
        &1u32.to_be_bytes(),
        label,
        &[0],
        context,
        &bits.to_be_bytes(),
    ];
    Ok(HmacSha256::new(key).compute(&input))
}

fn prefix(key: &[u8], len: usize) -> &[u8] {
    key.get(..len).unwrap_or(key)
}

/// Nonces that never repeat under one key. They start at random, because below 3.1.1 the keys
/// depend on the logon's key alone, and two logons can have the same.
struct Nonces {
    count: Atomic<u64>,
    salt: u16,
}

impl Nonces {
    fn new() -> Self {
        Self {
            count: Atomic::new(u64::from_ne_bytes(random())),
            salt: u16::from_ne_bytes(random()),
        }
    }

    /// The next nonce. Any prefix of 11 bytes or more is unique. Its ninth byte sets it apart from
    /// the nonces of signed headers.
    fn next(&self) -> [u8; 16] {
        let count = u128::from(self.count.fetch_add(1, Relaxed));
        (u128::from(self.salt) << 72 | 0x81 << 64 | count).to_le_bytes()
    }
}

/// A signing algorithm with its key.
enum Algorithm {
    Hmac(HmacSha256),
    Cmac(AesCmac),
    Gmac(Aead),
}

/// A signing key, ready for use.
pub(crate) struct Signer {
    algorithm: Algorithm,
    nonces: Nonces,
}

impl Signer {
    pub(crate) fn new(
        negotiated: &Negotiated,
        full_key: &[u8],
        preauth: &PreauthHash,
    ) -> Result<Arc<Self>> {
        let session_key = prefix(full_key, SESSION_KEY_LEN);
        let inputs = Purpose::Signing.inputs(negotiated.dialect, preauth);
        let derived = derive(session_key, inputs, SESSION_KEY_LEN)?;
        let key = if negotiated.dialect.is_smb3() {
            prefix(&*derived, SESSION_KEY_LEN)
        } else {
            session_key
        };
        let algorithm = match negotiated.signing {
            SigningAlgorithm::HmacSha256 => Algorithm::Hmac(HmacSha256::new(key)),
            SigningAlgorithm::AesCmac => Algorithm::Cmac(AesCmac::new(key)?),
            SigningAlgorithm::AesGmac => Algorithm::Gmac(Aead::new(Mode::Gcm, key)?),
        };
        let nonces = Nonces::new();
        Ok(Arc::new(Self { algorithm, nonces }, GFP_KERNEL)?)
    }

    /// A fresh nonce for placed data, and the length of it that the algorithm uses.
    pub(crate) fn new_nonce(&self) -> ([u8; 16], usize) {
        match self.algorithm {
            Algorithm::Gmac(_) => (self.nonces.next(), Mode::Gcm.nonce_len()),
            _ => ([0; 16], 0),
        }
    }

    /// The signature of `range`. Only GMAC uses the nonce.
    pub(crate) fn sign(
        &self,
        buffer: &mut Buffer,
        range: Range<usize>,
        nonce: &[u8],
    ) -> Result<Tag> {
        let bytes = buffer.get(range.clone()).ok_or(NO_SUCH_RANGE)?;
        Ok(match &self.algorithm {
            Algorithm::Hmac(hmac) => *hmac.compute(&[bytes]).first_chunk().ok_or(NO_SUCH_RANGE)?,
            Algorithm::Cmac(cmac) => cmac.compute(buffer, range)?,
            Algorithm::Gmac(gcm) => gcm.seal(nonce, buffer, range.clone(), range.end..range.end)?,
        })
    }

    pub(crate) fn verify(
        &self,
        buffer: &mut Buffer,
        range: Range<usize>,
        nonce: &[u8],
        signature: &[u8],
    ) -> Result<bool> {
        Ok(crypto::equal(&self.sign(buffer, range, nonce)?, signature))
    }
}

/// A session's two keyed ciphers, which all of its channels share.
pub(crate) struct Ciphers {
    pub(crate) outgoing: Aead,
    pub(crate) incoming: Aead,
    nonces: Nonces,
}

impl Ciphers {
    pub(crate) fn new(
        negotiated: &Negotiated,
        cipher: Cipher,
        full_key: &[u8],
        preauth: &PreauthHash,
    ) -> Result<Self> {
        let mode = if cipher.is_gcm() {
            Mode::Gcm
        } else {
            Mode::Ccm
        };
        let len = cipher.key_len();
        let keyed = |purpose: Purpose| -> Result<Aead> {
            let key = derive(
                prefix(full_key, len),
                purpose.inputs(negotiated.dialect, preauth),
                len,
            )?;
            Ok(Aead::new(mode, prefix(&*key, len))?)
        };
        Ok(Self {
            outgoing: keyed(Purpose::ServerToClient)?,
            incoming: keyed(Purpose::ClientToServer)?,
            nonces: Nonces::new(),
        })
    }

    pub(crate) fn new_nonce(&self) -> [u8; 16] {
        self.nonces.next()
    }

    /// The part of a nonce field that the cipher uses.
    pub(crate) fn used<'a>(&self, nonce: &'a [u8; 16]) -> &'a [u8] {
        prefix(nonce, self.incoming.mode().nonce_len())
    }
}
