// SPDX-License-Identifier: GPL-2.0

//! The kernel's hashes, message authentication codes and authenticated ciphers.

bindings!("crypto");

mod aead;
mod cmac;

pub use aead::{Aead, Mode, Tag};
pub use cmac::AesCmac;

use core::ops::{Deref, DerefMut};

/// Key material, which is wiped when it is dropped.
pub struct Secret<const N: usize>([u8; N]);

impl<const N: usize> Secret<N> {
    /// The first `N` of `bytes`, padded with zeros.
    pub fn new(bytes: &[u8]) -> Self {
        let mut secret = Self([0; N]);
        secret
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        secret
    }
}

impl<const N: usize> Deref for Secret<N> {
    type Target = [u8; N];

    fn deref(&self) -> &[u8; N] {
        &self.0
    }
}

impl<const N: usize> DerefMut for Secret<N> {
    fn deref_mut(&mut self) -> &mut [u8; N] {
        &mut self.0
    }
}

impl<const N: usize> Drop for Secret<N> {
    fn drop(&mut self) {
        // SAFETY: Zeros are valid bytes.
        unsafe { wipe(&mut self.0) };
    }
}

/// # Safety
///
/// All zeros are a valid `T`.
unsafe fn wipe<T>(value: &mut T) {
    // SAFETY: `value` is valid for writes of its size, and stays valid by the caller's guarantee.
    unsafe { bindings::memzero_explicit(core::ptr::from_mut(value).cast(), size_of::<T>()) };
}

/// Compares in a time that depends only on the lengths.
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        // SAFETY: Both are valid for reads of that length.
        && unsafe { bindings::__crypto_memneq(a.as_ptr().cast(), b.as_ptr().cast(), a.len()) } == 0
}

/// SHA-256.
pub fn sha256(data: &[u8]) -> [u8; 32] {
    let mut digest = [0; 32];
    // SAFETY: `data` is valid for reads, and `digest` has the digest's size.
    unsafe { bindings::sha256(data.as_ptr(), data.len(), digest.as_mut_ptr()) };
    digest
}

/// SHA-512 of `parts`, one after the other.
pub fn sha512(parts: &[&[u8]]) -> [u8; 64] {
    let (mut context, mut digest) = (bindings::sha512_ctx::default(), [0; 64]);
    // SAFETY: The context is initialised first, the parts are valid for reads, and `digest` has
    // the digest's size.
    unsafe {
        bindings::sha512_init(&mut context);
        for part in parts {
            bindings::sha512_update(&mut context, part.as_ptr(), part.len());
        }
        bindings::sha512_final(&mut context, digest.as_mut_ptr());
    }
    digest
}

/// HMAC-SHA256 with its key prepared.
pub struct HmacSha256(bindings::hmac_sha256_key);

impl HmacSha256 {
    /// Takes a key of any length.
    pub fn new(key: &[u8]) -> Self {
        let mut this = Self(Default::default());
        // SAFETY: `key` is valid for reads.
        unsafe { bindings::hmac_sha256_preparekey(&mut this.0, key.as_ptr(), key.len()) };
        this
    }

    /// The code of `parts`, one after the other.
    pub fn compute(&self, parts: &[&[u8]]) -> Secret<32> {
        let (mut context, mut code) = (bindings::hmac_sha256_ctx::default(), Secret([0; 32]));
        // SAFETY: The key is prepared, the context is initialised first, the parts are valid for
        // reads, and `code` has the digest's size.
        unsafe {
            bindings::hmac_sha256_init(&mut context, &self.0);
            for part in parts {
                bindings::hmac_sha256_update(&mut context, part.as_ptr(), part.len());
            }
            bindings::hmac_sha256_final(&mut context, code.as_mut_ptr());
        }
        code
    }
}

impl Drop for HmacSha256 {
    fn drop(&mut self) {
        // SAFETY: It holds only integers.
        unsafe { wipe(&mut self.0) };
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
mod tests;
