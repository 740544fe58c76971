// SPDX-License-Identifier: GPL-2.0

//! Leases and byte-range locks that other users of a file respect.

bindings!("filelock");

mod lease;
mod range;
mod write_leases;

pub use lease::{Lease, OwnOpens, Recaller, Recalls};

/// The strength of a lease or lock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// It excludes nobody.
    Unlocked,
    /// It excludes writers.
    Read,
    /// It excludes everyone.
    Write,
}

impl Level {
    fn code(self) -> u8 {
        (match self {
            Self::Unlocked => bindings::F_UNLCK,
            Self::Read => bindings::F_RDLCK,
            Self::Write => bindings::F_WRLCK,
        }) as u8
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
mod tests;
