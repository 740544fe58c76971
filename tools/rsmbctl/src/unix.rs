// SPDX-License-Identifier: GPL-2.0

//! Unix users and groups, from NSS.

use nix::unistd::{self, Gid, Group, Uid, User};
use std::ffi::CString;

/// Windows users do not mind case, and Unix names are nearly always in lower case.
pub fn user(name: &str) -> Option<User> {
    let find = |name: &str| User::from_name(name).ok().flatten();
    find(name).or_else(|| find(&name.to_lowercase()))
}

pub fn user_by_id(uid: u32) -> Option<User> {
    User::from_uid(Uid::from_raw(uid)).ok().flatten()
}

/// A failed lookup is kept apart from a missing group, so that a list that denies can fail closed.
pub fn group(name: &str) -> nix::Result<Option<u32>> {
    let found = match Group::from_name(name)? {
        None => Group::from_name(&name.to_lowercase())?,
        found => found,
    };
    Ok(found.map(|group| group.gid.as_raw()))
}

pub fn group_name(gid: u32) -> Option<String> {
    Some(Group::from_gid(Gid::from_raw(gid)).ok()??.name)
}

/// The primary group is among them.
pub fn groups(user: &User) -> Option<Vec<u32>> {
    let groups = unistd::getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()?;
    Some(groups.into_iter().map(Gid::as_raw).collect())
}

pub fn host_name() -> String {
    unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
