// SPDX-License-Identifier: GPL-2.0

//! Continuously available shares: getting changes to the disk before their replies, and keeping
//! the records of persistent opens in step with renames.
//!
//! `save` writes the records, and `create` makes persistent opens and brings them back.

mod save;

use super::close::Removal;
use crate::{
    backend::resolve,
    bytes::to_vec,
    error::Result,
    identity::Identity,
    services::{Wait, Waiter},
    state::{open::Open, persistence::Journal, store::Store, table::OpenTable},
    tree::Tree,
};
use core::pin::pin;
use kapi::{
    cred::Cred,
    task::Permit,
    vfs::{File, Kind, Mode, Path},
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use proto::file::{
    opens::Selection,
    persistent::{DIRECTORY_NAME, INNER_NAME, STREAM_MARK},
};

/// How long a stop waits for the records. They already have all that a client was told.
const STOP_TIME: Delta = Delta::from_secs(5);
const POLL_TIME: Delta = Delta::from_millis(5);

/// The journal of the shared `directory`, whose task starts with its first use.
pub(crate) fn journal(store: &Arc<Store>, directory: &[u8]) -> Result<Arc<Journal>> {
    let mut journals = store.journals.lock();
    if let Some(known) = journals.iter().find(|it| *it.directory == *directory) {
        return Ok(known.clone());
    }
    journals.reserve(1, GFP_KERNEL)?;
    let journal = Arc::pin_init(Journal::new(to_vec(directory)?), GFP_KERNEL)?;
    let task = save::run(store.clone(), journal.clone());
    store.spawner.spawn(task)?;
    journals.push(journal.clone(), GFP_KERNEL)?;
    Ok(journal)
}

/// Makes the directory for the records of the share at `root`, where the helper may not write. It is
/// immutable, so that those who may write there cannot move it or put another in its place.
pub fn provide_directory(store: &Store, root: &Path) -> kernel::error::Result {
    let provide = |parent: &Path, name| match parent.child(name) {
        Err(ENOENT) => Ok(parent.create_directory(name, 0o700)?.0),
        found => found,
    };
    store.backend.privileged.apply(|| {
        let outer = provide(root, DIRECTORY_NAME)?;
        let stat = outer.stat()?;
        // The helper refuses what is someone else's, and says why.
        if stat.immutable || !outer.is_directory() || stat.uid != 0 || stat.mode & 0o077 != 0 {
            return Ok(());
        }
        let inner = provide(&outer, INNER_NAME)?;
        Cred::pinning()?.apply(|| outer.make_immutable())?;
        for directory in [&inner, &outer, root] {
            File::open_created(directory, Mode::Read)?.sync()?;
        }
        Ok(())
    })
}

/// Has all records written once more before a stop, with the names and times of that moment.
pub fn save_all(store: &Store) {
    store.for_each_open(|open| {
        if open.is_persistent() && !open.is_stuck() {
            let _node = open.lock_node();
            open.mark();
        }
    });
    let start = Instant::<Monotonic>::now();
    let is_busy = || store.journals.lock().iter().any(|it| it.is_busy());
    while is_busy() && start.elapsed() < STOP_TIME {
        fsleep(POLL_TIME);
    }
}

/// The persistent open with this `id`, if `user` made it in the share of `tree`, on the client that
/// has `opens`.
pub fn open_of(
    store: &Store,
    tree: &Tree,
    id: u64,
    user: &Identity,
    opens: &OpenTable,
) -> Option<Arc<Open>> {
    store.open_by_id(id).filter(|open| {
        open.is_persistent()
            && open.tree.share.name == tree.share.name
            && open.tree.share.root == tree.share.root
            && open.origin.client == opens.client_guid
            && open.origin.user.is_same_user(user)
    })
}

fn sync_directory(store: &Store, directory: &Path) -> Result {
    let sync = || File::open_created(directory, Mode::Read)?.sync();
    match store.backend.privileged.apply(sync) {
        // The file system has no way to flush a directory.
        Err(EINVAL) => Ok(()),
        outcome => Ok(outcome?),
    }
}

impl Open {
    /// Whether a change to its file must be on the disk before the reply.
    #[inline]
    pub fn needs_stable_changes(&self) -> bool {
        self.tree.share.records.is_some() || self.node.journal.as_ref().is_some()
    }

    /// Gets a change to the file other than a write to the disk, where that is promised.
    #[inline]
    pub fn stabilize(&self) -> Result {
        match self.needs_stable_changes().then(|| self.path.kind()) {
            Some(Kind::File | Kind::Directory) => self.sync(),
            _ => Ok(()),
        }
    }

    fn sync_parent(&self) -> Result {
        if *self.entry() == self.tree.share.root {
            return Ok(());
        }
        sync_directory(&self.store, &self.entry().parent()?)
    }

    /// Like [`Self::stabilize`], after a close that has made `removal`.
    pub fn stabilize_close(&self, removal: Option<&Removal>) -> Result {
        match removal {
            _ if !self.needs_stable_changes() => Ok(()),
            Some(removal) => sync_directory(&self.store, removal.directory()),
            // It may have been removed all the same, while the close waited.
            None if self.is_delete_pending() => {
                if self.stream().is_some() {
                    self.privileged(|| File::open_created(&self.path, Mode::Read)?.sync())?;
                }
                self.sync_parent()
            }
            None => Ok(()),
        }
    }

    /// Has its record written again, after a change to its mode or to the times that it keeps.
    pub fn save_settings(&self) {
        if self.is_persistent() {
            let _node = self.lock_node();
            self.mark();
        }
    }
}

fn with_stream(mut path: KVec<u8>, stream: Option<&str>) -> Result<KVec<u8>> {
    if let Some(stream) = stream {
        path.push(STREAM_MARK, GFP_KERNEL)?;
        path.extend_from_slice(stream.as_bytes(), GFP_KERNEL)?;
    }
    Ok(path)
}

/// The path of `entry` in the share of `open`. Outside it, that is the root's, which is another
/// file than the record names.
fn path_in_share(open: &Open, entry: &Path) -> Result<KVec<u8>> {
    match entry.relative_to(&open.tree.share.root) {
        Err(ENOMEM) => Err(ENOMEM.into()),
        path => Ok(path.unwrap_or_default()),
    }
}

/// The name of `open` as its record has it.
fn stored_name(open: &Open) -> Result<KVec<u8>> {
    let (path, stream) = (path_in_share(open, open.entry())?, open.stream());
    with_stream(path, stream.as_ref().map(|it| it.text()))
}

/// Waits for other renames of the file of `open`, if that can have records. The turn lasts from
/// before the announcement until after [`finish_rename`].
pub async fn rename_turn<'a>(
    waiter: &mut dyn Waiter,
    open: &'a Open,
) -> Result<Option<Permit<'a>>> {
    if !open.needs_stable_changes() {
        return Ok(None);
    }
    let mut turn = open.node.rename_turn.try_acquire(1);
    if turn.is_none() {
        let taken = async { turn = Some(open.node.rename_turn.acquire(1).await) };
        waiter.wait_for(Wait::Announced, pin!(taken))?.await?;
    }
    Ok(turn)
}

/// Gives the records of the opens that `open` is about to rename both names, so that the file is
/// found whenever the power fails. An empty `path` means that only the stream gets a new name.
pub(super) fn announce_rename(open: &Open, path: &[u8], stream: Option<&str>) -> Result {
    let find = || resolve::parent(&open.store.backend, &open.tree, path);
    let place = (!path.is_empty()).then(|| open.tree.cred.apply(find));
    let place = place.transpose()?;
    let node = open.lock_node();
    for other in node
        .opens_in(Selection::ALL)
        .filter(|it| it.is_persistent())
    {
        let new = match &place {
            Some((directory, name)) if other.entry().is_same_entry(open.entry()) => {
                let mut path = path_in_share(other, directory)?;
                if !path.is_empty() {
                    path.push(b'/', GFP_KERNEL)?;
                }
                path.extend_from_slice(name, GFP_KERNEL)?;
                path
            }
            None if other.stream_id() == open.stream_id() => {
                with_stream(path_in_share(other, other.entry())?, stream)?
            }
            _ => continue,
        };
        let names = Arc::new([stored_name(other)?, new], GFP_KERNEL)?;
        other.mark_with(|entry| entry.rename = Some(names));
    }
    Ok(())
}

/// Gets a rename to the disk, and only then leaves the records with one name. Call it also after a
/// rename that has failed. One without a `turn` began before the file had records.
pub fn finish_rename(open: &Open, turn: Option<Permit<'_>>) -> Result {
    if !open.needs_stable_changes() {
        return Ok(());
    }
    open.stabilize()?;
    open.sync_parent()?;
    let node = open.lock_node();
    for other in node.opens_in(Selection::ALL) {
        other.mark_with(|entry| drop(entry.rename.take_if(|_| turn.is_some())));
    }
    Ok(())
}
