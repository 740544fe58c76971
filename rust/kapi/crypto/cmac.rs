// SPDX-License-Identifier: GPL-2.0

//! AES-CMAC through the kernel's library.
//!
//! On x86 that library claims and releases the vector registers for each block, which costs four
//! times as much as the block. So there the kernel's AES-CBC makes the chaining value of a long
//! message, and the library goes on from that.

use super::{bindings, wipe, Tag};
use crate::buffer::Buffer;
use core::{ops::Range, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
};

const BLOCK_LEN: usize = size_of::<Tag>();
/// Below this, setting up a request costs more than it saves.
const MIN_CHAINED: usize = 512;

/// A keyed AES-CBC, which several threads may use at once.
///
/// # Invariants
///
/// It owns the transform.
struct Cbc(NonNull<bindings::crypto_sync_skcipher>);

// SAFETY: A transform belongs to no thread.
unsafe impl Send for Cbc {}
// SAFETY: Once it is keyed, all changing state is in the requests.
unsafe impl Sync for Cbc {}

/// Room for ciphertext that is not needed. It is wiped, since it would help to forge a code.
struct Scratch(KVec<u8>);

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: The vector has room for that many bytes.
        unsafe { bindings::memzero_explicit(self.0.as_mut_ptr().cast(), self.0.capacity()) };
    }
}

impl Cbc {
    fn new(key: &[u8]) -> Result<Self> {
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::crypto_alloc_sync_skcipher(c"cbc(aes)".as_char_ptr(), 0, 0) };
        let this = Self(NonNull::new(from_err_ptr(raw)?).ok_or(ENOMEM)?);
        // SAFETY: The transform is valid and not shared, and `key` is valid for reads.
        to_result(unsafe {
            bindings::sync_skcipher_setkey(raw, key.as_ptr(), key.len().try_into()?)
        })?;
        Ok(this)
    }

    /// Advances `chaining` over `range` of `buffer`, which is filled and is whole blocks.
    fn chain(&self, buffer: &Buffer, range: Range<usize>, chaining: &mut Tag) -> Result {
        let mut scratch = Scratch(KVec::with_capacity(range.len().min(PAGE_SIZE), GFP_KERNEL)?);
        let (mut segments, mut left) = (buffer.segments(range.clone()), range.len());
        while left != 0 {
            // A page's worth of bytes lies in at most two pieces.
            let first = segments.next_of_at_most(PAGE_SIZE).ok_or(EINVAL)?;
            let second = segments.next_of_at_most(PAGE_SIZE - first.bv_len as usize);
            let pieces = [first, second.unwrap_or_default()];
            let len = (pieces[0].bv_len + pieces[1].bv_len) as usize;
            if len != left.min(PAGE_SIZE) {
                return Err(EINVAL);
            }
            left -= len;
            // SAFETY: The transform is valid and synchronous. The pieces are filled bytes of `buffer`
            // and are only read. The scratch is slab memory with room for as many.
            to_result(unsafe {
                let (to, iv) = (scratch.0.as_mut_ptr().cast(), chaining.as_mut_ptr());
                bindings::sync_skcipher_encrypt(self.0.as_ptr(), pieces.as_ptr(), to, iv)
            })?;
        }
        Ok(())
    }
}

impl Drop for Cbc {
    fn drop(&mut self) {
        // SAFETY: It owns the transform, and no request outlives its borrow.
        unsafe { bindings::free_sync_skcipher(self.0.as_ptr()) };
    }
}

/// AES-CMAC with its key expanded.
pub struct AesCmac {
    key: KBox<bindings::aes_cmac_key>,
    cbc: Option<Cbc>,
}

impl AesCmac {
    /// Takes an AES key. This may load an algorithm's module.
    pub fn new(key: &[u8]) -> Result<Self> {
        let mut this = Self {
            key: KBox::new(Default::default(), GFP_KERNEL)?,
            cbc: None,
        };
        // SAFETY: `key` is valid for reads; a wrong length is refused.
        to_result(unsafe {
            bindings::aes_cmac_preparekey(&mut *this.key, key.as_ptr(), key.len())
        })?;
        if cfg!(CONFIG_X86) {
            // The library needs no help to be right, so a kernel may lack the algorithm.
            this.cbc = Cbc::new(key).ok();
        }
        Ok(this)
    }

    /// The code of `range` of `buffer`.
    pub fn compute(&self, buffer: &Buffer, range: Range<usize>) -> Result<Tag> {
        let (mut rest, mut code) = (buffer.get(range.clone()).ok_or(EINVAL)?, Tag::default());
        if let Some(cbc) = self.cbc.as_ref().filter(|_| rest.len() >= MIN_CHAINED) {
            // The last block is the library's.
            let len = (rest.len() - 1) / BLOCK_LEN * BLOCK_LEN;
            match cbc.chain(buffer, range.start..range.start + len, &mut code) {
                Ok(()) => rest = &rest[len..],
                // The library needs no memory.
                Err(_) => code = Tag::default(),
            }
        }
        // SAFETY: The key is prepared, `rest` is valid for reads, and `code` is one block.
        unsafe {
            bindings::aes_cmac_finish(&*self.key, rest.as_ptr(), rest.len(), code.as_mut_ptr())
        };
        Ok(code)
    }
}

impl Drop for AesCmac {
    fn drop(&mut self) {
        // SAFETY: It holds only integers.
        unsafe { wipe(&mut *self.key) };
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
#[kunit_tests(rsmbd_cmac)]
mod tests {
    use super::*;

    #[test]
    fn long_messages_get_the_code_of_the_library_alone() -> Result {
        let (chained, mut plain) = (AesCmac::new(&[7; 16])?, AesCmac::new(&[7; 16])?);
        assert_eq!(plain.cbc.take().is_some(), cfg!(CONFIG_X86));
        let mut text = Buffer::new();
        for number in 0..40_000u32 {
            text.append(&number.to_le_bytes())?;
        }
        for start in [0, 52, 65_535] {
            for len in [511, 512, 513, 528, 4096, 4097, 4112, 4113, 80_000, 80_001] {
                let range = start..start + len;
                assert_eq!(
                    chained.compute(&text, range.clone())?,
                    plain.compute(&text, range)?
                );
            }
        }
        Ok(())
    }
}
