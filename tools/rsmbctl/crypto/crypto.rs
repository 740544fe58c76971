// SPDX-License-Identifier: GPL-2.0

//! The signatures and ciphers of SMB 3.1.1 (MS-SMB2 3.1.4), on RustCrypto.
//!
//! This is a crate with no generic interface so that a debug build can optimise it alone.

#![forbid(unsafe_code)]

use aes::{Aes128, Aes256};
use aes_gcm::{
    aead::{
        consts::{U11, U16},
        generic_array::{typenum::Unsigned, GenericArray},
        AeadInPlace, KeyInit,
    },
    Aes128Gcm, Aes256Gcm,
};
use ccm::Ccm;
use cmac::Cmac;
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256, Sha512};

pub type SessionKey = [u8; 16];
pub type Tag = [u8; 16];

/// The pre-authentication hash after one more message.
pub fn extend_hash(hash: &[u8; 64], message: &[u8]) -> [u8; 64] {
    Sha512::new_with_prefix(hash)
        .chain_update(message)
        .finalize()
        .into()
}

fn hmac(key: &[u8]) -> Hmac<Sha256> {
    Mac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// What a key is derived from.
#[derive(Clone, Copy)]
pub struct Derivation<'a> {
    pub key: &'a SessionKey,
    pub label: &'a [u8],
    pub context: &'a [u8],
}

impl Derivation<'_> {
    /// MS-SMB2 3.1.4.2. No key is longer than one block.
    fn keyed<T: KeyInit>(self) -> T {
        let bits = 8 * T::KeySize::U32;
        let block = hmac(self.key)
            .chain_update(1u32.to_be_bytes())
            .chain_update(self.label)
            .chain_update([0])
            .chain_update(self.context)
            .chain_update(bits.to_be_bytes())
            .finalize()
            .into_bytes();
        T::new(GenericArray::from_slice(&block[..T::key_size()]))
    }
}

/// A signing key.
#[derive(Clone)]
pub struct Signer(Algorithm);

#[derive(Clone)]
enum Algorithm {
    Cmac(Box<Cmac<Aes128>>),
    Hmac(Box<Hmac<Sha256>>),
}

/// A key of 128 bits, for HMAC, whose own key size is that of a block.
struct ShortKey([u8; 16]);

impl aes::cipher::KeySizeUser for ShortKey {
    type KeySize = U16;
}

impl KeyInit for ShortKey {
    fn new(key: &GenericArray<u8, U16>) -> Self {
        Self((*key).into())
    }
}

impl Signer {
    pub fn aes_cmac(from: Derivation<'_>) -> Self {
        Self(Algorithm::Cmac(Box::new(from.keyed())))
    }

    pub fn hmac_sha256(from: Derivation<'_>) -> Self {
        Self(Algorithm::Hmac(Box::new(hmac(&from.keyed::<ShortKey>().0))))
    }

    pub fn sign(&self, data: &[u8]) -> Tag {
        fn sign(mac: &(impl Mac + Clone), data: &[u8]) -> Tag {
            let whole = mac.clone().chain_update(data).finalize().into_bytes();
            std::array::from_fn(|index| whole[index])
        }
        match &self.0 {
            Algorithm::Cmac(mac) => sign(&**mac, data),
            Algorithm::Hmac(mac) => sign(&**mac, data),
        }
    }

    pub fn verifies(&self, data: &[u8], tag: &Tag) -> bool {
        fn verifies(mac: &(impl Mac + Clone), data: &[u8], tag: &Tag) -> bool {
            let mac = mac.clone().chain_update(data);
            mac.verify_truncated_left(tag).is_ok()
        }
        match &self.0 {
            Algorithm::Cmac(mac) => verifies(&**mac, data, tag),
            Algorithm::Hmac(mac) => verifies(&**mac, data, tag),
        }
    }
}

/// The key of a cipher, for one direction. It uses as much of a nonce as it needs.
pub trait CipherKey {
    fn nonce_len(&self) -> usize;
    fn encrypt(&self, nonce: &[u8; 16], associated: &[u8], data: &mut [u8]) -> Option<Tag>;
    fn decrypt(&self, nonce: &[u8; 16], associated: &[u8], data: &mut [u8], tag: &Tag) -> bool;
}

impl<T: AeadInPlace<TagSize = U16>> CipherKey for T {
    fn nonce_len(&self) -> usize {
        T::NonceSize::USIZE
    }

    fn encrypt(&self, nonce: &[u8; 16], associated: &[u8], data: &mut [u8]) -> Option<Tag> {
        let nonce = GenericArray::from_slice(&nonce[..self.nonce_len()]);
        let tag = self.encrypt_in_place_detached(nonce, associated, data);
        tag.ok().map(Into::into)
    }

    fn decrypt(&self, nonce: &[u8; 16], associated: &[u8], data: &mut [u8], tag: &Tag) -> bool {
        let nonce = GenericArray::from_slice(&nonce[..self.nonce_len()]);
        self.decrypt_in_place_detached(nonce, associated, data, tag.into())
            .is_ok()
    }
}

pub fn aes_128_ccm(from: Derivation<'_>) -> Box<dyn CipherKey> {
    Box::new(from.keyed::<Ccm<Aes128, U16, U11>>())
}

pub fn aes_256_ccm(from: Derivation<'_>) -> Box<dyn CipherKey> {
    Box::new(from.keyed::<Ccm<Aes256, U16, U11>>())
}

pub fn aes_128_gcm(from: Derivation<'_>) -> Box<dyn CipherKey> {
    Box::new(from.keyed::<Aes128Gcm>())
}

pub fn aes_256_gcm(from: Derivation<'_>) -> Box<dyn CipherKey> {
    Box::new(from.keyed::<Aes256Gcm>())
}
