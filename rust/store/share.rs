// SPDX-License-Identifier: GPL-2.0

//! The settings of a share, as one tree connect sees them.

mod fruit;
mod recycle;
mod reload;

pub use fruit::{Fruit, FruitOptions};
pub use recycle::{Recycle, RecycleOptions};

use crate::error::Result;
use kapi::vfs::Path;
use kernel::{prelude::*, sync::Arc};
use proto::{
    names::wildcard, security::Privileges, smb2::session::ShareFlags,
    uapi::share_option_value as option, xattr::large,
};

proto::flags! {
    /// The switches among the settings of a share.
    pub struct ShareOptions: u32 {
        FOLLOW_SYMLINKS = option::FOLLOW_SYMLINKS,
        CROSS_MOUNTS = option::CROSS_MOUNTS,
        HIDE_DOT_FILES = option::HIDE_DOT_FILES,
        INHERIT_OWNER = option::INHERIT_OWNER,
        OPLOCKS = option::OPLOCKS,
        STORE_DOS_ATTRIBUTES = option::STORE_DOS_ATTRIBUTES,
        ACL_XATTR = option::ACL_XATTR,
        STREAMS_XATTR = option::STREAMS_XATTR,
        KSMBD_STREAMS = option::KSMBD_STREAMS,
        HIDE_UNREADABLE = option::HIDE_UNREADABLE,
        SMB_ONLY = option::SMB_ONLY,
        DROP_BEHIND = option::DROP_BEHIND,
        DIRECT_IO = option::DIRECT_IO,
        DFS_ROOT = option::DFS_ROOT,
        COMPRESS_DATA = option::COMPRESS_DATA,
        SNAPSHOTS = option::SNAPSHOTS,
        POSIX_EXTENSIONS = option::POSIX_EXTENSIONS,
        ADOPT_ACLS = option::ADOPT_ACLS,
        INHERIT_PERMISSIONS = option::INHERIT_PERMISSIONS,
        INHERIT_ACLS = option::INHERIT_ACLS,
        DELETE_VETOED = option::DELETE_VETOED,
        CASE_SENSITIVE = option::CASE_SENSITIVE,
        HIDE_SPECIAL = option::HIDE_SPECIAL,
        EXECUTE_READABLE = option::EXECUTE_READABLE,
        CLUSTER = option::CLUSTER,
    }
}

/// Wildcard patterns of names.
pub struct Patterns(pub KVec<KVec<u8>>);

impl Patterns {
    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.0
            .iter()
            .any(|pattern| wildcard::matches(pattern, name))
    }
}

/// A directory that is served, and its settings.
#[derive(Clone)]
pub struct Share {
    /// The directory.
    pub root: Path,
    settings: Arc<Settings>,
}

/// What a share has in common with its snapshots.
pub struct Settings {
    /// The share's name, in UTF-8.
    pub name: KVec<u8>,
    /// Its switches.
    pub options: ShareOptions,
    /// The mode bits that a new file may have.
    pub create_mask: u32,
    /// The mode bits that a new directory may have.
    pub directory_mask: u32,
    /// The mode bits that a new file always has.
    pub force_create_mode: u32,
    /// The mode bits that a new directory always has.
    pub force_directory_mode: u32,
    /// Names that clients neither see nor reach.
    pub veto: Patterns,
    /// Names that have the attribute HIDDEN.
    pub hide: Patterns,
    /// Names of files that clients may not cache.
    pub veto_oplock: Patterns,
    /// What clients are told about keeping files for offline use.
    pub offline_files: ShareFlags,
    /// Those that the user has on it.
    pub privileges: Privileges,
    /// Its recycle bin, if it has one.
    pub recycle: Option<Recycle>,
    /// What it does for Macs, if anything.
    pub fruit: Option<Fruit>,
    /// If it is continuously available, its directory as the keeper of the records names it.
    pub records: Option<KVec<u8>>,
}

impl core::ops::Deref for Share {
    type Target = Settings;

    #[inline]
    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl Share {
    /// The share whose directory is `root`.
    pub fn new(root: Path, settings: Settings) -> Result<Self> {
        Ok(Self {
            root,
            settings: Arc::new(settings, GFP_KERNEL)?,
        })
    }

    pub(crate) fn is_vetoed(&self, name: &[u8]) -> bool {
        self.veto.matches(name) || self.hides_sidecar(name) || large::may_name_store(name)
    }

    /// Whether `name` has the attribute HIDDEN, whatever is stored.
    pub(crate) fn is_hidden(&self, name: &[u8]) -> bool {
        let hides_dot_files = self.options.contains(ShareOptions::HIDE_DOT_FILES);
        !matches!(name, b"." | b"..")
            && (hides_dot_files && name.starts_with(b".") || self.hide.matches(name))
    }

    /// Whether `name` is that of an AppleDouble file, which only the server is to touch.
    pub(crate) fn hides_sidecar(&self, name: &[u8]) -> bool {
        self.has_fruit(FruitOptions::VETO_APPLEDOUBLE)
            && name.starts_with(proto::apple::double::PREFIX)
    }

    pub(crate) fn has_fruit(&self, options: FruitOptions) -> bool {
        self.fruit
            .as_ref()
            .is_some_and(|fruit| fruit.options.contains(options))
    }
}
