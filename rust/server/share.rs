// SPDX-License-Identifier: GPL-2.0

//! The helper's answer to a tree connect, and the counts of each share's use.

mod settings;

use crate::{
    bytes::to_vec,
    config::{AuditSettings, Encryption},
    counters::Counters,
    error::Result,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{access::Access, netlink::Attributes, uapi::share, wire::to_usize, Status};
use store::share::Share;

/// A tree connect that the helper has allowed: the share's settings, and the user's access to it.
pub(crate) struct ShareGrant {
    pub(crate) name: KVec<u8>,
    /// `None` for IPC$.
    pub(crate) disk: Option<Share>,
    pub(crate) maximal_access: Access,
    pub(crate) encryption: Encryption,
    pub(crate) max_connections: usize,
    pub(crate) fingerprint: u64,
    pub(crate) audit: Option<Arc<AuditSettings>>,
}

impl ShareGrant {
    pub(crate) fn parse(attributes: Attributes<'_>) -> Result<Self> {
        let limit = attributes.optional(share::MAX_CONNECTIONS, Attributes::u32)?;
        let disk = attributes
            .has(share::PATH)
            .then(|| settings::parse(attributes));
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
            audit: AuditSettings::parse(attributes, share::AUDIT)?,
        })
    }
}

/// The id and the counters of one share, which all of its tree connects use.
pub(crate) struct Usage {
    pub(crate) id: u64,
    pub(crate) name: KVec<u8>,
    pub(crate) counters: Counters,
}

/// Beyond this many shares, the counters of those that nobody uses are forgotten.
const MAX_REMEMBERED: usize = 4096;

/// The server allows one tree connect for each this many bytes of the machine's memory.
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
    pub(crate) fn enter(&self, counters: &Counters, grant: &ShareGrant) -> Result<Arc<Usage>> {
        let mut shares = self.shares.lock();
        let total: usize = shares.iter().map(|(_, trees)| *trees).sum();
        if total >= kapi::system::total_memory() / MEMORY_PER_TREE {
            return Err(counters.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        if let Some((usage, trees)) = shares.iter_mut().find(|(it, _)| it.name == grant.name) {
            if *trees >= grant.max_connections {
                return Err(counters.over_limit(Status::REQUEST_NOT_ACCEPTED));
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
