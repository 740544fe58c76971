// SPDX-License-Identifier: GPL-2.0

//! A share as one tree connect sees it, and the tally of each share's use.

pub(crate) mod directory;
mod fruit;
mod recycle;
mod reload;

pub(crate) use fruit::{Fruit, FruitOptions};
pub(crate) use recycle::{Recycle, RecycleOptions};

use crate::{
    bytes::{to_vec, try_collect},
    config::Encryption,
    connection::Connection,
    counters::Counters,
    error::Result,
};
use kapi::vfs::Path;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{
    access::Access,
    names::wildcard,
    netlink::{self, Attributes},
    uapi::{share, share_option_value as option},
    wire::to_usize,
    xattr::large,
    Status,
};

proto::flags! {
    pub(crate) struct ShareOptions: u32 {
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
    }
}

/// Wildcard patterns of names.
pub(crate) struct Patterns(KVec<KVec<u8>>);

impl Patterns {
    fn parse(attributes: Attributes<'_>, kind: u16) -> Result<Self> {
        let pattern = |value| to_vec(netlink::text(value)?.as_bytes());
        try_collect(attributes.all(kind).map(pattern)).map(Self)
    }

    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.0
            .iter()
            .any(|pattern| wildcard::matches(pattern, name))
    }
}

/// What the file layer needs of a disk share.
#[derive(Clone)]
pub(crate) struct Share {
    pub(crate) root: Path,
    settings: Arc<Settings>,
}

/// What a share has in common with its snapshots.
pub(crate) struct Settings {
    pub(crate) name: KVec<u8>,
    pub(crate) options: ShareOptions,
    pub(crate) create_mask: u32,
    pub(crate) directory_mask: u32,
    pub(crate) force_create_mode: u32,
    pub(crate) force_directory_mode: u32,
    /// Names that clients neither see nor reach.
    veto: Patterns,
    pub(crate) recycle: Option<Recycle>,
    pub(crate) fruit: Option<Fruit>,
}

impl core::ops::Deref for Share {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl Share {
    pub(crate) fn is_vetoed(&self, name: &[u8]) -> bool {
        self.veto.matches(name) || self.hides_sidecar(name) || large::may_name_store(name)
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

    /// Resolves the path, and so must run in the helper's process.
    fn parse(attributes: Attributes<'_>) -> Result<Self> {
        let number = |kind, default| -> Result<u32> {
            Ok(attributes
                .optional(kind, Attributes::u32)?
                .unwrap_or(default))
        };
        let root = Path::directory(attributes.c_str(share::PATH)?);
        let nested = |kind| attributes.optional(kind, Attributes::nested);
        let settings = Settings {
            name: to_vec(attributes.text(share::NAME)?.as_bytes())?,
            options: ShareOptions(number(share::OPTIONS, 0)?),
            create_mask: number(share::CREATE_MASK, 0o744)?,
            directory_mask: number(share::DIRECTORY_MASK, 0o755)?,
            force_create_mode: number(share::FORCE_CREATE_MODE, 0)?,
            force_directory_mode: number(share::FORCE_DIRECTORY_MODE, 0)?,
            veto: Patterns::parse(attributes, share::VETO)?,
            recycle: nested(share::RECYCLE)?.map(Recycle::parse).transpose()?,
            fruit: nested(share::FRUIT)?.map(Fruit::parse).transpose()?,
        };
        Ok(Self {
            root: root.map_err(|_| Status::BAD_NETWORK_NAME)?,
            settings: Arc::new(settings, GFP_KERNEL)?,
        })
    }
}

/// The helper's yes to a tree connect.
pub(crate) struct Grant {
    pub(crate) name: KVec<u8>,
    /// `None` for IPC$.
    pub(crate) disk: Option<Share>,
    pub(crate) maximal_access: Access,
    pub(crate) encryption: Encryption,
    pub(crate) max_connections: usize,
    pub(crate) fingerprint: u64,
}

impl Grant {
    pub(crate) fn parse(attributes: Attributes<'_>) -> Result<Self> {
        let attributes = attributes.known_up_to(share::LAST)?;
        let limit = attributes.optional(share::MAX_CONNECTIONS, Attributes::u32)?;
        let disk = attributes
            .has(share::PATH)
            .then(|| Share::parse(attributes));
        Ok(Self {
            name: to_vec(attributes.text(share::NAME)?.as_bytes())?,
            disk: disk.transpose()?,
            maximal_access: Access(attributes.u32(share::MAXIMAL_ACCESS)?),
            encryption: Encryption::parse(attributes, share::ENCRYPTION)?,
            max_connections: limit
                .filter(|&limit| limit != 0)
                .map_or(usize::MAX, to_usize),
            fingerprint: attributes
                .optional(share::FINGERPRINT, Attributes::uint)?
                .unwrap_or(0),
        })
    }
}

/// What all tree connects to one share have in common.
pub(crate) struct Usage {
    pub(crate) id: u64,
    pub(crate) name: KVec<u8>,
    pub(crate) counters: Counters,
}

/// Beyond this many shares, the counters of those that nobody uses are forgotten.
const MAX_REMEMBERED: usize = 4096;
/// The machine has one tree connect for this many bytes of its memory.
const MEMORY_PER_TREE: usize = 32 << 10;

/// The shares that were used, by rising id, each with its number of tree connects.
#[pin_data]
pub(crate) struct ActiveShares {
    #[pin]
    shares: Mutex<KVec<(Arc<Usage>, usize)>>,
}

impl ActiveShares {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { shares <- new_mutex!(KVec::new()) })
    }

    /// Counts a tree connect, until [`Self::leave`].
    pub(crate) fn enter(&self, connection: &Connection, grant: &Grant) -> Result<Arc<Usage>> {
        let mut shares = self.shares.lock();
        let total: usize = shares.iter().map(|(_, trees)| *trees).sum();
        if total >= kapi::system::total_memory() / MEMORY_PER_TREE {
            return Err(connection.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        if let Some((usage, trees)) = shares.iter_mut().find(|(it, _)| it.name == grant.name) {
            if *trees >= grant.max_connections {
                return Err(connection.over_limit(Status::REQUEST_NOT_ACCEPTED));
            }
            *trees = trees.saturating_add(1);
            return Ok(usage.clone());
        }
        let usage = Usage {
            id: shares
                .last()
                .map_or(0, |(last, _)| last.id.saturating_add(1)),
            name: to_vec(&grant.name)?,
            counters: Counters::new(),
        };
        let usage = Arc::new(usage, GFP_KERNEL)?;
        shares.push((usage.clone(), 1), GFP_KERNEL)?;
        Ok(usage)
    }

    pub(crate) fn leave(&self, usage: &Usage) {
        let mut shares = self.shares.lock();
        let keep_idle = shares.len() <= MAX_REMEMBERED;
        shares.retain(|(candidate, trees)| {
            *trees = trees.saturating_sub((candidate.id == usage.id).into());
            *trees != 0 || keep_idle
        });
    }

    /// The first share with at least this id.
    pub(crate) fn first_from(&self, id: u64) -> Option<(Arc<Usage>, usize)> {
        let shares = self.shares.lock();
        shares.iter().find(|(usage, _)| usage.id >= id).cloned()
    }
}
