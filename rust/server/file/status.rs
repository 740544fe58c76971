// SPDX-License-Identifier: GPL-2.0

//! Finding opens by their persistent id, and describing them to the administrator.

use super::{sharded::OpenId, Files, Open};
use crate::{bytes::Bytes, control::Described, Server};
use kernel::{prelude::GFP_KERNEL, sync::Arc};
use proto::{file::caching::OplockLevel, netlink::PutAttribute, uapi::open as field, wire};

impl Files {
    pub(crate) fn open_by_id(&self, id: u64) -> Option<Arc<Open>> {
        self.opens.lock(&OpenId(id)).get(&OpenId(id)).cloned()
    }

    /// Visits the opens that stay throughout, and perhaps others, with no lock held.
    pub(super) fn for_each_open(&self, mut visit: impl FnMut(&Arc<Open>)) {
        let mut next = 0;
        while let Some(open) = self.open_from(next) {
            next = open.id.saturating_add(1);
            visit(&open);
        }
    }

    /// The first open with at least this id.
    fn open_from(&self, id: u64) -> Option<Arc<Open>> {
        let id = OpenId(id);
        let mut shards = self.opens.shards_from(&id);
        shards.find_map(|shard| Some(shard.lock().cursor_lower_bound(&id)?.current().1.clone()))
    }
}

pub(crate) fn describe_open(server: &Server, first_id: u64) -> Described {
    let Some(open) = server.files.open_from(first_id) else {
        return Ok(None);
    };
    let mut out = Bytes::new();
    out.uint(field::ID, open.id)?;
    out.text(field::SHARE, &open.tree.share.name)?;
    // A file that was moved out of its share has no name there.
    let mut path = open.name().unwrap_or_default();
    if let Some(stream) = open.stream() {
        path.push(b':', GFP_KERNEL)?;
        path.extend_from_slice(stream.text().as_bytes(), GFP_KERNEL)?;
    }
    out.text(field::PATH, &path)?;
    out.u32(field::ACCESS, open.access.0)?;

    let mut state = open.node.state.lock();
    let holder = state.holder(open.holder);
    out.u32(
        field::OPLOCK_LEVEL,
        holder
            .map_or(OplockLevel::NONE, |holder| holder.level())
            .0
            .into(),
    )?;
    if let Some(lease) = holder.filter(|holder| holder.key.is_some()) {
        out.u32(field::LEASE_STATE, lease.grant.state().0)?;
    }
    out.u32(field::LOCKS, wire::narrow(state.locks.count(&open))?)?;
    if let Ok(handle) = state.handle(&open) {
        out.u32(field::SHARE_ACCESS, handle.sharing.allows.0)?;
        out.flag(field::DURABLE, handle.survival.is_some())?;
        if let Some(attachment) = &handle.attachment {
            out.uint(field::SESSION, attachment.session.id)?;
        }
    }
    Ok(Some((open.id, out)))
}
