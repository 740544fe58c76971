// SPDX-License-Identifier: GPL-2.0

//! A user as the access check sees it (MS-DTYP 2.5.2).

use crate::identity::Identity;
use proto::{
    security::{covers_all_users, posix::Id, EVERYONE, NETWORK},
    sid::Sid,
};

pub(super) fn has_sid(identity: &Identity, sid: &Sid) -> bool {
    identity.sids.contains(sid)
        || matches!(*sid, EVERYONE | NETWORK)
        || (identity.is_authenticated() && covers_all_users(sid))
        || Id::from_sid(sid).is_some_and(|id| has_id(identity, id))
}

pub(super) fn has_id(identity: &Identity, id: Id) -> bool {
    match id {
        Id::User(uid) => uid == identity.uid,
        Id::Group(gid) => gid == identity.gid || identity.groups.contains(&gid),
    }
}
