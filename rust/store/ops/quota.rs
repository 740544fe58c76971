// SPDX-License-Identifier: GPL-2.0

//! The disk quotas of a share's file system (MS-FSA 2.1.5.21). The soft limit is Windows' warning
//! threshold, and the hard limit its limit.

use crate::{
    backend::security::{self, ids::Mapper},
    error::{Error, Result},
    identity::Identity,
    state::open::Open,
};
use kapi::{
    errno::EBUSY,
    vfs::quota::{Owners, Quota, Quotas},
};
use kernel::sync::atomic::Relaxed;
use proto::{
    fscc::{
        quota::{Control, Limits, Mode, Output, Query, Selection, SidList},
        volume::Volume,
    },
    security::posix::Id,
    sid::Sid,
    wire::Sink,
    Status,
};

/// The most entries that one query asks for or gets. Each may take a question to the helper.
const MAX_ENTRIES: usize = 1024;

fn limits(quota: Quota) -> Limits {
    Limits {
        threshold: quota.soft_limit,
        limit: quota.hard_limit,
    }
}

/// Whether and how the file system of `open` keeps its users' quotas.
pub(super) fn control(open: &Open) -> Result<Control> {
    let Some(quotas) = open.path.quotas(Owners::Users)? else {
        return Ok(Control::default());
    };
    Ok(Control {
        mode: if quotas.is_enforced() {
            Mode::Enforced
        } else {
            Mode::Tracked
        },
        defaults: limits(quotas.defaults()?),
    })
}

/// The user and the group that a new file in the directory `open` is charged to. Where the user
/// can add none, the directory's owners' quotas are none of their business.
fn charged_ids(open: &Open) -> Result<(u32, u32)> {
    let (tree, path) = (&open.tree, &open.path);
    if path.is_directory() && security::check_add(&open.store.backend, tree, path, false).is_ok() {
        Ok(security::default_ids(tree, &path.stat()?))
    } else {
        Ok((tree.identity.uid, tree.identity.gid))
    }
}

/// The quota among those of `owners` that limits a new file in `open`.
fn enforced(open: &Open, owners: Owners) -> Result<Option<Quota>> {
    if !open.path.quotas(owners)?.is_some_and(|it| it.is_enforced()) {
        return Ok(None);
    }
    let (uid, gid) = charged_ids(open)?;
    let id = match owners {
        Owners::Users => uid,
        Owners::Groups => gid,
    };
    Ok(open.path.quotas(owners)?.map(|it| it.get(id)).transpose()?)
}

/// Leaves of `volume` what both the user's and the group's quota allow for good.
pub(super) fn limit(open: &Open, volume: &mut Volume<'_>) {
    for owners in [Owners::Users, Owners::Groups] {
        // A file system that is frozen, or read-only after an error, may not give its quotas. Its
        // files can still be read, and clients ask for its space as they browse.
        let Ok(Some(quota)) = enforced(open, owners) else {
            continue;
        };
        for limit in [quota.soft_limit, quota.hard_limit].into_iter().flatten() {
            volume.apply_quota(quota.used, limit);
        }
    }
}

/// Calls `read` with the users' quotas.
fn with_quotas<T>(
    open: &Open,
    read: impl FnOnce(&Quotas<'_>) -> kernel::error::Result<T>,
) -> Result<T> {
    let quotas = open.path.quotas(Owners::Users)?;
    read(&quotas.ok_or(Status::NOT_SUPPORTED)?).map_err(|error| match error {
        EBUSY => Status::RETRY.into(),
        error => Error::from(error),
    })
}

fn sees_all(user: &Identity) -> bool {
    const BUILTIN: Sid = Sid::new(5, 32);
    const ADMINISTRATORS: u32 = 544;
    user.uid == 0
        || user
            .sids
            .iter()
            .any(|sid| sid.rid_in(&BUILTIN) == Some(ADMINISTRATORS))
}

/// One query, and the entries that it has appended.
struct Lister<'a, S> {
    open: &'a Open,
    is_administrator: bool,
    /// How many entries it may return.
    most: usize,
    output: Output,
    sink: &'a mut S,
}

impl<'a, S: Sink> Lister<'a, S> {
    fn mapper(&self) -> Mapper<'a> {
        Mapper {
            backend: &self.open.store.backend,
            tree: &self.open.tree,
        }
    }

    /// The uid of `sid` if it is that of whoever logged on, or of whom the share acts as.
    fn own_uid(&self, sid: &Sid) -> Option<u32> {
        let mut users = [&self.open.origin.user, &self.open.tree.identity].into_iter();
        let own =
            users.find(|it| it.sids.first() == Some(sid) || Id::User(it.uid).to_sid() == *sid);
        own.map(|user| user.uid)
    }

    async fn uid(&self, sid: &Sid) -> Result<Option<u32>> {
        match self.own_uid(sid) {
            Some(uid) => Ok(Some(uid)),
            None if self.is_administrator => self.mapper().owner_uid(sid).await,
            None => Err(Status::ACCESS_DENIED.into()),
        }
    }

    async fn put_listed(&mut self, list: SidList<'_>) -> Result {
        if list.sids().count() > MAX_ENTRIES {
            return Err(self
                .open
                .store
                .backend
                .over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        for sid in list.sids().take(self.most) {
            let (used, limits) = match self.uid(&sid).await? {
                Some(uid) => {
                    with_quotas(self.open, |it| it.get(uid)).map(|it| (it.used, limits(it)))?
                }
                None => (0, Limits::UNKNOWN),
            };
            if !self.output.push(self.sink, &sid, used, limits)? {
                break;
            }
        }
        Ok(())
    }

    /// The first entry from `position` on that the user may see: its position, uid and quota.
    fn first_from(&self, mut position: u32) -> Result<Option<(u32, u32, Quota)>> {
        with_quotas(self.open, |quotas| {
            if !self.is_administrator {
                let uid = self.open.tree.identity.uid;
                let own =
                    Some(quotas.position(uid)).filter(|own| (position..u32::MAX).contains(own));
                return own.map(|own| Ok((own, uid, quotas.get(uid)?))).transpose();
            }
            loop {
                match quotas.first_from(position)? {
                    Some((found, Some(uid), quota)) => return Ok(Some((found, uid, quota))),
                    Some((found, None, _)) => position = found.saturating_add(1),
                    None => return Ok(None),
                }
            }
        })
    }

    async fn put_from(&mut self, mut position: u32) -> Result {
        for _ in 0..self.most {
            let Some((found, uid, quota)) = self.first_from(position)? else {
                break;
            };
            let sid = self.mapper().sid(Id::User(uid)).await;
            if !self
                .output
                .push(self.sink, &sid, quota.used, limits(quota))?
            {
                break;
            }
            position = found.saturating_add(1);
        }
        self.open.meta.next_quota.store(position, Relaxed);
        Ok(())
    }
}

/// Appends at most `limit` bytes of the quotas that `query` asks for. Only an administrator sees
/// those of other users.
pub async fn query(open: &Open, query: Query<'_>, limit: usize, sink: &mut impl Sink) -> Result {
    with_quotas(open, |_| Ok(()))?;
    let mut lister = Lister {
        open,
        is_administrator: sees_all(&open.origin.user)
            || sees_all(&open.tree.identity)
            || open
                .tree
                .share
                .privileges
                .contains(proto::security::Privileges::ADMIN_USER),
        most: if query.single { 1 } else { MAX_ENTRIES },
        output: Output::new(sink, limit),
        sink,
    };
    let start = match query.selection {
        Selection::Listed(list) => return lister.put_listed(list).await,
        Selection::From(sid) => {
            let uid = lister.uid(&sid).await?.ok_or(Status::INVALID_PARAMETER)?;
            with_quotas(open, |quotas| Ok(quotas.position(uid)))?
        }
        Selection::Restart => 0,
        Selection::Continue => open.meta.next_quota.load(Relaxed),
    };
    lister.put_from(start).await?;
    if lister.output.is_empty() {
        return Err(Status::NO_MORE_ENTRIES.into());
    }
    Ok(())
}
