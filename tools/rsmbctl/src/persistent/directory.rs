// SPDX-License-Identifier: GPL-2.0

//! The hidden directory that has a share's records.
//!
//! Local users who may write to the top of the share can rename it, and put their own in its place.
//! So nothing counts unless it is root's alone, and is reached through a descriptor.

use anyhow::{ensure, Context, Result};
use nix::{
    errno::Errno,
    fcntl::{fallocate, openat, FallocateFlags, Flock, FlockArg, OFlag},
    sys::stat::Mode,
    unistd::geteuid,
};
use proto::file::persistent::DIRECTORY_NAME;
use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::ErrorKind,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// Each file keeps this much space beyond its end, so that a disk that clients have filled still
/// takes records.
const SPARE_ROOM: u64 = 4 << 20;

/// The directory, locked against other helpers.
pub struct Directory {
    pub path: PathBuf,
    handle: Flock<File>,
    /// Closing one would drop SQLite's lock on it.
    files: Vec<File>,
}

fn below(share: impl AsRef<Path>) -> PathBuf {
    share.as_ref().join(OsStr::from_bytes(DIRECTORY_NAME))
}

fn is_same(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

impl Directory {
    pub fn exists(share: &str) -> Result<bool> {
        match fs::symlink_metadata(below(share)) {
            Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(false)
            }
            found => found.map(|_| true).context("cannot look for its records"),
        }
    }

    pub fn open(share: &str) -> Result<Self> {
        let path = below(fs::canonicalize(share)?);
        let (shown, flags) = (path.display(), OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW);
        let handle = File::options()
            .read(true)
            .custom_flags(flags.bits())
            .open(&path);
        let handle = handle.with_context(|| format!("cannot open the directory {shown}"))?;
        let metadata = handle.metadata()?;
        ensure!(
            metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o077 == 0,
            "{shown} is not root's alone, so its records cannot be trusted; remove it"
        );
        let handle = match Flock::lock(handle, FlockArg::LockExclusiveNonblock) {
            Err((_, Errno::EWOULDBLOCK)) => anyhow::bail!(
                "{shown} is in use by another server, or by a share that spells its path otherwise"
            ),
            locked => locked.map_err(|(_, errno)| errno)?,
        };
        let files = Vec::new();
        Ok(Self {
            path,
            handle,
            files,
        })
    }

    /// Whether `share` still leads to it.
    pub fn is_at(&self, share: &str) -> bool {
        let both = (fs::symlink_metadata(below(share)), self.handle.metadata());
        matches!(both, (Ok(found), Ok(own)) if is_same(&found, &own))
    }

    fn open_file(&self, name: &str, flags: OFlag) -> Result<File> {
        let flags = flags | OFlag::O_RDWR | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = openat(&*self.handle, name, flags, Mode::S_IRUSR | Mode::S_IWUSR);
        let path = self.path.join(name);
        Ok(file
            .with_context(|| format!("cannot open {}", path.display()))?
            .into())
    }

    /// Makes the file `name`, unless it exists. SQLite gives its other files the same mode.
    pub fn provide(&self, name: &str) -> Result<()> {
        self.open_file(name, OFlag::O_CREAT).map(drop)
    }

    /// Takes on the file `name`, which SQLite has opened by its path, unless that has led elsewhere.
    pub fn watch(&mut self, name: &str) -> Result<()> {
        let (file, path) = (self.open_file(name, OFlag::empty())?, self.path.join(name));
        let own = file.metadata()?;
        let descriptors = fs::read_dir("/proc/self/fd")?.flatten().map(|it| it.path());
        let holders = descriptors
            .filter(|it| fs::read_link(it).is_ok_and(|target| target == path))
            .filter(|it| fs::metadata(it).is_ok_and(|found| is_same(&found, &own)));
        ensure!(
            holders.count() >= 2,
            "{} was replaced while it was being opened",
            path.display()
        );
        self.files.push(file);
        Ok(self.handle.sync_all()?)
    }

    /// Sets space aside where the file system can, and has some.
    pub fn keep_room(&self) {
        for file in &self.files {
            let is_short = |it: &Metadata| it.blocks() * 512 < it.len() + SPARE_ROOM / 2;
            if let Some(metadata) = file.metadata().ok().filter(is_short) {
                let (start, mode) = (metadata.len() as i64, FallocateFlags::FALLOC_FL_KEEP_SIZE);
                let _ = fallocate(file, mode, start, SPARE_ROOM as i64);
            }
        }
    }
}
