// SPDX-License-Identifier: GPL-2.0

//! The tunnel cache, which keeps a long name while its file is replaced by its short name.

use crate::{bytes::to_vec, error::Result};
use kapi::vfs::{InodeKey, Path};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex,
    time::{Instant, Monotonic},
};
use proto::fscc::short_name::ShortName;

const TUNNEL_ENTRIES: usize = 64;

const TUNNEL_MILLIS: i64 = 15_000;

/// A long name, and when it was last reached by its short one.
struct Remembered {
    directory: InodeKey,
    name: KVec<u8>,
    since: Instant<Monotonic>,
}

/// The long names that were lately reached by their short ones. An old program saves a file by
/// deleting and creating its short name, and the file must keep its long one (MS-FSA 2.1.1.2).
#[pin_data]
pub(crate) struct Tunnel {
    #[pin]
    entries: Mutex<KVec<Remembered>>,
}

pub(super) fn abbreviates(short: &[u8], long: &[u8]) -> bool {
    ShortName::of(long).is_some_and(|name| name.is(short))
}

impl Tunnel {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { entries <- new_mutex!(KVec::new()) })
    }

    pub(super) fn remember(&self, directory: &Path, name: &[u8]) -> Result {
        let (directory, name, since) = (directory.inode_key(), to_vec(name)?, Instant::now());
        let mut entries = self.entries.lock();
        if entries.len() == TUNNEL_ENTRIES {
            let _ = entries.remove(0);
        }
        Ok(entries.push(
            Remembered {
                directory,
                name,
                since,
            },
            GFP_KERNEL,
        )?)
    }

    pub(super) fn recall(&self, directory: &Path, short: &[u8]) -> Result<Option<KVec<u8>>> {
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.since.elapsed().as_millis() < TUNNEL_MILLIS);
        let mut here = entries
            .iter()
            .filter(|entry| entry.directory == directory.inode_key());
        let found = here.find(|entry| abbreviates(short, &entry.name));
        found.map(|entry| to_vec(&entry.name)).transpose()
    }
}
