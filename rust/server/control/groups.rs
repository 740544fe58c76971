// SPDX-License-Identifier: GPL-2.0

//! The requests for cluster groups: `group-start`, `group-stop` and `group-get`.

use super::{refuse, to_errno};
use crate::{bytes::Bytes, groups::Groups};
use kapi::netlink::Request;
use kernel::{prelude::*, sync::Arc};
use proto::{
    netlink::{Attributes, PutAttribute},
    uapi::{group, holding},
};

pub(super) fn start(groups: &Groups, request: &Request<'_>) -> Result {
    let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
    let name = attributes.text(holding::NAME).map_err(to_errno)?;
    match groups.start(name.as_bytes(), attributes.has(holding::READY)) {
        Err(EBUSY) => refuse(request, EBUSY, c"the group has not finished stopping"),
        outcome => outcome,
    }
}

pub(super) fn stop(groups: &Arc<Groups>, request: &Request<'_>) -> Result {
    let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
    let name = attributes.text(holding::NAME).map_err(to_errno)?;
    Groups::stop(groups, name.as_bytes());
    Ok(())
}

/// It is one reply and no dump, since a group that a dump skipped would pass for released.
pub(super) fn list(groups: Option<&Groups>, request: &Request<'_>) -> Result {
    let mut reply = Bytes::new();
    for (held, state) in groups.map_or(Ok(KVec::new()), Groups::list)? {
        let encoded = reply.nest(holding::GROUP, |nest| {
            nest.text(group::NAME, &held.name)?;
            nest.u32(group::STATE, state)
        });
        encoded.map_err(to_errno)?;
    }
    request.reply(&reply)
}
