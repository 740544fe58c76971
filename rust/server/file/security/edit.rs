// SPDX-License-Identifier: GPL-2.0

//! Querying and setting the descriptor of an open file (MS-FSA 2.1.5.14, 2.1.5.17).

use super::{
    ids::Mapper,
    mode::{self, Wish},
    parse_requested,
    record::{self, Record},
    token,
    unix::Unix,
};
use crate::{
    bytes::Bytes,
    error::Result,
    exchange::TreeRequest,
    file::{notify, setback::persevere, stream, Open},
    Server,
};
use kapi::task::boxed;
use kernel::prelude::*;
use proto::{
    access::Access,
    notify::Filter,
    security::{
        posix::{Id, Tag},
        Acl, Control, Descriptor, Information,
    },
    sid::Sid,
    wire::Sink,
    Status,
};

/// How often a change starts over because another came between its reading and its writing.
const ATTEMPTS: usize = 8;

/// Appends the parts of the descriptor that `information` names.
pub(crate) async fn query(
    server: &Server,
    open: &Open,
    information: u32,
    sink: &mut impl Sink,
) -> Result {
    let parts = Information::new(information);
    open.require(parts.access_to_query())?;
    let snapshot = Snapshot::take(server, open)?;
    let whole = boxed(|| snapshot.describe(mapper(server, open)))?.await?;
    mode::show(open, &Descriptor::parse(&whole)?.select(parts), sink)
}

/// Replaces the parts that `information` names by those of `descriptor`.
pub(crate) async fn set(
    request: &mut TreeRequest<'_>,
    open: &Open,
    information: u32,
    descriptor: &[u8],
) -> Result {
    let parts = Information::new(information);
    open.require(parts.access_to_set())?;
    parse_requested(&open.server, descriptor)?;
    if !parts
        .intersects(Information::OWNER | Information::GROUP | Information::DACL | Information::SACL)
    {
        return Ok(());
    }
    // Through a handle that it has cached, a client would go on opening under the old ACL.
    persevere(request, || open.lock_node().evict_from_link(open)).await?;
    persevere(request, || {
        Ok(open.privileged(|| open.path.recall_delegations())?)
    })
    .await?;
    let server = request.server;
    let wish = parts
        .contains(Information::DACL)
        .then(|| mode::interpret(open, descriptor));
    let wish = wish.transpose()?.flatten();
    let descriptor = match &wish {
        Some(Wish::Mode(mode)) => {
            mode::change(open, *mode)?;
            return stream::follow_permissions(open);
        }
        Some(Wish::Descriptor(rest)) => rest,
        None => descriptor,
    };
    for _ in 0..ATTEMPTS {
        let snapshot = Snapshot::take(server, open)?;
        snapshot.check_authority(open, parts)?;
        let whole = boxed(|| snapshot.describe(mapper(server, open)))?.await?;
        if boxed(|| snapshot.replace(server, open, &whole, parts, descriptor))?.await? {
            notify::modified(&server.files, open, Filter::SECURITY);
            return stream::follow_permissions(open);
        }
    }
    Err(Status::RETRY.into())
}

fn mapper<'a>(server: &'a Server, open: &'a Open) -> Mapper<'a> {
    Mapper {
        server,
        identity: &open.tree.identity,
    }
}

/// Both forms of an inode's permissions at one time.
#[derive(PartialEq)]
struct Snapshot {
    unix: Unix,
    record: Option<Record>,
}

impl Snapshot {
    fn take(server: &Server, open: &Open) -> Result<Self> {
        let _changing = server.files.security.lock(&open.path);
        Self::take_locked(open)
    }

    fn take_locked(open: &Open) -> Result<Self> {
        let stat = open.path.stat()?;
        Ok(Self {
            unix: Unix::read(&open.path, &stat)?,
            record: Record::load_locked(&open.tree, &open.path, &stat)?,
        })
    }

    /// The whole descriptor: the stored one, or one that describes the Unix permissions.
    async fn describe(&self, mapper: Mapper<'_>) -> Result<Bytes> {
        let mut dacl = Bytes::default();
        let mut descriptor = match &self.record {
            Some(record) => record.descriptor(),
            None => {
                self.describe_unix(mapper, &mut dacl).await?;
                Descriptor {
                    control: Control::DACL_PRESENT,
                    dacl: Some(Acl::parse(&dacl)?),
                    ..Descriptor::default()
                }
            }
        };
        if descriptor.owner.is_none() {
            descriptor.owner = Some(mapper.sid(Id::User(self.unix.uid)).await);
        }
        if descriptor.group.is_none() {
            descriptor.group = Some(mapper.sid(Id::Group(self.unix.gid)).await);
        }
        let mut whole = Bytes::default();
        descriptor.encode(&mut whole)?;
        Ok(whole)
    }

    async fn describe_unix(&self, mapper: Mapper<'_>, dacl: &mut Bytes) -> Result {
        let inode = self.unix.inode();
        let mut sids = KVVec::<(Id, Sid)>::new();
        let owners = [Tag::User(inode.uid), Tag::Group(inode.gid)];
        for tag in Iterator::chain(owners.into_iter(), inode.tags()) {
            let id = match tag {
                Tag::User(uid) => Id::User(uid),
                Tag::Group(gid) => Id::Group(gid),
                _ => continue,
            };
            let sid = mapper.sid(id).await;
            sids.push((id, sid), GFP_KERNEL)?;
        }
        let sid_of = |id: Id| {
            sids.iter()
                .find(|known| known.0 == id)
                .map_or(id.to_sid(), |known| known.1)
        };
        Ok(inode.describe(sid_of, dacl)?)
    }

    /// Unix lets only the owner change permissions, so others need the owner's standing consent:
    /// what the handle was granted when it was opened is not enough.
    fn check_authority(&self, open: &Open, parts: Information) -> Result {
        let identity = &open.tree.identity;
        let delegated = |record: &Record| record.allowed(identity, false) & record.delegable();
        let rights =
            self.record.as_ref().map_or(Access::NONE, delegated) | token::privileges(identity);
        let has_authority = identity.uid == self.unix.uid || rights.contains(parts.access_to_set());
        let is_writable = open.tree.maximal_access.contains(Access::WRITE_DAC);
        (has_authority && is_writable)
            .then_some(())
            .ok_or(Status::ACCESS_DENIED.into())
    }

    /// Stores `whole` with `parts` taken from `request`, unless this snapshot is outdated by then.
    async fn replace(
        &self,
        server: &Server,
        open: &Open,
        whole: &[u8],
        parts: Information,
        request: &[u8],
    ) -> Result<bool> {
        let mapper = mapper(server, open);
        let mut scratch = Bytes::default();
        let mut descriptor = Descriptor::parse(whole)?;
        let (old_owner, old_group) = (descriptor.owner, descriptor.group);
        descriptor.set(parts, &Descriptor::parse(request)?, &mut scratch)?;

        let uid = match descriptor.owner.filter(|&owner| Some(owner) != old_owner) {
            Some(owner) => mapper.new_uid(&owner, self.unix.uid).await?,
            None => Some(self.unix.uid),
        };
        let gid = match descriptor.group.filter(|&group| Some(group) != old_group) {
            Some(group) => mapper.new_gid(&group).await?,
            None => Some(self.unix.gid),
        };
        // Where Unix says it all, a new owner or group is just a chown.
        let needs_record = self.record.is_some()
            || parts.intersects(Information::DACL | Information::SACL)
            || uid.and(gid).is_none();
        let ids = (uid.unwrap_or(self.unix.uid), gid.unwrap_or(self.unix.gid));
        let needs_mirror = parts.contains(Information::DACL)
            || (needs_record && ids != (self.unix.uid, self.unix.gid));
        let rules = match needs_mirror {
            true => Some(mapper.rules(descriptor.dacl).await?),
            false => None,
        };
        let new = self.unix.changed(ids.0, ids.1, rules.as_deref())?;

        let _changing = server.files.security.lock(&open.path);
        if Self::take_locked(open)? != *self {
            return Ok(false);
        }
        let descriptor = needs_record.then_some(&descriptor);
        record::store(
            &server.files,
            &open.tree,
            &open.path,
            descriptor,
            (&self.unix, &new),
        )?;
        Ok(true)
    }
}
