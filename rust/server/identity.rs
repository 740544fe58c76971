// SPDX-License-Identifier: GPL-2.0

//! Who a client is, as the helper vouches.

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

pub(crate) struct Identity {
    /// UTF-8, like `domain`.
    pub(crate) name: KVec<u8>,
    pub(crate) domain: KVec<u8>,
    /// Only the helper reads it.
    principal: KVec<u8>,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: KVec<u32>,
    /// The user's, then the primary group's, then all others.
    pub(crate) sids: KVec<Sid>,
    pub(crate) guest: bool,
    pub(crate) anonymous: bool,
    /// The size of its attributes, which grows with the groups.
    pub(crate) encoded_len: usize,
}

impl Identity {
    pub(crate) fn parse(attributes: Attributes<'_>) -> Result<Arc<Self>> {
        let attributes = attributes.known_up_to(identity::LAST)?;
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
        let this = Self {
            name: text(identity::NAME)?,
            domain: text(identity::DOMAIN)?,
            principal: text(identity::PRINCIPAL)?,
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

    pub(crate) fn encode(&self, sink: &mut Bytes) -> proto::Result {
        sink.text(identity::NAME, &self.name)?;
        sink.text(identity::DOMAIN, &self.domain)?;
        sink.text(identity::PRINCIPAL, &self.principal)?;
        sink.u32(identity::UID, self.uid)?;
        sink.u32(identity::GID, self.gid)?;
        sink.bytes(identity::GROUPS, self.groups.as_bytes())?;
        for sid in &self.sids {
            sink.attribute(identity::SID, |sink| sid.encode(sink))?;
        }
        sink.flag(identity::GUEST, self.guest)?;
        sink.flag(identity::ANONYMOUS, self.anonymous)
    }

    /// Whether the client proved who it is, and so shares a secret key with the server.
    pub(crate) fn is_authenticated(&self) -> bool {
        !self.guest && !self.anonymous
    }

    /// Whether it has the uid of `other`, and at least its groups.
    pub(crate) fn has_all_of(&self, other: &Self) -> bool {
        let has_group = |gid: &u32| *gid == self.gid || self.groups.contains(gid);
        self.uid == other.uid && has_group(&other.gid) && other.groups.iter().all(has_group)
    }

    pub(crate) fn is_same_user(&self, other: &Self) -> bool {
        (self.uid, self.guest, self.anonymous) == (other.uid, other.guest, other.anonymous)
            && self.sids.first() == other.sids.first()
    }
}
