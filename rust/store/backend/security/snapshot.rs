// SPDX-License-Identifier: GPL-2.0

//! An inode's NT ACL and Unix permissions at one time, and the descriptor that they come to.

use super::{
    ids::Mapper,
    record::{Record, Standing},
    unix::Unix,
};
use crate::{backend::context::Backend, bytes::Bytes, error::Result, share::Share, tree::Tree};
use kapi::{task::boxed, vfs::Path};
use kernel::prelude::*;
use proto::{
    security::{
        posix::{mode_entries, Id, Inode, Rule, Tag},
        Acl, Control, Descriptor, Effect, Outdated,
    },
    sid::Sid,
};

/// Both forms of an inode's permissions at one time.
#[derive(PartialEq)]
pub(crate) struct Snapshot {
    pub(crate) unix: Unix,
    pub(crate) record: Option<Record>,
}

/// What a directory of this mode is shown to pass on, if nothing else says. It is no more than the
/// share's masks give, and no write access for others.
fn cautious_mode(share: &Share, mode: u32) -> u32 {
    let searchable = share.create_mask | (share.create_mask & 0o444) >> 2;
    mode & 0o755 & share.directory_mask & searchable | 0o700
}

impl Snapshot {
    pub(crate) fn take(backend: &Backend, tree: &Tree, path: &Path) -> Result<Self> {
        let _changing = backend.lock_acl(path);
        Self::take_locked(tree, path)
    }

    pub(crate) fn take_locked(tree: &Tree, path: &Path) -> Result<Self> {
        tree.privileged(|| {
            let stat = path.stat()?;
            Ok(Self {
                unix: Unix::read(path, &stat)?,
                record: Record::read(tree, path, &stat)?,
            })
        })
    }

    /// The whole descriptor: the stored one, or one that describes the Unix permissions.
    pub(crate) async fn describe(&self, mapper: Mapper<'_>, share: &Share) -> Result<Bytes> {
        let mut dacl = Bytes::default();
        let record = self.record.as_ref();
        let mut descriptor = record.map(Record::descriptor).unwrap_or_default();
        if record.is_none_or(|it| it.standing == Standing::Outdated) {
            boxed(|| self.describe_effect(mapper, share, &mut dacl))?.await?;
            descriptor.control |= Control::DACL_PRESENT;
            descriptor.dacl = Some(Acl::parse(&dacl)?);
            // A local chown or chgrp overrides the stored SID, unless that has no Unix id of its
            // kind.
            if let Some(owner) = descriptor.owner {
                let is_user = matches!(mapper.id(&owner).await?, Some(Id::User(_)));
                descriptor.owner = (!is_user).then_some(owner);
            }
            if let Some(group) = descriptor.group {
                let is_group = matches!(mapper.id(&group).await?, Some(Id::Group(_)));
                descriptor.group = (!is_group).then_some(group);
            }
        }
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

    /// Appends a DACL that gives what the Unix permissions and the record give together.
    pub(crate) async fn describe_effect(
        &self,
        mapper: Mapper<'_>,
        share: &Share,
        dacl: &mut Bytes,
    ) -> Result {
        let cautious = cautious_mode(share, self.unix.inode().mode);
        self.describe_unix(mapper, Some(cautious), dacl).await
    }

    /// Appends the DACL of the Unix permissions, with what counts of the record beside them. A
    /// directory that passes on no access is shown to pass on `fallback_mode`.
    pub(super) async fn describe_unix(
        &self,
        mapper: Mapper<'_>,
        fallback_mode: Option<u32>,
        dacl: &mut Bytes,
    ) -> Result {
        let rules;
        let mut outdated = Outdated::NONE;
        if let Some(record) = &self.record {
            let Descriptor { owner, dacl, .. } = record.descriptor();
            rules = mapper.rules(dacl).await?;
            outdated.dacl = dacl.unwrap_or(Acl::OPEN);
            outdated.rules = &rules;
            // The Unix permissions add nothing to a record that is current.
            let is_current = record.standing != Standing::Outdated;
            outdated.takes_additions = !is_current && record.takes_additions();
            let passes_on = |rule: &Rule| rule.effect == Effect::Allow && rule.is_inheritable();
            outdated.keeps_default = self.unix.inode().is_directory()
                && record.passes_on_access()
                && rules.iter().any(passes_on)
                && self.unix.has_default_of(&rules)?;
            if is_current {
                outdated.keeps_owner = true;
            } else if let Some(owner) = owner.filter(|_| record.was_mirrored()) {
                outdated.keeps_owner = mapper.id(&owner).await? == Some(Id::User(self.unix.uid));
            }
        }
        let mut inode = self.unix.inode();
        // Something must be inheritable, or the first inheritable entry that a client adds would be
        // all that new files get.
        let fallback = fallback_mode.map(mode_entries);
        if let Some(fallback) = fallback
            .as_ref()
            .filter(|_| inode.is_directory() && inode.default.is_empty())
        {
            inode.default = fallback;
        }
        let sids = sids_in(mapper, &inode).await?;
        let sid_of = |id: Id| {
            let known = sids.iter().find(|known| known.0 == id);
            known.map_or(id.to_sid(), |known| known.1)
        };
        Ok(inode.describe(outdated, sid_of, dacl)?)
    }
}

/// The SIDs of all users and groups that `inode` names.
async fn sids_in(mapper: Mapper<'_>, inode: &Inode<'_>) -> Result<KVVec<(Id, Sid)>> {
    let mut sids = KVVec::new();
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
    Ok(sids)
}
