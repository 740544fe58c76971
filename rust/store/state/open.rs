// SPDX-License-Identifier: GPL-2.0

//! What can be asked of an open file, directory or named stream.

pub use super::objects::Open;
pub(crate) use super::objects::{DataFile, Origin, OwnFile};

use super::node::{Locked, Node};
use crate::{
    backend::stream,
    error::{Error, Result},
    sharded::OpenId,
};
use kapi::vfs::{File, Path};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        Arc,
    },
};
use proto::{
    access::Access,
    file::opens::{OpenKey, DEFAULT_STREAM},
    smb2::FileId,
    Status,
};

impl OwnFile {
    pub(crate) fn new(file: File, node: &Arc<Node>) -> Self {
        node.own_opens.add(&file);
        Self {
            file,
            node: node.clone(),
        }
    }

    #[inline]
    pub(crate) fn file(&self) -> &File {
        &self.file
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        self.node.own_opens.remove(&self.file);
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        if let Some(own) = self.0.take() {
            let node = own.node.clone();
            let _no_grant = node.closing_file.lock();
            drop(own);
        }
    }
}

impl Open {
    /// Fails unless it has `all` of these rights.
    #[inline]
    pub fn require(&self, all: Access) -> Result {
        self.check_access(|access| access.contains(all))
    }

    /// Fails unless it has one of these rights.
    #[inline]
    pub fn require_any(&self, any: Access) -> Result {
        self.check_access(|access| access.intersects(any))
    }

    #[inline]
    fn check_access(&self, suffices: impl Fn(Access) -> bool) -> Result {
        if suffices(self.access) {
            Ok(())
        } else if suffices(self.access | self.withheld) {
            Err(Status::MEDIA_WRITE_PROTECTED.into())
        } else {
            Err(Status::ACCESS_DENIED.into())
        }
    }

    pub(crate) fn host(&self) -> stream::Host<'_> {
        stream::Host {
            backend: &self.store.backend,
            tree: &self.tree,
            path: &self.path,
        }
    }

    /// Only the default stream of a regular file has one, and only with access to its data.
    #[inline]
    pub(crate) fn file(&self) -> Result<&File> {
        match &self.file.0 {
            Some(own) if self.stream_id() == DEFAULT_STREAM => Ok(&own.file),
            _ if self.path.is_directory() || self.stream_id() != DEFAULT_STREAM => {
                Err(Status::INVALID_DEVICE_REQUEST.into())
            }
            _ => Err(Status::ACCESS_DENIED.into()),
        }
    }

    /// Its place in its node. That holds while the node is locked.
    pub(crate) fn key(&self) -> OpenKey {
        OpenKey {
            stream: self.stream_id(),
            lease: self.lease_id,
            serial: OpenId(self.id).serial(),
        }
    }

    #[inline]
    pub(crate) fn stream_id(&self) -> u64 {
        self.stream_id.load(Relaxed)
    }

    /// The name of its stream, unless that is the default one.
    #[inline]
    pub fn stream(&self) -> Option<Arc<stream::Name>> {
        (self.stream_id() != DEFAULT_STREAM).then(|| self.stream.lock().clone())?
    }

    /// Whether it is a directory. A named stream of a directory is not one.
    #[inline]
    pub fn is_directory(&self) -> bool {
        self.stream_id() == DEFAULT_STREAM && self.path.is_directory()
    }

    /// Its id in the table that has it now.
    pub fn file_id(&self) -> Result<FileId> {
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

    /// Whether its link or its stream goes with the last open.
    pub fn is_delete_pending(&self) -> bool {
        self.delete_pending.load(Acquire)
    }

    /// What a rename or a deletion acts on.
    pub(crate) fn entry(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.path)
    }

    /// The names on disk that lead to it from the root of its share, joined by slashes.
    pub fn name(&self) -> Result<KVec<u8>> {
        Ok(self.entry().relative_to(&self.tree.share.root)?)
    }

    /// See [`Tree::privileged`].
    pub(crate) fn privileged<T>(&self, work: impl FnOnce() -> T) -> T {
        self.tree.privileged(work)
    }

    /// The size of its stream.
    pub fn size(&self) -> Result<u64> {
        match self.stream() {
            Some(name) => self.host().size(&name),
            None => Ok(self.path.stat()?.size),
        }
    }

    /// Logs an error that no reply can carry. Names stay out of the log: users chose them.
    pub(crate) fn log_failure(&self, action: &str, error: Error) {
        if kapi::system::may_log() {
            let (device, inode) = self.path.cached_numbers();
            pr_err!(
                "failed to {} inode {} on device {}:{}: status {:#x}\n",
                action,
                inode,
                device >> 20,
                device & 0xf_ffff,
                error.status().0
            );
        }
    }

    pub(crate) fn lock_node(&self) -> Locked<'_> {
        self.store.lock(&self.node)
    }
}

/// A guard that defers the breaks of a new open, so that none overtakes the reply to its CREATE.
pub struct BreakDeferral(pub Arc<Open>);

impl Drop for BreakDeferral {
    fn drop(&mut self) {
        self.0.is_announced.store(true, Release);
        self.0.lease_progress.announce();
    }
}
