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

/// A user's token: names, Unix ids and SIDs.
pub struct Identity {
    /// The user's name, in UTF-8.
    pub name: KVec<u8>,
    /// The name of the user's domain, in UTF-8.
    pub domain: KVec<u8>,
    /// The Kerberos principal. Only the helper reads it.
    pub principal: KVec<u8>,
    /// The account in a domain. Only the helper reads it.
    pub account: KVec<u8>,
    /// The name of the client's machine. Only the helper reads it.
    pub workstation: KVec<u8>,
    /// The Unix user.
    pub uid: u32,
    /// The primary Unix group.
    pub gid: u32,
    /// The further Unix groups.
    pub groups: KVec<u32>,
    /// The user's SID, then the primary group's, then all others.
    pub sids: KVec<Sid>,
    /// Whether it is the guest account.
    pub guest: bool,
    /// Whether the client gave no name.
    pub anonymous: bool,
    /// Its size when it is passed to the helper, which grows with the groups.
    pub encoded_len: usize,
}

impl Identity {
    /// Whether the client proved who it is, and so shares a secret key with the server.
    pub fn is_authenticated(&self) -> bool {
        !self.guest && !self.anonymous
    }

    /// Whether it has the uid of `other`, and at least its groups.
    pub(crate) fn has_all_of(&self, other: &Self) -> bool {
        let has_group = |gid: &u32| *gid == self.gid || self.groups.contains(gid);
        self.uid == other.uid && has_group(&other.gid) && other.groups.iter().all(has_group)
    }

    /// Whether both have the same ids and SIDs, in whatever order the further ones are listed.
    pub fn has_same_token(&self, other: &Self) -> bool {
        fn same<T: PartialEq>(a: &[T], b: &[T]) -> bool {
            a == b || a.iter().all(|it| b.contains(it)) && b.iter().all(|it| a.contains(it))
        }
        (self.uid, self.gid, self.sids.get(..2)) == (other.uid, other.gid, other.sids.get(..2))
            && same(&self.groups, &other.groups)
            && same(&self.sids, &other.sids)
    }

    /// Whether both stand for one account, whatever its groups are by now.
    pub fn is_same_user(&self, other: &Self) -> bool {
        (self.uid, self.guest, self.anonymous) == (other.uid, other.guest, other.anonymous)
            && self.sids.first() == other.sids.first()
    }
}

/// The identity that `attributes` describe.
pub fn parse(attributes: Attributes<'_>) -> Result<Arc<Identity>> {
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

/// Appends the attributes that describe `user`.
pub fn encode(user: &Identity, sink: &mut Bytes) -> proto::Result {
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
