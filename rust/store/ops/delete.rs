// SPDX-License-Identifier: GPL-2.0

//! Delete-pending links and streams, which go with their last open (MS-FSA 2.1.5.5, 2.1.5.15.3).

use super::streams;
use crate::{
    backend::{dangling, dos, place::unlink, recycle, stream},
    error::Result,
    retry::{with_retries, Attempt, Backoff, Retry},
    services::Waiter,
    state::{
        node::{Locked, State},
        notify,
        open::Open,
        store::Store,
    },
    tree::Tree,
};
use kapi::{
    errno::ENOTEMPTY,
    task::{race, sleep},
    vfs::{File, Mode, Path},
};
use kernel::{
    prelude::*,
    sync::{atomic::Release, Arc},
};
use proto::{
    access::Access,
    file::opens::{Selection, DEFAULT_STREAM},
    fscc::Attributes,
    smb2::Guid,
    xattr::large::STORE_NAME,
    Status,
};

/// An entry that was removed.
pub(crate) struct Removed {
    pub(crate) directory: Path,
    /// The directory lease whose client knows of it.
    pub(crate) exempt: Option<Guid>,
}

/// Whether deleting what `doomed` refers to deletes what `other` refers to.
fn covers(doomed: &Open, other: &Open) -> bool {
    match doomed.stream_id() {
        DEFAULT_STREAM => doomed.entry().is_same_entry(other.entry()),
        stream => stream == other.stream_id(),
    }
}

/// The opens among which are all that `doomed` covers.
fn candidates(doomed: &Open) -> Selection {
    match doomed.stream_id() {
        DEFAULT_STREAM => Selection::ALL,
        stream => Selection::stream(stream),
    }
}

fn is_same_target(first: &Open, second: &Open) -> bool {
    covers(first, second) && covers(second, first)
}

pub(crate) fn require_empty(open: &Open) -> Result {
    let mut is_empty = true;
    open.privileged(|| {
        File::open(&open.path, Mode::Read)?.read_directory(|entry| {
            is_empty = matches!(entry.name, b"." | b".." | STORE_NAME)
                || open.tree.share.hides_sidecar(entry.name);
            is_empty
        })
    })?;
    if is_empty || dangling::holds_only_dangling_links(&open.store.backend, &open.tree, &open.path)?
    {
        return Ok(());
    }
    Err(Status::DIRECTORY_NOT_EMPTY.into())
}

/// Removes the entry of `doomed`, with the streams and resource forks that go with it.
fn remove_entry(doomed: &Open) -> Attempt {
    let (store, tree, entry) = (&doomed.store, &doomed.tree, doomed.entry());
    let host = stream::Host {
        path: entry,
        ..doomed.host()
    };
    let (sidecar, keys) = (host.find_sidecar()?, host.keys_of_last_link());
    match unlink(&store.backend, tree, entry) {
        Err(ENOTEMPTY) => {
            require_empty(doomed)?;
            host.remove_hidden_entries()?;
            dangling::remove_dangling_links(&store.backend, tree, entry)?;
            unlink(&store.backend, tree, entry)?;
        }
        Ok(_) | Err(ENOENT) => {}
        Err(error) => return Err(error.into()),
    }
    host.release(&keys);
    match sidecar.map(|sidecar| unlink(&store.backend, tree, &sidecar)) {
        // Another attempt would not find the fork, since its file is gone.
        Some(Err(error)) if error != ENOENT => Err(Retry::Failed(error.into())),
        _ => Ok(()),
    }
}

/// Breaks the leases of a directory of the recycle bin, in a task that holds no file's lock.
fn bin_changed(store: &Arc<Store>, directory: &Path) {
    if store.node(directory).is_some() {
        let (own, directory) = (store.clone(), directory.clone());
        // Without it, clients only see the bin as it was for longer.
        let _ = store
            .spawner
            .spawn(async move { own.directory_changed(&directory, None) });
    }
}

/// Moves the entry to the recycle bin or removes it. Returns its directory, unless it was gone.
fn dispose(doomed: &Open) -> Attempt<Option<Path>> {
    let (tree, entry) = (&doomed.tree, doomed.entry());
    if entry.is_unlinked() {
        return Ok(None);
    }
    let directory = entry.parent()?;
    tree.cred.apply(|| {
        if !recycle::keep(&doomed.store.backend, tree, entry, &|it| {
            bin_changed(&doomed.store, it)
        })? {
            remove_entry(doomed)?;
        }
        Ok(Some(directory))
    })
}

/// Finishes a deletion that has to wait for an NFS client or a local lease. The link stays
/// delete-pending meanwhile, so nobody opens a file that is about to go. `closer` is the id of the
/// open whose CLOSE waits for the result.
async fn remove_later(doomed: Arc<Open>, closer: u64) {
    let (store, mut backoff) = (&doomed.store, Backoff::default());
    loop {
        race(sleep(backoff.next_delay()), store.backend.stopping.wait()).await;
        let mut node = doomed.lock_node();
        let outcome = match dispose(&doomed) {
            Err(Retry::Recall) if !backoff.is_exhausted() && !store.backend.stopping.is_set() => {
                continue
            }
            outcome => outcome.map_err(Retry::into_error),
        };
        node.doomed.retain(|other| other.id != doomed.id);
        node.failed_removal = outcome.as_ref().err().map(|&error| (closer, error));
        node.announce_progress();
        drop(node);
        match outcome {
            Ok(Some(directory)) => store.directory_changed(&directory, None),
            Ok(None) => {}
            Err(error) => doomed.log_failure("delete", error),
        }
        return;
    }
}

impl State {
    /// Whether the link `entry`, or the stream with this id, is delete-pending.
    pub(crate) fn is_doomed(&self, entry: &Path, stream: u64) -> bool {
        self.doomed.iter().any(|doomed| match doomed.stream_id() {
            DEFAULT_STREAM => doomed.entry().is_same_entry(entry),
            own => own == stream,
        })
    }

    fn publish_doom(&self) {
        for open in self.opens_in(Selection::ALL) {
            open.delete_pending
                .store(self.is_doomed(open.entry(), open.stream_id()), Release);
        }
    }
}

impl Locked<'_> {
    pub(crate) fn doom(&mut self, open: &Arc<Open>) -> Result {
        let removes_directory = open.is_directory() && open.link.is_none();
        if removes_directory {
            require_empty(open)?;
        }
        if !self.doomed.iter().any(|doomed| {
            is_same_target(doomed, open) && (doomed.tree.is_posix || !open.tree.is_posix)
        }) {
            self.doomed.push(open.clone(), GFP_KERNEL)?;
            self.publish_doom();
        }
        if removes_directory {
            notify::delete_pending(self.store, &open.path);
        }
        Ok(())
    }

    fn reprieve(&mut self, open: &Open) {
        self.doomed.retain(|doomed| !is_same_target(doomed, open));
        self.publish_doom();
    }

    /// Asks other clients to close the handles that they only cache to what `open` refers to.
    pub(crate) fn evict_from_link(&mut self, open: &Open) -> Attempt {
        self.evict(candidates(open), open.lease_id, |other| {
            covers(open, &other.open)
        })
        .map(drop)
    }

    /// Asks for a retry until what `closed` made delete-pending is gone, or someone keeps it open.
    /// It fails if the postponed deletion did.
    pub(crate) fn await_removal(&mut self, closed: &Open) -> Attempt {
        if let Some((_, error)) = self.failed_removal.take_if(|(id, _)| *id == closed.id) {
            return Err(error.into());
        }
        self.evict_from_link(closed)?;
        match self.abandoned(closed) {
            Some(_) => Err(Retry::Break(self.ticket())),
            None => Ok(()),
        }
    }

    /// The delete-pending link or stream whose last open was `closed`. A POSIX unlink waits for no
    /// other open.
    fn abandoned(&self, closed: &Open) -> Option<Arc<Open>> {
        let is_open = |doomed: &Open| {
            if doomed.tree.is_posix {
                self.handle(doomed).is_ok()
            } else {
                self.opens_in(candidates(doomed))
                    .any(|open| covers(doomed, open))
            }
        };
        self.doomed
            .iter()
            .find(|doomed| covers(doomed, closed) && !is_open(doomed))
            .cloned()
    }

    /// Deletes the stream and the link that only `closed` kept.
    pub(crate) fn remove_abandoned(&mut self, closed: &Open) -> Result<Option<Removed>> {
        let (mut outcome, mut postponed) = (Ok(None), None);
        while let Some(doomed) = self.abandoned(closed) {
            self.doomed.retain(|other| other.id != doomed.id);
            self.publish_doom();
            let exempt = closed
                .parent_key
                .filter(|_| closed.parent_key == doomed.parent_key);
            if let Some(name) = doomed.stream() {
                let removed = streams::remove(&doomed, &name);
                removed
                    .iter()
                    .for_each(|()| notify::stream_removed(self.store, &doomed));
                outcome = removed.and(outcome);
                continue;
            }
            match dispose(&doomed) {
                Ok(Some(directory)) => outcome = Ok(Some(Removed { directory, exempt })),
                Ok(None) => {}
                Err(Retry::Recall) => postponed = Some(doomed),
                Err(retry) => outcome = Err(retry.into_error()),
            }
        }
        if let Some(doomed) = postponed {
            self.doomed.reserve(1, GFP_KERNEL)?;
            let task = remove_later(doomed.clone(), closed.id);
            closed.store.spawner.spawn(task)?;
            self.doomed.push(doomed, GFP_KERNEL)?;
        }
        outcome
    }
}

/// Fails for what can never be deleted. `entry` is `None` for a named stream.
pub(crate) fn require_deletable(
    tree: &Tree,
    entry: Option<&Path>,
    attributes: Attributes,
) -> Result {
    let is_fixed = entry.is_some_and(|entry| *entry == tree.share.root || entry.is_mount_root());
    if is_fixed || attributes.contains(Attributes::READONLY) {
        Err(Status::CANNOT_DELETE.into())
    } else {
        Ok(())
    }
}

/// Fails if `entry` cannot be deleted, because of its resource fork or for lack of a recycle bin.
/// Few programs look at the result of CLOSE. Call it once the user is known to have the right.
pub(crate) fn prepare(store: &Arc<Store>, tree: &Tree, entry: &Path) -> Result {
    if entry.is_unlinked() {
        return Ok(());
    }
    let host = stream::Host {
        backend: &store.backend,
        tree,
        path: entry,
    };
    if let Some(sidecar) = host.find_sidecar()? {
        tree.cred.apply(|| sidecar.permit_removal())?;
    }
    recycle::prepare(&store.backend, tree, entry, &|it| bin_changed(store, it))
}

/// Makes the link or the stream of `open` delete-pending, or takes that back.
pub async fn set_disposition(waiter: &mut dyn Waiter, open: &Arc<Open>, delete: bool) -> Result {
    open.require(Access::DELETE)?;
    if !delete {
        open.lock_node().reprieve(open);
        return Ok(());
    }
    let attributes = dos::binding_attributes(&open.tree, &open.path, &open.path.stat()?)?;
    let entry = (open.stream_id() == DEFAULT_STREAM).then(|| open.entry());
    // The attributes of a link's target do not protect the link.
    let is_link = entry.is_some() && open.link.is_some();
    require_deletable(&open.tree, entry, attributes.when(!is_link))?;
    entry.map_or(Ok(()), |entry| prepare(&open.store, &open.tree, entry))?;
    with_retries(waiter, || {
        let mut node = open.lock_node();
        node.handle(open)?;
        node.evict_from_link(open)?;
        Ok(node.doom(open)?)
    })
    .await
}
