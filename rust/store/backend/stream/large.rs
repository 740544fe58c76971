// SPDX-License-Identifier: GPL-2.0

//! Large streams, whose xattr points to a backing file in a store.
//!
//! A local `cp -a` copies the pointer, and nothing tells the server of it. So a backing file is
//! changed only through the opens that made it, and is removed only by a sweep that finds no
//! pointer to it. For the same reason a forged pointer can change nothing.

use super::{backing_dir, name::Name, Host};
use crate::{
    backend::{
        directory::{ancestors, owner_of, set_mode},
        sweep_queue,
    },
    error::Result,
};
use kapi::{
    acl,
    buffer::Buffer,
    cred::Cred,
    vfs::{File, Kind, Mode, Path, WriteOptions},
};
use kernel::prelude::*;
use proto::{
    wire::narrow,
    xattr::{
        large::{Digest, Key, KEY_XATTR, POINTER_LEN},
        stream_name,
    },
    Status,
};

const PRIVATE: u16 = 0o600;
/// The mode bit of a backing file to which a pointer was dropped.
pub(super) const RELEASED: u16 = 0o100;
/// How many bytes are copied between two checks of whether to stop.
const STEP: u64 = 8 << 20;
const BUFFER_SIZE: usize = 1 << 20;

pub(super) fn digest(key: Key) -> Digest {
    let hash = kapi::crypto::sha256(&key.0);
    Digest(hash.first_chunk().copied().unwrap_or_default())
}

/// The key in an xattr of `path`, if that has a pointer. Call it under credentials.
fn key_in(path: &Path, xattr: &CStr) -> kernel::error::Result<Option<Key>> {
    match path.xattr_into(xattr, &mut [0; POINTER_LEN]) {
        Err(ERANGE) => Ok(None),
        value => Ok(value?.and_then(Key::from_pointer)),
    }
}

/// The keys of all large streams of `path`. Call it under credentials.
pub(crate) fn keys_of(path: &Path) -> kernel::error::Result<KVec<Key>> {
    let mut keys = KVec::new();
    for xattr in path.xattr_names()?.iter() {
        if stream_name(xattr.to_bytes()).is_some() {
            keys.extend_from_slice(key_in(path, xattr)?.as_slice(), GFP_KERNEL)?;
        }
    }
    Ok(keys)
}

/// Copies up to `len` bytes at `offset`, and returns their number.
fn copy_range(from: &File, to: &File, offset: u64, len: usize) -> Result<usize> {
    match to.copy_from(offset, from, offset, len) {
        // An NFS server copies as the caller, but reads and writes as whoever opened the file.
        Err(EACCES | EPERM) => {
            let mut data = Buffer::new();
            from.read_into(&mut data, offset, len.min(BUFFER_SIZE))?;
            to.write(offset, &data, WriteOptions::default())?;
            Ok(data.len())
        }
        count => Ok(count?),
    }
}

/// The file that has the data of a large stream. It is private to the owner of the stream's file,
/// whose quota it counts against, and the server opens it as that owner.
pub(super) struct Backing {
    path: Path,
    owner: Cred,
    pub(super) size: u64,
}

impl Backing {
    /// Returns `None` unless `path` was made for `key`, since users may move other files into a
    /// store.
    fn verify(path: Path, key: Key) -> Result<Option<Self>> {
        let stat = path.stat()?;
        if stat.kind != Kind::File {
            return Ok(None);
        }
        let (owner, size) = (owner_of(&stat)?, stat.size);
        let proof = owner.apply(|| path.xattr(KEY_XATTR))?;
        // Whoever may write a file can set the proof, and must not gain the right to read it so.
        let is_write_only = |bits: u16| bits & 0o6 == 0o2;
        let acl =
            owner.apply(|| acl::get(&path, acl::Kind::Access, |_, bits| is_write_only(bits)))?;
        let is_genuine = proof.is_some_and(|proof| *proof == key.0)
            && !acl.contains(&true)
            && !is_write_only(stat.mode)
            && !is_write_only(stat.mode >> 3);
        Ok(is_genuine.then_some(Self { path, owner, size }))
    }

    pub(super) fn open(&self, mode: Mode) -> Result<File> {
        Ok(self.owner.apply(|| File::open(&self.path, mode))?)
    }
}

impl Host<'_> {
    pub(crate) fn key(self, name: &Name) -> Result<Option<Key>> {
        Ok(self.tree.privileged(|| key_in(self.path, name.xattr()))?)
    }

    /// The directory in or above which new stores are made.
    fn home(self) -> Result<Path> {
        if self.path.is_directory() {
            Ok(self.path.clone())
        } else {
            Ok(self.path.parent()?)
        }
    }

    pub(super) fn find_backing(self, key: Key) -> Result<Option<Backing>> {
        let (name, device) = (digest(key).file_name(), self.path.stat()?.device);
        for directory in ancestors(self.path) {
            // The stores above a snapshot belong to the live file system.
            if self.tree.is_snapshot && directory.stat()?.device != device {
                break;
            }
            let Some(store) = backing_dir::of(self.tree, &directory)? else {
                continue;
            };
            let found = match owner_of(&store.stat()?)?.apply(|| store.child(&name)) {
                Err(ENOENT) => None,
                path => Backing::verify(path?, key)?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    pub(super) fn backing(self, key: Key) -> Result<Backing> {
        self.find_backing(key)?
            .ok_or_else(|| self.damaged("pointer to a large stream"))
    }

    /// Puts a new backing file where the file's other links find it too: at the top.
    fn share_with_other_links(self, backing: &Path) -> Result {
        if self.path.is_directory() || self.path.stat()?.links < 2 {
            return Ok(());
        }
        let places = self.tree.share.directories_on_volume(&self.home()?)?;
        match places
            .last()
            .map(|top| backing_dir::share_with(self.tree, backing, top))
        {
            // NFS may allow no store there.
            None | Some(Ok(()) | Err(EACCES)) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }

    /// Makes `name` a large stream with what `fill` writes. The pointer changes last, once the data
    /// is on the disk, so after a failure or a crash the stream has what it had.
    pub(super) fn store_large(self, name: &Name, fill: impl FnOnce(&File) -> Result) -> Result {
        let (tree, old) = (self.tree, self.key(name)?);
        let (key, owner) = (Key(kapi::system::random()), owner_of(&self.path.stat()?)?);
        let store = backing_dir::provide(tree, &self.home()?, &owner)?;
        let (path, _) = owner.apply(|| store.create_file(&digest(key).file_name(), PRIVATE))?;
        let publish = || -> Result {
            // A default ACL may have taken bits from it.
            set_mode(&path, PRIVATE)?;
            owner.apply(|| path.set_xattr(KEY_XATTR, &key.0))?;
            let file = owner.apply(|| File::open(&path, Mode::ReadWrite))?;
            tree.cred.apply(|| -> Result {
                fill(&file)?;
                file.sync()?;
                Ok(file.flush()?)
            })?;
            owner.apply(|| File::open(&store, Mode::Read)?.sync())?;
            self.share_with_other_links(&path)?;
            Ok(self.set_xattr(name.xattr(), &key.pointer())?)
        };
        if let Err(error) = publish() {
            // A file system may fail after it has set the pointer. What stays is swept later.
            if self.key(name).is_ok_and(|now| now != Some(key)) {
                let _ = backing_dir::unlink(&path);
            }
            return Err(error);
        }
        name.set_draft(key);
        self.release(old.as_slice());
        if sweep_queue::is_search_due(&store) {
            self.backend.sweeps.request(self.tree, store);
        }
        Ok(())
    }

    /// Changes a large stream, of which the first `kept` bytes still matter.
    pub(super) fn edit_large(
        self,
        name: &Name,
        key: Key,
        kept: u64,
        edit: impl FnOnce(&File) -> kernel::error::Result,
    ) -> Result {
        let backing = self.backing(key)?;
        if !name.has_draft(key) {
            let old = backing.open(Mode::Read)?;
            return self.store_large(name, |new| {
                self.copy_data(&old, new, kept.min(backing.size))?;
                Ok(edit(new)?)
            });
        }
        let file = backing.open(Mode::ReadWrite)?;
        self.tree.cred.apply(|| {
            let outcome = edit(&file).and_then(|()| file.flush());
            if outcome.is_err() && file.size() > backing.size {
                // The request fails for the first reason, whether or not this works.
                let _ = file.truncate(backing.size);
            }
            Ok(outcome?)
        })
    }

    /// Gives the empty file `to` the first `len` bytes of `from`. Holes stay holes.
    pub(super) fn copy_data(self, from: &File, to: &File, len: u64) -> Result {
        let (owner, mut offset) = (owner_of(&from.path().stat()?)?, 0);
        let next_data = |offset| owner.apply(|| from.next_data(offset));
        while let Some(run) = next_data(offset)?.filter(|run| run.start < len) {
            if self.backend.stopping.is_set() {
                return Err(Status::CANCELLED.into());
            }
            let step = run.end.min(len).saturating_sub(run.start).min(STEP);
            offset = match copy_range(from, to, run.start, narrow(step)?)? {
                0 => return Err(EIO.into()),
                count => run.start.saturating_add(narrow(count)?),
            };
        }
        Ok(to.truncate(len)?)
    }

    /// The keys to [release](Self::release) once this entry is deleted or replaced. An error here
    /// must not keep a file from being deleted: it only leaves orphans.
    pub(crate) fn keys_of_last_link(self) -> KVec<Key> {
        let is_last = self.path.is_directory() || self.path.stat().is_ok_and(|it| it.links == 1);
        let keys = is_last.then(|| self.tree.privileged(|| keys_of(self.path)));
        keys.and_then(|keys| keys.ok()).unwrap_or_default()
    }

    /// Flushes the file's xattrs, so that a crash cannot bring back a pointer to a removed backing
    /// file.
    fn sync_pointers(self) -> kernel::error::Result {
        let holder = if self.path.is_unlinked() {
            self.path.parent()?
        } else {
            self.path.clone()
        };
        match self
            .tree
            .privileged(|| File::open(&holder, Mode::Read)?.sync())
        {
            // Only an NFS server refuses, and it has stored a change by the time that it replies.
            Err(EACCES) => Ok(()),
            outcome => outcome,
        }
    }

    /// Marks the backing files of pointers that are gone for a sweep, which removes those without
    /// another pointer. One that cannot be marked is an orphan, and goes later.
    pub(crate) fn release(self, keys: &[Key]) {
        if keys.is_empty() || self.sync_pointers().is_err() {
            return;
        }
        for &key in keys {
            let Ok(Some(Backing { path, .. })) = self.find_backing(key) else {
                continue;
            };
            if let Ok(store) = set_mode(&path, PRIVATE | RELEASED).and_then(|()| path.parent()) {
                self.backend.sweeps.request(self.tree, store);
            }
        }
    }

    /// Lets this entry, and all below it, find its large streams from `directory` too.
    pub(crate) fn carry_large_streams(self, directory: &Path) -> Result {
        let (tree, source) = (self.tree, self.path.parent()?);
        for left in backing_dir::left_behind(tree, &source, directory) {
            let left = left?;
            if self.path.is_directory() {
                backing_dir::for_each_file(&left, |file| {
                    backing_dir::share_with(tree, file, directory)
                })?;
                continue;
            }
            for key in tree.privileged(|| keys_of(self.path))? {
                let backing = self.find_backing(key)?;
                if let Some(backing) = backing.filter(|it| it.path.is_descendant(&left)) {
                    backing_dir::share_with(tree, &backing.path, directory)?;
                }
            }
        }
        Ok(())
    }
}
