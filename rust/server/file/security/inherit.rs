// SPDX-License-Identifier: GPL-2.0

//! The permissions of a new file or directory that inherits an NT ACL, or is created with one.

use super::{
    ids::Mapper,
    open_for_adding, parse_requested,
    record::{self, Record},
    token,
    unix::Unix,
    Files,
};
use crate::{bytes::Bytes, error::Result, share::ShareOptions, tree::Tree, Server};
use kapi::{
    task::boxed,
    vfs::{Path, Stat},
};
use kernel::prelude::*;
use proto::security::{
    posix::{Id, Rule},
    Child, Control, Descriptor,
};

const S_ISGID: u16 = 0o2000;

/// What a new object is to get.
pub(crate) struct Inheritance {
    is_directory: bool,
    descriptor: Bytes,
    rules: KVec<Rule>,
    uid: Option<u32>,
    gid: Option<u32>,
}

/// Checks that the user may create an object in `parent`. With no result, the share's masks and
/// the kernel decide on its permissions.
pub(crate) async fn prepare(
    server: &Server,
    tree: &Tree,
    parent: &Path,
    is_directory: bool,
    requested: Option<&[u8]>,
) -> Result<Option<Inheritance>> {
    let stat = parent.stat()?;
    let record = open_for_adding(&server.files, tree, parent, &stat, is_directory)?;
    if record.is_none() && requested.is_none() {
        return Ok(None);
    }
    let mapper = Mapper {
        server,
        identity: &tree.identity,
    };
    let ids = default_ids(tree, &stat);
    let computing = boxed(|| compute(mapper, record.as_ref(), requested, is_directory, ids))?;
    computing.await
}

/// The owner and group that the kernel gives a new entry of this directory.
fn default_ids(tree: &Tree, parent: &Stat) -> (u32, u32) {
    let inherits_owner = tree.share.options.contains(ShareOptions::INHERIT_OWNER);
    (
        if inherits_owner {
            parent.uid
        } else {
            tree.identity.uid
        },
        if parent.mode & S_ISGID != 0 {
            parent.gid
        } else {
            tree.identity.gid
        },
    )
}

async fn compute(
    mapper: Mapper<'_>,
    parent: Option<&Record>,
    requested: Option<&[u8]>,
    is_directory: bool,
    (default_uid, default_gid): (u32, u32),
) -> Result<Option<Inheritance>> {
    let parent = parent.map(Record::descriptor).unwrap_or_default();
    let mut creator = requested
        .map(|bytes| parse_requested(mapper.server, bytes))
        .transpose()?
        .unwrap_or_default();
    if !creator.control.contains(Control::DACL_PRESENT) && !Child::inherits(is_directory, &parent) {
        return Ok(None);
    }
    if !token::is_administrator(mapper.identity) {
        creator.sacl = None;
    }
    let (owner, uid) = match creator.owner {
        Some(owner) => (owner, mapper.new_uid(&owner, default_uid).await?),
        None => (mapper.sid(Id::User(default_uid)).await, None),
    };
    let (group, gid) = match creator.group {
        Some(group) => (group, mapper.new_gid(&group).await?),
        None => (mapper.sid(Id::Group(default_gid)).await, None),
    };
    let (mut scratch, mut descriptor) = (Bytes::default(), Bytes::default());
    let dacl = {
        let child = Child {
            is_directory,
            owner,
            group,
        };
        let computed = child.descriptor(&parent, &creator, &mut scratch)?;
        computed.encode(&mut descriptor)?;
        computed.dacl
    };
    let rules = mapper.rules(dacl).await?;
    Ok(Some(Inheritance {
        is_directory,
        descriptor,
        rules,
        uid,
        gid,
    }))
}

impl Inheritance {
    /// The mode to create it with, so that nobody gets in before [`Self::apply`].
    pub(crate) fn mode(&self) -> u16 {
        if self.is_directory {
            0
        } else {
            0o600
        }
    }

    pub(crate) fn apply(&self, files: &Files, tree: &Tree, path: &Path) -> Result {
        let descriptor = Descriptor::parse(&self.descriptor)?;
        let _changing = files.security.lock(path);
        let old = Unix::read(path, &path.stat()?)?;
        let (uid, gid) = (self.uid.unwrap_or(old.uid), self.gid.unwrap_or(old.gid));
        let new = old.changed(uid, gid, Some(&self.rules))?;
        record::store(files, tree, path, Some(&descriptor), (&old, &new))
    }
}
