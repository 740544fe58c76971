// SPDX-License-Identifier: GPL-2.0

//! Continuously available shares: getting changes to the disk before their replies, and keeping
//! the records of persistent opens in step with renames.
//!
//! `save` writes the records, and `create` makes persistent opens and brings them back.

mod save;

use super::close::Removal;
use crate::{
    backend::{resolve, stream},
    bytes::to_vec,
    error::Result,
    identity::Identity,
    services::{Wait, Waiter},
    state::{
        node::Locked,
        open::Open,
        persistence::{Journal, Renaming},
        store::Store,
        table::OpenTable,
    },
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

/// Runs `restore`, unless a stop has begun. A stop would make opens fail that have to stay.
pub fn restoring(
    store: &Store,
    restore: impl FnOnce() -> kernel::error::Result,
) -> kernel::error::Result {
    match &mut *store.restores.lock() {
        (running, true) => *running = running.saturating_add(1),
        (_, false) => return Err(ESRCH),
    }
    let outcome = restore();
    let (running, _) = &mut *store.restores.lock();
    *running = running.saturating_sub(1);
    outcome
}

/// Begins a stop: waits for the restores that are under way, and refuses further ones.
pub fn end_restoring(store: &Store) {
    store.restores.lock().1 = false;
    while store.restores.lock().0 != 0 {
        fsleep(POLL_TIME);
    }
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

fn with_stream(mut path: KVec<u8>, stream: Option<&stream::Name>) -> Result<KVec<u8>> {
    if let Some(stream) = stream {
        path.push(STREAM_MARK, GFP_KERNEL)?;
        path.extend_from_slice(stream.text().as_bytes(), GFP_KERNEL)?;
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
    with_stream(path, stream.as_deref())
}

/// The right to rename the file of an open. It lasts from before the announcement until after
/// [`finish_rename`].
pub struct RenameTurn<'a> {
    open: &'a Open,
    _permit: Permit<'a>,
}

impl Drop for RenameTurn<'_> {
    fn drop(&mut self) {
        let ended = self.open.lock_node().renaming.take();
        drop(ended);
    }
}

/// Waits for other renames of the file of `open`, if that can have records.
pub async fn rename_turn<'a>(
    waiter: &mut dyn Waiter,
    open: &'a Open,
) -> Result<Option<RenameTurn<'a>>> {
    if !open.needs_stable_changes() {
        return Ok(None);
    }
    let mut permit = open.node.rename_turn.try_acquire(1);
    if permit.is_none() {
        let taken = async { permit = Some(open.node.rename_turn.acquire(1).await) };
        waiter.wait_for(Wait::Announced, pin!(taken))?.await?;
    }
    Ok(permit.map(|_permit| RenameTurn { open, _permit }))
}

/// Gives the record of `other` both names, if a rename of what it refers to is under way.
pub(super) fn join_rename(node: &Locked<'_>, other: &Open) -> Result {
    let Some(Renaming {
        open,
        places,
        streams,
    }) = node.renaming.as_deref()
    else {
        return Ok(());
    };
    let link_name = |(directory, name): &(Path, KVec<u8>)| {
        let mut path = path_in_share(other, directory)?;
        if !path.is_empty() {
            path.push(b'/', GFP_KERNEL)?;
        }
        path.extend_from_slice(name, GFP_KERNEL)?;
        with_stream(path, other.stream().as_deref())
    };
    let stream_name = |stream: &Option<Arc<stream::Name>>| {
        with_stream(path_in_share(other, other.entry())?, stream.as_deref())
    };
    let [old, new] = match places {
        Some(places) if other.entry().is_same_entry(open.entry()) => {
            places.each_ref().map(link_name)
        }
        None if other.stream_id() == open.stream_id() => streams.each_ref().map(stream_name),
        _ => return Ok(()),
    };
    let names = Arc::new([old?, new?], GFP_KERNEL)?;
    other.mark_with(|entry| entry.rename = Some(names));
    Ok(())
}

/// Gives the records of the opens that `open` is about to rename both names, so that the file is
/// found whenever the power fails. An empty `path` means that only the stream gets a new name.
pub(super) fn announce_rename(
    open: &Arc<Open>,
    path: &[u8],
    stream: Option<stream::Name>,
) -> Result {
    let places = || -> Result<_> {
        let find = || resolve::parent(&open.store.backend, &open.tree, path);
        let ((directory, name), entry) = (open.tree.cred.apply(find)?, open.entry());
        let old = (entry.parent()?, resolve::name_of(entry)?);
        Ok([old, (directory, to_vec(name)?)])
    };
    let stream = stream.map(|it| Arc::new(it, GFP_KERNEL)).transpose()?;
    let renaming = Renaming {
        open: open.clone(),
        places: (!path.is_empty()).then(places).transpose()?,
        streams: [open.stream(), stream],
    };
    let renaming = KBox::new(renaming, GFP_KERNEL)?;
    let mut node = open.lock_node();
    node.renaming = Some(renaming);
    let mut recorded = node
        .opens_in(Selection::ALL)
        .filter(|it| it.is_persistent());
    recorded.try_for_each(|other| join_rename(&node, other))
}

/// Gets a rename to the disk, and only then leaves the records with one name. Call it also after a
/// rename that has failed. One without a `turn` began before the file had records.
pub fn finish_rename(open: &Open, turn: Option<RenameTurn<'_>>) -> Result {
    if !open.needs_stable_changes() {
        return Ok(());
    }
    open.stabilize()?;
    open.sync_parent()?;
    let mut node = open.lock_node();
    let ended = node.renaming.take_if(|_| turn.is_some());
    for other in node.opens_in(Selection::ALL) {
        other.mark_with(|entry| drop(entry.rename.take_if(|_| turn.is_some())));
    }
    drop(node);
    drop(ended);
    Ok(())
}
