// SPDX-License-Identifier: GPL-2.0

//! Unix users and groups, from NSS.

use chrono::Utc;
use nix::unistd::{self, Gid, Group, Uid, User};
use std::{ffi::CString, fs, io, process::Command};

/// The NSS services whose users are this machine's own. Any other is taken for a directory.
const LOCAL_SERVICES: &str = "files systemd extrausers altfiles";
/// The exit status of getent(1) when a key is not found.
const NOT_FOUND: i32 = 2;

/// Windows users do not mind case, and Unix names are nearly always in lower case.
pub fn find_user(name: &str) -> nix::Result<Option<User>> {
    match User::from_name(name)? {
        None => User::from_name(&name.to_lowercase()),
        found => Ok(found),
    }
}

/// For where a failed lookup may count as a missing user.
pub fn user(name: &str) -> Option<User> {
    find_user(name).ok()?
}

/// The names of the local users who have the name or the uid of `user`.
pub fn local_namesakes(user: &User) -> io::Result<Vec<String>> {
    let output = Command::new("getent")
        .args(["-s", LOCAL_SERVICES, "--", "passwd", &user.name])
        .arg(user.uid.to_string())
        .output()?;
    if !matches!(output.status.code(), Some(0 | NOT_FOUND)) {
        return Err(io::Error::other(format!("getent: {}", output.status)));
    }
    let entries = String::from_utf8_lossy(&output.stdout);
    let names = entries.lines().filter_map(|entry| entry.split(':').next());
    Ok(names.map(String::from).collect())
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
    groups_of(&user.name, user.gid.as_raw())
}

/// The same for a user whom NSS need not know.
pub fn groups_of(name: &str, gid: u32) -> Option<Vec<u32>> {
    let groups = unistd::getgrouplist(&CString::new(name).ok()?, Gid::from_raw(gid)).ok()?;
    Some(groups.into_iter().map(Gid::as_raw).collect())
}

/// Whether the account's last day in shadow(5) has come, which counts with or without PAM.
pub fn has_expired(name: &str) -> bool {
    let shadow = match fs::read("/etc/shadow") {
        Ok(shadow) => shadow,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return false,
        Err(error) => {
            log!("cannot read /etc/shadow, so {name} counts as expired: {error}");
            return true;
        }
    };
    let (shadow, today) = (
        String::from_utf8_lossy(&shadow),
        Utc::now().timestamp() / 86400,
    );
    let entry = shadow.lines().find(|it| it.split(':').next() == Some(name));
    let expiry = entry.and_then(|entry| entry.split(':').nth(7)?.parse::<u32>().ok());
    expiry.is_some_and(|day| today >= day.into())
}

pub fn host_name() -> String {
    unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
