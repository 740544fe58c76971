// SPDX-License-Identifier: GPL-2.0

//! The helper's answer to any upcall.

use crate::{
    bytes::to_vec,
    config::AuditSettings,
    error::Result,
    identity::{self, Identity},
    share::ShareGrant,
};
use kapi::{crypto::Secret, vfs::Path};
use kernel::{prelude::*, sync::Arc, time::Delta};
use proto::{
    netlink::Attributes,
    security::posix::Id,
    sid::Sid,
    uapi::{id_kind_value, upcall},
    Status,
};
use store::Mapping;

/// The longest key of any mechanism is Kerberos' AES-256.
const MAX_KEY_LEN: usize = 32;
const MIN_KEY_LEN: usize = 16;

/// An answer of the helper. Each kind of upcall uses only some of the fields.
pub(crate) struct Answer {
    pub(crate) status: Status,
    pub(crate) data: KVec<u8>,
    key: Secret<MAX_KEY_LEN>,
    key_len: usize,
    /// How long the logon is valid, in seconds.
    pub(crate) lifetime: Option<u32>,
    /// How long to keep the answer from the client, to slow down guessing.
    pub(super) delay: Delta,
    pub(crate) identity: Option<Arc<Identity>>,
    /// The name under which a logon has failed.
    pub(crate) claimed_name: KVec<u8>,
    pub(crate) grant: Option<ShareGrant>,
    /// Those of the share that refuses a tree connect.
    pub(crate) audit: Option<Arc<AuditSettings>>,
    /// The root of a share in a snapshot, or why it cannot be reached.
    pub(crate) root: Option<Result<Path>>,
    pub(super) sid: Option<Sid>,
    pub(super) mapping: Mapping,
}

/// Finds a share's root in a snapshot. Clients may be able to write to the subpath, so no link in
/// it is followed.
fn walk(attributes: Attributes<'_>) -> Result<Path> {
    let mut at = Path::directory(attributes.c_str(upcall::PATH)?)?;
    for name in attributes
        .c_str(upcall::SUBPATH)?
        .to_bytes()
        .split(|&byte| byte == b'/')
    {
        if !name.is_empty() {
            at = at.child(name)?.automount()?;
        }
    }
    at.is_directory()
        .then_some(at)
        .ok_or(Status::NOT_A_DIRECTORY.into())
}

impl Answer {
    /// Decodes an answer. It runs in the helper's process, where a share's path means what the
    /// administrator meant.
    pub(super) fn parse(attributes: Attributes<'_>) -> Result<KBox<Self>> {
        let nested = |kind| attributes.optional(kind, Attributes::nested);
        let number = |kind| attributes.optional(kind, Attributes::u32);
        let key = attributes.bytes(upcall::SESSION_KEY).unwrap_or(&[]);
        let answer = Self {
            status: Status(attributes.u32(upcall::STATUS)?),
            data: to_vec(attributes.bytes(upcall::DATA).unwrap_or(&[]))?,
            key: Secret::new(key),
            key_len: key.len().clamp(MIN_KEY_LEN, MAX_KEY_LEN),
            lifetime: number(upcall::LIFETIME)?,
            delay: Delta::from_millis(number(upcall::DELAY)?.unwrap_or(0).into()),
            identity: nested(upcall::IDENTITY)?.map(identity::parse).transpose()?,
            grant: nested(upcall::SHARE)?.map(ShareGrant::parse).transpose()?,
            claimed_name: to_vec(attributes.bytes(upcall::CLAIMED_NAME).unwrap_or(&[]))?,
            audit: AuditSettings::parse(attributes, upcall::AUDIT)?,
            root: attributes.has(upcall::PATH).then(|| walk(attributes)),
            sid: attributes
                .bytes(upcall::SID)
                .ok()
                .map(Sid::parse)
                .transpose()?,
            mapping: match (number(upcall::ID_KIND)?, number(upcall::UNIX_ID)?) {
                (Some(id_kind_value::USER), Some(uid)) => Mapping::Id(Id::User(uid)),
                (Some(id_kind_value::GROUP), Some(gid)) => Mapping::Id(Id::Group(gid)),
                (Some(id_kind_value::OWNING_GROUP), Some(gid)) => Mapping::OwningGroup(gid),
                (Some(id_kind_value::DOMAIN_ONLY), _) => Mapping::DomainOnly,
                _ => Mapping::None,
            },
        };
        Ok(KBox::new(answer, GFP_KERNEL)?)
    }

    /// The mechanism's key, padded with zeros to 16 bytes (MS-SMB2 3.3.1.8).
    pub(crate) fn full_session_key(&self) -> &[u8] {
        self.key.get(..self.key_len).unwrap_or(&[])
    }

    pub(crate) fn success(self: KBox<Self>) -> Result<KBox<Self>> {
        match self.status {
            Status::SUCCESS => Ok(self),
            failure => Err(failure.into()),
        }
    }
}
