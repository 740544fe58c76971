// SPDX-License-Identifier: GPL-2.0

//! An open file, directory or named stream.

use super::{
    io, metadata,
    node::{Locked, Membership},
    notify, stream, Node,
};
use crate::{error::Result, identity::Identity, tree::Tree, Server};
use kapi::{
    task::Latch,
    vfs::{File, Path},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, SpinLock,
    },
};
use proto::{
    access::Access,
    file::{context::AppInstance, create::Action, CreateOptions},
    notify::Filter,
    smb2::{channel_sequence::ChannelSequence, FileId, Guid},
    Status,
};

/// The id of the default stream. A named one has the id of its first open.
pub(super) const DEFAULT_STREAM: u64 = 0;

/// A file that its node's kernel lease does not take for someone else's.
pub(super) struct OwnFile {
    file: File,
    node: Arc<Node>,
}

impl OwnFile {
    pub(super) fn new(file: File, node: &Locked<'_>) -> Self {
        node.node.own_opens.add(&file);
        Self {
            file,
            node: node.node.clone(),
        }
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        self.node.own_opens.remove(&self.file);
    }
}

/// Who made an open and how, for those who later claim it.
pub(super) struct Origin {
    pub(super) user: Arc<Identity>,
    pub(super) client: Guid,
    pub(super) create_guid: Option<Guid>,
    pub(super) app_instance: Option<AppInstance>,
    pub(super) action: Action,
}

#[pin_data]
pub(crate) struct Open {
    /// The persistent half of its file id.
    pub(crate) id: u64,
    pub(crate) server: Arc<Server>,
    /// The tree that made it, also after a reconnect to another of the same share and user.
    pub(crate) tree: Arc<Tree>,
    pub(crate) node: Arc<Node>,
    /// These three are dropped in this order.
    pub(super) file: Option<OwnFile>,
    pub(super) _membership: Membership,
    pub(crate) path: Path,
    /// The symbolic link through which `path` was reached, if the name itself was one.
    pub(super) link: Option<Path>,
    pub(crate) access: Access,
    /// What it was granted and cannot use, since its file is in a snapshot.
    pub(crate) withheld: Access,
    pub(crate) options: CreateOptions,
    pub(super) origin: Origin,
    /// The id of its lease or oplock. Without one it is its own id, which no holder has.
    pub(super) holder: u64,
    /// The directory lease that its changes do not break.
    pub(super) parent_key: Option<Guid>,
    /// Changes, like `stream`, only under the node's lock.
    pub(super) stream_id: Atomic<u64>,
    #[pin]
    pub(super) stream: SpinLock<Option<Arc<stream::Name>>>,
    /// Its directory entry has changed, and directory leases are yet to hear of that.
    pub(super) is_dirty: Atomic<bool>,
    /// No request has used it yet, so the client may have missed the reply to its CREATE.
    pub(super) is_replayable: Atomic<bool>,
    /// The reply to its CREATE is on its way, so the client will know what a break is about.
    pub(super) is_announced: Atomic<bool>,
    /// Follows the node's list of what is doomed.
    pub(super) delete_pending: Atomic<bool>,
    #[pin]
    pub(crate) channel_sequence: SpinLock<ChannelSequence>,
    #[pin]
    pub(crate) closed: Latch,
    #[pin]
    pub(crate) meta: metadata::OpenState,
    pub(crate) notify: notify::Slot,
    #[pin]
    pub(super) io: io::State,
}

impl Open {
    pub(crate) fn require(&self, all: Access) -> Result {
        self.check_access(|access| access.contains(all))
    }

    pub(crate) fn require_any(&self, any: Access) -> Result {
        self.check_access(|access| access.intersects(any))
    }

    fn check_access(&self, suffices: impl Fn(Access) -> bool) -> Result {
        match suffices(self.access) {
            true => Ok(()),
            false if suffices(self.access | self.withheld) => {
                Err(Status::MEDIA_WRITE_PROTECTED.into())
            }
            false => Err(Status::ACCESS_DENIED.into()),
        }
    }

    pub(super) fn host(&self) -> stream::Host<'_> {
        stream::Host {
            server: &self.server,
            tree: &self.tree,
            path: &self.path,
        }
    }

    /// Only the default stream of a regular file has one, and only with access to its data.
    pub(crate) fn file(&self) -> Result<&File> {
        match &self.file {
            Some(own) if self.stream_id() == DEFAULT_STREAM => Ok(&own.file),
            _ if self.path.is_directory() || self.stream_id() != DEFAULT_STREAM => {
                Err(Status::INVALID_DEVICE_REQUEST.into())
            }
            _ => Err(Status::ACCESS_DENIED.into()),
        }
    }

    pub(super) fn stream_id(&self) -> u64 {
        self.stream_id.load(Relaxed)
    }

    pub(crate) fn stream(&self) -> Option<Arc<stream::Name>> {
        (self.stream_id() != DEFAULT_STREAM).then(|| self.stream.lock().clone())?
    }

    /// A named stream of a directory is not one.
    pub(crate) fn is_directory(&self) -> bool {
        self.stream_id() == DEFAULT_STREAM && self.path.is_directory()
    }

    /// Its id in the session that has it now.
    pub(crate) fn file_id(&self) -> Result<FileId> {
        let attachment = self
            .node
            .state
            .lock()
            .handle(self)?
            .attachment
            .as_ref()
            .map(|it| it.file_id);
        Ok(attachment.ok_or(Status::FILE_CLOSED)?)
    }

    pub(crate) fn is_delete_pending(&self) -> bool {
        self.delete_pending.load(Acquire)
    }

    /// What a rename or a deletion acts on.
    pub(super) fn entry(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.path)
    }

    /// The names on disk that lead to it from the root of its share, joined by slashes.
    pub(crate) fn name(&self) -> Result<KVec<u8>> {
        Ok(self.entry().relative_to(&self.tree.share.root)?)
    }

    /// See [`Tree::privileged`].
    pub(crate) fn privileged<T>(&self, work: impl FnOnce() -> T) -> T {
        self.tree.privileged(work)
    }

    /// Tells those who watch its directory.
    pub(crate) fn modified(&self, filter: Filter) {
        notify::modified(&self.server.files, self, filter);
    }

    pub(super) fn lock_node(&self) -> Locked<'_> {
        self.server.files.lock(&self.node)
    }
}

/// Holds back the breaks of an open until it is dropped.
pub(crate) struct Announcement(pub(crate) Arc<Open>);

impl Drop for Announcement {
    fn drop(&mut self) {
        self.0.is_announced.store(true, Release);
        self.0.node.announce_progress();
    }
}
