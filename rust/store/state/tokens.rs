// SPDX-License-Identifier: GPL-2.0

//! The tokens of offloaded copies that were read from one open.

use super::token_budget::GrantedClaim;
use crate::error::Result;
use kapi::{crypto, task::Latch, vfs::File};
use kernel::{prelude::*, sync::Arc};

/// Clients never give a token back, so a further one displaces the oldest.
const MAX_PER_OPEN: usize = 16;

/// The data of a range, as it was when it was read.
pub(crate) struct Frozen {
    /// An unnamed file that shares the blocks of the range.
    pub(crate) file: File,
    /// Where the range begins in `file`.
    pub(crate) start: u64,
    /// In whole sectors. What `file` lacks of the last one is zeros.
    pub(crate) length: u64,
    /// Whether the source ended within the range, so that only zeros can follow.
    pub(crate) ends_file: bool,
}

/// One token. Its open's list, its timer and the writes that use it hold it.
#[pin_data]
pub(crate) struct Token {
    pub(crate) secret: [u8; 32],
    pub(crate) data: Frozen,
    #[pin]
    pub(crate) displaced: Latch,
    _claim: GrantedClaim,
}

impl Token {
    pub(crate) fn new(data: Frozen, claim: GrantedClaim) -> Result<Arc<Self>> {
        let token = pin_init!(Self {
            secret: kapi::system::random(),
            data,
            displaced <- Latch::new(),
            _claim: claim,
        });
        Ok(Arc::pin_init(token, GFP_KERNEL)?)
    }
}

/// The valid tokens of an open, oldest first.
#[derive(Default)]
pub(crate) struct Tokens(KVec<Arc<Token>>);

impl Tokens {
    pub(crate) fn add(&mut self, token: Arc<Token>) -> Result {
        if self.0.len() >= MAX_PER_OPEN {
            if let Ok(oldest) = self.0.remove(0) {
                oldest.displaced.set();
            }
        }
        Ok(self.0.push(token, GFP_KERNEL)?)
    }

    pub(crate) fn remove(&mut self, token: &Arc<Token>) {
        self.0.retain(|it| !Arc::ptr_eq(it, token));
    }

    pub(crate) fn find(&self, secret: &[u8]) -> Option<Arc<Token>> {
        self.0
            .iter()
            .find(|it| crypto::equal(&it.secret, secret))
            .cloned()
    }
}
