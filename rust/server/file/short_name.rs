// SPDX-License-Identifier: GPL-2.0

//! Finding the file that a generated 8.3 name stands for.

use super::{security, Files};
use crate::{bytes::to_vec, error::Result, tree::Tree};
use kapi::vfs::{File, InodeKey, Mode, Path};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex,
    time::{Instant, Monotonic},
};
use proto::fscc::short_name::{may_be_generated, ShortName};

const TUNNEL_ENTRIES: usize = 64;
const TUNNEL_MILLIS: i64 = 15_000;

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

fn abbreviates(short: &[u8], long: &[u8]) -> bool {
    ShortName::of(long).is_some_and(|name| name.is(short))
}

impl Tunnel {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { entries <- new_mutex!(KVec::new()) })
    }

    fn remember(&self, directory: &Path, name: &[u8]) -> Result {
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

    fn recall(&self, directory: &Path, short: &[u8]) -> Result<Option<KVec<u8>>> {
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.since.elapsed().as_millis() < TUNNEL_MILLIS);
        let mut here = entries
            .iter()
            .filter(|entry| entry.directory == directory.inode_key());
        let found = here.find(|entry| abbreviates(short, &entry.name));
        found.map(|entry| to_vec(&entry.name)).transpose()
    }
}

/// The long name for `name`, which `directory` does not hold, if there is or just was one.
pub(crate) fn expand(
    files: &Files,
    tree: &Tree,
    directory: &Path,
    name: &[u8],
) -> Result<Option<KVec<u8>>> {
    // Whoever may not list a directory must not learn its long names this way.
    if !may_be_generated(name) || !security::may_list(files, tree, directory)? {
        return Ok(None);
    }
    let mut found = None;
    security::acting(tree, &[(directory, security::LIST)], || {
        File::open(directory, Mode::Read)?.read_directory(|entry| {
            found = abbreviates(name, entry.name).then(|| to_vec(entry.name));
            found.is_none()
        })
    })?;
    match found.transpose()? {
        Some(long) => files.tunnel.remember(directory, &long).map(|()| Some(long)),
        None => files.tunnel.recall(directory, name),
    }
}
