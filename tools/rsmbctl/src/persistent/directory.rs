// SPDX-License-Identifier: GPL-2.0

//! The hidden directory that has a share's records.
//!
//! SQLite opens its files by their paths, at several moments, and believes a journal that it finds.
//! So nobody but root may be able to change where that path leads: the module makes the directory
//! immutable, and all above the share must be root's.

use anyhow::{ensure, Context, Result};
use nix::{
    errno::Errno,
    fcntl::{fallocate, openat, FallocateFlags, Flock, FlockArg, OFlag},
    sys::stat::Mode,
    unistd::geteuid,
};
use proto::file::persistent::{DIRECTORY_NAME, INNER_NAME};
use rustix::fs::{ioctl_getflags, IFlags};
use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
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

fn outer(share: &Path) -> PathBuf {
    share.join(OsStr::from_bytes(DIRECTORY_NAME))
}

fn below(share: impl AsRef<Path>) -> PathBuf {
    outer(share.as_ref()).join(OsStr::from_bytes(INNER_NAME))
}

fn is_same(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

fn is_own(metadata: &Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&metadata.uid())
}

/// Fails if others can replace a part of `path`. It goes downwards, so what has passed stays so.
fn check_way(path: &Path, may_have_links: bool) -> Result<()> {
    let steps: Vec<_> = path.ancestors().zip(path.ancestors().skip(1)).collect();
    for (entry, parent) in steps.into_iter().rev() {
        let (above, found) = (fs::metadata(parent)?, fs::symlink_metadata(entry)?);
        let is_sticky = above.mode() & Mode::S_ISVTX.bits() != 0;
        let is_fixed = above.mode() & 0o022 == 0 || is_sticky && is_own(&found);
        ensure!(
            is_own(&above) && is_fixed && (may_have_links || !found.is_symlink()),
            "others than root can replace {}, and with it the records; let only root own and \
             write to {}",
            entry.display(),
            parent.display()
        );
    }
    Ok(())
}

/// The path of `share` without symbolic links, if only root can make it lead elsewhere.
pub fn fixed_path(share: &str) -> Result<PathBuf> {
    let real = fs::canonicalize(share)?;
    check_way(Path::new(share), true)?;
    check_way(&real, false).map(|()| real)
}

fn open_private(path: &Path) -> Result<File> {
    let (shown, flags) = (path.display(), OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW);
    let handle = File::options()
        .read(true)
        .custom_flags(flags.bits())
        .open(path);
    let handle = handle.with_context(|| format!("cannot open the directory {shown}"))?;
    let metadata = handle.metadata()?;
    ensure!(
        is_own(&metadata) && metadata.mode() & 0o077 == 0,
        "{shown} is not root's alone, so its records cannot be trusted; remove it"
    );
    Ok(handle)
}

/// Fails unless the hidden directory at the top of `share` is root's, and cannot be moved.
pub fn check_pinned(share: &Path) -> Result<()> {
    let path = outer(share);
    let handle = open_private(&path)?;
    ensure!(
        ioctl_getflags(&handle)?.contains(IFlags::IMMUTABLE)
            && is_same(&fs::symlink_metadata(&path)?, &handle.metadata()?),
        "{} is not immutable, so its records cannot be trusted",
        path.display()
    );
    Ok(())
}

impl Directory {
    /// `share` is a [`fixed_path`] that has passed [`check_pinned`].
    pub fn open(share: &Path) -> Result<Self> {
        let path = below(share);
        let (shown, handle) = (path.display(), open_private(&path)?);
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

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.path.join(name).try_exists()?)
    }

    /// Gets the name of a file that SQLite has made to the disk, and keeps room for that file.
    pub fn watch(&mut self, name: &str) -> Result<()> {
        self.files.push(self.open_file(name, OFlag::empty())?);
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
