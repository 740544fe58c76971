// SPDX-License-Identifier: GPL-2.0

//! Limits on the tokens of offloaded copies.
//!
//! A token keeps blocks that its source may give up, and no disk quota counts them. So tokens are
//! bounded by number, by size and by the free space, and no user can have them all.

use crate::{error::Result, identity::Identity, services::Meter};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::Status;

const MAX_TOKENS: usize = 1024;
const MAX_TOKENS_OF_USER: usize = 256;
/// Room for three copies of large files, whose handles keep 4 GiB of used tokens each.
const MAX_BYTES_OF_USER: u64 = 16 << 30;
/// The parts of a file system's free space that the tokens of all users, and of one, may stand for.
const FREE_SPACE_DIVISOR: u64 = 2;
const FREE_SPACE_DIVISOR_OF_USER: u64 = 4;

/// What one token counts for.
pub(crate) struct Claim {
    pub(crate) user: Arc<Identity>,
    /// The file system of its blocks.
    pub(crate) device: u32,
    pub(crate) bytes: u64,
}

impl Claim {
    /// Whether it can be granted beside `granted`, on a file system that has `free` bytes.
    fn fits(&self, granted: &[Arc<Self>], free: u64) -> bool {
        let is_own = |it: &Self| it.user.is_same_user(&self.user);
        let is_here = |it: &Self| it.device == self.device;
        let bytes_with = |counts: &dyn Fn(&Self) -> bool| {
            let counted = granted.iter().filter(|it| counts(it));
            counted.fold(self.bytes, |sum, it| sum.saturating_add(it.bytes))
        };
        granted.len() < MAX_TOKENS
            && granted.iter().filter(|it| is_own(it)).count() < MAX_TOKENS_OF_USER
            && bytes_with(&is_own) <= MAX_BYTES_OF_USER
            && bytes_with(&is_here) <= free / FREE_SPACE_DIVISOR
            && bytes_with(&|it| is_own(it) && is_here(it)) <= free / FREE_SPACE_DIVISOR_OF_USER
    }
}

/// The claims of all tokens of one server.
#[pin_data]
pub(crate) struct TokenBudget {
    #[pin]
    granted: Mutex<KVec<Arc<Claim>>>,
    meter: Arc<dyn Meter>,
}

impl TokenBudget {
    pub(super) fn new(meter: &Arc<dyn Meter>) -> impl PinInit<Self> {
        let meter = meter.clone();
        pin_init!(Self {
            granted <- new_mutex!(KVec::new()),
            meter,
        })
    }
}

/// A claim that counts in its budget until this is dropped.
pub(crate) struct GrantedClaim {
    budget: Arc<TokenBudget>,
    claim: Arc<Claim>,
}

impl GrantedClaim {
    /// Beyond a limit, this fails with the status that makes a client copy in another way.
    pub(crate) fn new(budget: &Arc<TokenBudget>, claim: Claim, free: u64) -> Result<Self> {
        let claim = Arc::new(claim, GFP_KERNEL)?;
        let mut granted = budget.granted.lock();
        if !claim.fits(&granted, free) {
            return Err(budget.meter.refuse(Status::OFFLOAD_READ_FILE_NOT_SUPPORTED));
        }
        granted.push(claim.clone(), GFP_KERNEL)?;
        let budget = budget.clone();
        Ok(Self { budget, claim })
    }
}

impl Drop for GrantedClaim {
    fn drop(&mut self) {
        let mut granted = self.budget.granted.lock();
        granted.retain(|it| !Arc::ptr_eq(it, &self.claim));
    }
}
