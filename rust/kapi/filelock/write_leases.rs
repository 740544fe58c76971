// SPDX-License-Identifier: GPL-2.0

//! The files with write leases, by directory.
//!
//! Nothing holds up a `stat`, and a backup skips a file that looks empty or unchanged. It opens the
//! directory first, though, so that is where it waits for the leases of the entries.

use crate::vfs::{InodeKey, Path};
use kernel::{new_mutex, prelude::*, rbtree::RBTree, sync::Mutex};

const SHARDS: usize = 64;

/// A directory and a file in it. `None` sorts before all files.
pub(super) type Key = (InodeKey, Option<InodeKey>);

/// The files that have a write lease, sharded by their directory.
#[pin_data]
pub(super) struct WriteLeases {
    #[pin]
    shards: [Mutex<RBTree<Key, Path>>; SHARDS],
}

impl WriteLeases {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_mutex!(RBTree::new())),
        })
    }

    fn shard(&self, directory: InodeKey) -> &Mutex<RBTree<Key, Path>> {
        &self.shards[directory.bucket(SHARDS)]
    }

    /// Lists `file` under the directory that it is in now.
    pub(super) fn insert(&self, file: &Path) -> Result<Key> {
        let key = (file.parent()?.inode_key(), Some(file.inode_key()));
        let mut shard = self.shard(key.0).lock();
        shard.try_create_and_insert(key, file.clone(), GFP_KERNEL)?;
        Ok(key)
    }

    pub(super) fn remove(&self, key: Key) {
        self.shard(key.0).lock().remove(&key);
    }

    /// Visits the files of `directory` with no lock held, until `visit` fails.
    pub(super) fn try_for_each(
        &self,
        directory: InodeKey,
        visit: impl Fn(&Path) -> Result,
    ) -> Result {
        let mut last = (directory, None);
        while let Some((key, file)) = self.after(last) {
            visit(&file)?;
            last = key;
        }
        Ok(())
    }

    fn after(&self, last: Key) -> Option<(Key, Path)> {
        let shard = self.shard(last.0).lock();
        let cursor = shard.cursor_lower_bound(&last)?;
        let (key, file) = match cursor.current() {
            (key, _) if *key == last => cursor.peek_next()?,
            first => first,
        };
        (key.0 == last.0).then(|| (*key, file.clone()))
    }
}
