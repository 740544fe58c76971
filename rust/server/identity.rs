// SPDX-License-Identifier: GPL-2.0

//! A user's identity as netlink attributes.

use crate::{
    bytes::{to_vec, try_collect, Bytes},
    error::Result,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    netlink::{Attributes, PutAttribute},
    sid::Sid,
    uapi::identity,
    Status,
};

pub(crate) use store::Identity;

pub(crate) fn parse(attributes: Attributes<'_>) -> Result<Arc<Identity>> {
    let text = |kind| -> Result<KVec<u8>> {
        to_vec(
            attributes
                .optional(kind, Attributes::text)?
                .unwrap_or("")
                .as_bytes(),
        )
    };
    let group = |bytes: &[u8]| -> Result<u32> {
        let bytes = bytes.try_into().map_err(|_| Status::INVALID_PARAMETER)?;
        Ok(u32::from_ne_bytes(bytes))
    };
    let groups = attributes.bytes(identity::GROUPS).unwrap_or(&[]);
    let sids = attributes.all(identity::SID);
    let this = Identity {
        name: text(identity::NAME)?,
        domain: text(identity::DOMAIN)?,
        principal: text(identity::PRINCIPAL)?,
        account: text(identity::ACCOUNT)?,
        workstation: text(identity::WORKSTATION)?,
        uid: attributes.u32(identity::UID)?,
        gid: attributes.u32(identity::GID)?,
        groups: try_collect(groups.chunks(size_of::<u32>()).map(group))?,
        sids: try_collect(sids.map(|sid| Ok(Sid::parse(sid)?)))?,
        guest: attributes.has(identity::GUEST),
        anonymous: attributes.has(identity::ANONYMOUS),
        encoded_len: attributes.encoded_len(),
    };
    Ok(Arc::new(this, GFP_KERNEL)?)
}

pub(crate) fn encode(user: &Identity, sink: &mut Bytes) -> proto::Result {
    sink.text(identity::NAME, &user.name)?;
    sink.text(identity::DOMAIN, &user.domain)?;
    sink.text(identity::PRINCIPAL, &user.principal)?;
    sink.text(identity::ACCOUNT, &user.account)?;
    sink.text(identity::WORKSTATION, &user.workstation)?;
    sink.u32(identity::UID, user.uid)?;
    sink.u32(identity::GID, user.gid)?;
    sink.bytes(identity::GROUPS, user.groups.as_bytes())?;
    for sid in &user.sids {
        sink.attribute(identity::SID, |sink| sid.encode(sink))?;
    }
    sink.flag(identity::GUEST, user.guest)?;
    sink.flag(identity::ANONYMOUS, user.anonymous)
}
