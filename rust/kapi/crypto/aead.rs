// SPDX-License-Identifier: GPL-2.0

//! AES-GCM and AES-CCM through the crypto API, which alone reaches the accelerated code.

use super::bindings;
use crate::buffer::Buffer;
use core::{ops::Range, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    types::ScopeGuard,
};

/// An authentication tag.
pub type Tag = [u8; TAG_LEN];
const TAG_LEN: usize = 16;

/// A mode of AES.
#[derive(Clone, Copy)]
pub enum Mode {
    /// With a nonce of 12 bytes.
    Gcm,
    /// With a nonce of 11 bytes.
    Ccm,
}

impl Mode {
    /// The length of its nonces.
    pub fn nonce_len(self) -> usize {
        match self {
            Self::Gcm => 12,
            Self::Ccm => 11,
        }
    }
}

/// The IV and the tag of one request. They are on the heap, since a scatterlist cannot point at the
/// stack.
struct Scratch {
    iv: [u8; 16],
    tag: Tag,
}

/// A keyed cipher, which several threads may use at once.
///
/// # Invariants
///
/// It owns `transform`, which is synchronous and has a key and a tag size of [`TAG_LEN`].
pub struct Aead {
    transform: NonNull<bindings::crypto_aead>,
    mode: Mode,
}

// SAFETY: A transform belongs to no thread.
unsafe impl Send for Aead {}
// SAFETY: Once it is keyed, all changing state is in the requests.
unsafe impl Sync for Aead {}

impl Aead {
    /// Takes an AES key. This may load the algorithm's module.
    pub fn new(mode: Mode, key: &[u8]) -> Result<Self> {
        let name = match mode {
            Mode::Gcm => c"gcm(aes)",
            Mode::Ccm => c"ccm(aes)",
        };
        // SAFETY: `name` is a C string.
        let raw = from_err_ptr(unsafe { bindings::alloc_sync_aead(name.as_char_ptr()) })?;
        let transform = NonNull::new(raw).ok_or(ENOMEM)?;
        let this = Self { transform, mode };
        // SAFETY: The transform is valid and not shared, and `key` is valid for reads.
        unsafe {
            to_result(bindings::crypto_aead_setkey(
                raw,
                key.as_ptr(),
                key.len().try_into()?,
            ))?;
            to_result(bindings::crypto_aead_setauthsize(raw, TAG_LEN as u32))?;
        }
        Ok(this)
    }

    /// The mode that it was made with.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Encrypts `text` in place. The tag also covers `associated`, which lies before it.
    pub fn seal(
        &self,
        nonce: &[u8],
        buffer: &mut Buffer,
        associated: Range<usize>,
        text: Range<usize>,
    ) -> Result<Tag> {
        self.run(nonce, buffer, associated, text, None)
    }

    /// Undoes [`Self::seal`], or fails with `EBADMSG` and leaves `text` undefined.
    pub fn open(
        &self,
        nonce: &[u8],
        buffer: &mut Buffer,
        associated: Range<usize>,
        text: Range<usize>,
        tag: Tag,
    ) -> Result {
        self.run(nonce, buffer, associated, text, Some(tag))
            .map(drop)
    }

    fn run(
        &self,
        nonce: &[u8],
        buffer: &mut Buffer,
        associated: Range<usize>,
        text: Range<usize>,
        expected: Option<Tag>,
    ) -> Result<Tag> {
        let bounds = [
            associated.start,
            associated.end,
            text.start,
            text.end,
            buffer.len(),
        ];
        if !bounds.is_sorted() || nonce.len() != self.mode.nonce_len() {
            return Err(EINVAL);
        }
        // This keeps the sums of the lengths in range, here and in the algorithms.
        i32::try_from(buffer.len() + TAG_LEN)?;
        let (associated_len, text_len) = (associated.len() as u32, text.len() as u32);

        let (iv, tag) = ([0; 16], expected.unwrap_or_default());
        let mut scratch = KBox::new(Scratch { iv, tag }, GFP_KERNEL)?;
        match self.mode {
            Mode::Gcm => scratch.iv[..12].copy_from_slice(nonce),
            Mode::Ccm => {
                // RFC 3610: the size of the length field, less one, comes first.
                scratch.iv[0] = 3;
                scratch.iv[1..12].copy_from_slice(nonce);
            }
        }

        let pieces = Iterator::chain(buffer.segments(associated), buffer.segments(text));
        let count = pieces.clone().count() + 1;
        let mut list = KVVec::from_elem(bindings::scatterlist::default(), count, GFP_KERNEL)?;
        let list = list.as_mut_ptr();
        // SAFETY: The transform is valid.
        let request = unsafe { bindings::aead_request_alloc(self.transform.as_ptr()) };
        if request.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The request is ours, and finished when this function returns.
        let _free = ScopeGuard::new(|| unsafe { bindings::aead_request_free(request) });
        // SAFETY: `list` has `count` entries. They describe filled bytes of `buffer`, which is
        // borrowed exclusively, and then the tag, which is slab memory. The transform is
        // synchronous, so it is done with all of them when it returns.
        to_result(unsafe {
            bindings::sg_init_table(list, count as u32);
            for (index, piece) in pieces.enumerate() {
                bindings::sg_set_page(
                    list.add(index),
                    piece.bv_page,
                    piece.bv_len,
                    piece.bv_offset,
                );
            }
            let (iv, tag) = (&raw mut scratch.iv, &raw mut scratch.tag);
            bindings::sg_set_buf(list.add(count - 1), tag.cast(), TAG_LEN as u32);
            bindings::aead_request_set_sleepable(request);
            bindings::aead_request_set_ad(request, associated_len);
            if expected.is_some() {
                let len = text_len + TAG_LEN as u32;
                bindings::aead_request_set_in_place(request, list, len, iv.cast());
                bindings::crypto_aead_decrypt(request)
            } else {
                bindings::aead_request_set_in_place(request, list, text_len, iv.cast());
                bindings::crypto_aead_encrypt(request)
            }
        })?;
        Ok(scratch.tag)
    }
}

impl Drop for Aead {
    fn drop(&mut self) {
        // SAFETY: It owns the transform, and no request outlives its borrow.
        unsafe { bindings::crypto_free_aead(self.transform.as_ptr()) };
    }
}
