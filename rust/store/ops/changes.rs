// SPDX-License-Identifier: GPL-2.0

//! Change notifications, filtered to what the client could also find by listing.

pub use crate::state::{
    notify::watch,
    watch::{
        batch::Batch,
        queue::{Outcome, Settings, Turn, Watch},
    },
};

use crate::{
    backend::{security, symlink::names_in},
    error::Result,
    share::ShareOptions,
    state::{open::Open, watch::batch::Change},
};
use kapi::vfs::Path;
use proto::{names, notify::List, wire::Sink, Status};

/// Appends the changes that the user may see. `NOTIFY_ENUM_DIR` says that some were lost, or that
/// what decides on them is gone.
pub fn encode<S: Sink>(open: &Open, batch: &Batch, sink: &mut S) -> Result {
    let viewer = Viewer { open };
    let mut list = List::default();
    // Changes come in runs from one directory.
    let (mut names, mut directory) = (&[][..], Some(open.path.clone()));
    for change in batch.changes().ok_or(Status::NOTIFY_ENUM_DIR)? {
        if change.directory != names {
            names = change.directory;
            directory = viewer.descend(names).map_err(|_| Status::NOTIFY_ENUM_DIR)?;
        }
        let Some(directory) = &directory else {
            continue;
        };
        if viewer
            .sees(directory, change.name)
            .map_err(|_| Status::NOTIFY_ENUM_DIR)?
        {
            list.push(sink, change.action, |sink| put_name(&change, sink))?;
        }
    }
    Ok(())
}

fn put_name(change: &Change<'_>, sink: &mut impl Sink) -> proto::Result {
    if !change.directory.is_empty() {
        names::put_path(change.directory, sink)?;
        sink.put_utf16("\\")?;
    }
    names::put_wire(change.name, sink)?;
    if !change.stream.is_empty() {
        sink.put_utf16(":")?;
        names::put_wire(change.stream, sink)?;
    }
    Ok(())
}

/// The user of a watch, for deciding which names that user may learn.
struct Viewer<'a> {
    open: &'a Open,
}

impl Viewer<'_> {
    /// The directory that `names` lead to, if the user may list it and all on the way.
    fn descend(&self, names: &[u8]) -> Result<Option<Path>> {
        let mut directory = self.open.path.clone();
        for name in names_in(names) {
            if !self.sees(&directory, name)? {
                return Ok(None);
            }
            let Some(child) = self.child(&directory, name)? else {
                return Ok(None);
            };
            if !security::may_list(&self.open.store.backend, &self.open.tree, &child)? {
                return Ok(None);
            }
            directory = child;
        }
        Ok(Some(directory))
    }

    /// Whether a listing of `directory` has `name`, as long as that exists.
    fn sees(&self, directory: &Path, name: &[u8]) -> Result<bool> {
        let tree = &self.open.tree;
        if tree.share.is_vetoed(name) {
            return Ok(false);
        }
        if !tree.share.options.contains(ShareOptions::HIDE_UNREADABLE) {
            return Ok(true);
        }
        let Some(entry) = self.child(directory, name)? else {
            return Ok(false);
        };
        let stat = tree.cred.apply(|| entry.stat())?;
        security::is_visible(&self.open.store.backend, tree, &entry, &stat)
    }

    /// The entry `name`, or `None` if the user may not search `directory`.
    fn child(&self, directory: &Path, name: &[u8]) -> Result<Option<Path>> {
        match security::acting(&self.open.tree, &[(directory, security::SEARCH)], || {
            directory.child(name)
        }) {
            Err(kernel::error::code::EACCES) => Ok(None),
            child => Ok(Some(child?)),
        }
    }
}
