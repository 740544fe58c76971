// SPDX-License-Identifier: GPL-2.0

//! Making a new open persistent (MS-SMB2 3.3.5.9.10).

use super::{create_guid, Intent, Opened};
use crate::{
    backend::{
        place::{self, Place},
        stream,
    },
    bytes::Bytes,
    error::{Error, Result},
    ops::{metadata, persistent},
    services::{Wait, Waiter},
    state::persistence::{file_identity, Journal},
};
use core::pin::pin;
use kapi::vfs::Kind;
use kernel::sync::Arc;
use proto::{
    file::{
        context::DurableRequest,
        create::{Action, Disposition},
    },
    smb2::Guid,
    Status,
};

/// What a CREATE needs to make its open persistent.
pub(super) struct Persistence {
    journal: Arc<Journal>,
    owner: Arc<Bytes>,
    timeout_ms: u32,
    /// It is the replay of a request that made its file, and then was cut off with the server.
    has_made_file: bool,
    /// Its create GUID, from when it is about to make a file.
    creating: Option<Guid>,
}

impl Persistence {
    /// Lets the replay of a request that has failed with `error` find the file that it has made.
    pub(super) fn note_failure(&self, error: Error) {
        let is_cut_off = error.status() != Status::OBJECT_NAME_COLLISION;
        if let Some(guid) = self.creating.filter(|_| is_cut_off) {
            self.journal.add_cut_off(guid);
        }
    }
}

impl Intent<'_> {
    /// `None` unless the open is to be persistent. Fails while no record can be written.
    pub(super) fn persistence(&self, owner: Option<&Arc<Bytes>>) -> Result<Option<Persistence>> {
        let directory = self.tree.share.records.as_ref();
        let (Some(DurableRequest::RequestV2 { timeout_ms, .. }), Some(directory), Some(owner)) = (
            self.contexts.durability,
            directory.filter(|_| !self.tree.is_snapshot),
            owner,
        ) else {
            return Ok(None);
        };
        let journal = persistent::journal(self.store, directory)?;
        journal.check()?;
        Ok(Some(Persistence {
            journal,
            owner: owner.clone(),
            timeout_ms,
            has_made_file: false,
            creating: None,
        }))
    }

    /// `None` if the name is free, and else whether it is that of a stream or of something empty
    /// that the user owns.
    fn occupant_may_be_own(&self) -> Result<Option<bool>> {
        let (backend, tree) = (&self.store.backend, self.tree);
        let path = match place::locate(backend, tree, &self.name.path)? {
            Place::Found(found) => found.path,
            Place::Missing { .. } => return Ok(None),
            Place::Symlink { .. } => return Ok(Some(false)),
        };
        if let Some(name) = &self.name.stream {
            let path = &path;
            let (_, exists) = stream::Host {
                backend,
                tree,
                path,
            }
            .find(name)?;
            return Ok(exists.then_some(true));
        }
        let stat = path.stat()?;
        let is_empty = stat.size == 0 || path.is_directory();
        Ok(Some(is_empty && stat.uid == tree.identity.uid))
    }

    /// Lets a request that insists on a new name take effect once. After a power cut, its replay
    /// could not otherwise tell its own file from one that was there before.
    pub(super) async fn prepare_creation(
        &mut self,
        persistence: &mut Persistence,
        is_replay: bool,
        waiter: &mut dyn Waiter,
    ) -> Result {
        let insists = self.parameters.disposition == Disposition::Create;
        let Some(guid) = create_guid(self.contexts).filter(|_| insists) else {
            return Ok(());
        };
        let journal = &persistence.journal;
        match self.occupant_may_be_own() {
            Ok(None) => {
                let round = journal.note_creation(guid)?;
                persistence.creating = Some(guid);
                let ended = async {
                    let _ = journal.outcome(round, true).await;
                };
                waiter.wait_for(Wait::Quietly, pin!(ended))?.await?;
                journal.outcome(round, true).await
            }
            Ok(Some(true)) if is_replay && journal.was_interrupted(&guid) => {
                self.parameters.disposition = Disposition::OpenIf;
                persistence.has_made_file = true;
                Ok(())
            }
            // The attempt itself tells what is wrong with the name.
            _ => Ok(()),
        }
    }

    /// Gets what the CREATE did to the disk. Only then may its open have a record, since a replay
    /// that finds the record does nothing more.
    pub(super) fn settle(&self, opened: &mut Opened, persistence: Option<&Persistence>) -> Result {
        let open = &opened.open;
        if persistence.is_some_and(|it| it.has_made_file) {
            self.furnish(open, open.stream().is_none())?;
            (opened.action, opened.metadata) = (Action::Created, Some(metadata::query(open)?));
        }
        if opened.action != Action::Opened {
            open.stabilize()?;
        }
        let can_be_found = |_: &_| matches!(open.path.kind(), Kind::File | Kind::Directory);
        let Some(persistence) = persistence.filter(can_be_found) else {
            return Ok(());
        };
        let Some(file) = file_identity(&open.path.stat()?) else {
            return Ok(());
        };
        let mut node = open.lock_node();
        node.handle(open)?;
        if node.enroll(
            &persistence.journal,
            open,
            file,
            Some(persistence.owner.clone()),
        )? {
            let (key, timeout_ms) = (open.key(), persistence.timeout_ms);
            opened.durable_timeout_ms = Some(node.opens.make_persistent(key, timeout_ms)?);
            open.mark();
            persistent::join_rename(&node, open)?;
        }
        Ok(())
    }
}
