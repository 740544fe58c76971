// SPDX-License-Identifier: GPL-2.0

//! What a share needs of this machine: its directory, its disk, and the users that it forces.
//!
//! These come and go while the server runs, so their absence closes that share and no other.

use crate::{
    config::{self, substitute, Config, Global, Share},
    files,
    principal::{domain_name, unix_name},
    systemd, text, unix,
};
use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};
use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// Where the helper leaves the needs of its shares, so that `status` need not wait for it.
const PUBLISHED: &str = "/run/rsmbd/shares.json";
/// A dead NFS server or directory service answers nothing, and must not hold up the other shares.
const ANSWER_TIME: Duration = Duration::from_secs(3);

/// The needs of one share that are the same for every user.
#[derive(Clone, Serialize, Deserialize)]
pub struct Needs {
    share: String,
    directory: Option<String>,
    force_user: Option<String>,
    force_group: Option<String>,
}

/// Why a share cannot be served now.
#[derive(Serialize)]
pub struct Unavailable {
    pub share: String,
    /// The option that names what is missing.
    pub option: &'static str,
    pub reason: String,
}

/// The part of `path` that is above its first variable.
pub fn constant_directory(path: &str) -> Option<String> {
    let mut ancestors = Path::new(path).ancestors();
    let constant = ancestors.find_map(|path| substitute::constant(path.to_str()?));
    constant.filter(|path| path.starts_with('/'))
}

impl Needs {
    pub fn new(name: &str, share: &Share, global: &Global) -> Self {
        // `rsmbctl domain status` checks a domain's names.
        let is_local = |name: &String| !name.is_empty() && domain_name(global, name).is_none();
        let constant =
            |name| Some(unix_name(global, &substitute::constant(name).filter(is_local)?).into());
        // A group's disk is on another node for much of the time, and its start checks it.
        let has_path =
            !text::same(name, config::IPC) && !share.path.is_empty() && share.group(name).is_none();
        Self {
            share: name.into(),
            directory: constant_directory(&config::rooted(global, &share.path))
                .filter(|_| has_path),
            force_user: constant(&share.force_user),
            force_group: constant(share.force_group.trim_start_matches('+')),
        }
    }

    fn missing(&self) -> Option<(&'static str, String)> {
        if let Some(Err(reason)) = self.directory.as_deref().map(check_directory) {
            return Some(("path", reason));
        }
        if let Some(name) = self.force_user.as_ref() {
            if unix::user(name).is_none() {
                let reason = format!("no Unix user {name} exists; see useradd(8)");
                return Some(("force user", reason));
            }
        }
        let name = self.force_group.as_ref()?;
        let reason = format!("no Unix group {name} exists; see groupadd(8)");
        (!matches!(unix::group(name), Ok(Some(_)))).then_some(("force group", reason))
    }

    /// None if the share can be served. It returns in time even if the storage hangs.
    pub fn check(&self) -> Option<Unavailable> {
        self.start_check()()
    }

    /// Returns a function that waits for the result.
    fn start_check(&self) -> impl FnOnce() -> Option<Unavailable> + '_ {
        let deadline = Instant::now() + ANSWER_TIME;
        let (needs, (sender, receiver)) = (self.clone(), mpsc::channel());
        thread::spawn(move || {
            // A thread that hangs must not take the signals that the helper waits for.
            let _ = SigSet::all().thread_block();
            sender.send(needs.missing())
        });
        move || {
            let silent = || Some(("path", "its storage or NSS does not answer".into()));
            let missing = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let (option, reason) = missing.unwrap_or_else(|_| silent())?;
            Some(Unavailable {
                share: self.share.clone(),
                option,
                reason,
            })
        }
    }
}

pub fn publish(config: &Config) -> Result<()> {
    let shares = config.shares.iter();
    let needs = shares.map(|(name, share)| Needs::new(name, share, &config.global));
    let json = serde_json::to_vec(&needs.collect::<Vec<_>>())?;
    files::replace(Path::new(PUBLISHED), &json, 0o600)
}

/// The shares of the running server that are refused at this moment.
pub fn unavailable_shares() -> Result<Vec<Unavailable>> {
    let json = match fs::read(PUBLISHED) {
        // systemd removes the directory when the helper dies.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        json => json.with_context(|| format!("cannot read {PUBLISHED}"))?,
    };
    let all: Vec<Needs> = serde_json::from_slice(&json)?;
    // The waits for storage that hangs overlap.
    let started: Vec<_> = all.iter().map(Needs::start_check).collect();
    Ok(started.into_iter().filter_map(|finish| finish()).collect())
}

/// Fails, with the reason and the remedy, unless files can be kept in `path`.
pub fn check_directory(path: &str) -> Result<(), String> {
    let real = match fs::canonicalize(path) {
        _ if !path.starts_with('/') => return Err(format!("{path} is not an absolute path")),
        Ok(real) if real.is_dir() => real,
        Ok(_) => return Err(format!("{path} is not a directory")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(format!("{path} does not exist; create or mount it"));
        }
        Err(error) => return Err(format!("{path} cannot be reached: {error}")),
    };
    match missing_mount(&real) {
        Ok(None) => Ok(()),
        Ok(Some((point, Listed::Fstab))) => Err(format!(
            "{} is in /etc/fstab but is not mounted; mount it, or remove that line",
            point.display()
        )),
        Ok(Some((point, Listed::Unit))) => Err(format!(
            "{} has a mount unit but is not mounted; start that unit, or mask it",
            point.display()
        )),
        Err(error) => Err(format!("cannot tell whether {path} is mounted: {error}")),
    }
}

/// What says that something is to be mounted on a directory.
enum Listed {
    Fstab,
    Unit,
}

/// A listed mount point, at or above `real`, on which nothing is mounted. What clients wrote there
/// would fill the wrong disk, and vanish under the right one when that is mounted.
fn missing_mount(real: &Path) -> io::Result<Option<(PathBuf, Listed)>> {
    let fstab = match fs::read("/etc/fstab") {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        table => table?,
    };
    let mut mounted: HashSet<_> = mount_points(&fs::read("/proc/self/mounts")?).collect();
    // In a chroot, the root has no line.
    mounted.insert("/".into());
    let units = systemd::mount_points().map(|point| (point, Listed::Unit));
    let wanted = mount_points(&fstab).map(|point| (point, Listed::Fstab));
    let absent = wanted.chain(units).filter(|it| !mounted.contains(&it.0));
    let mut resolved = absent.filter_map(|(point, by)| Some((fs::canonicalize(point).ok()?, by)));
    Ok(resolved.find(|(point, _)| real.starts_with(point) && !mounted.contains(point)))
}

/// The second field of each line in the format of fstab(5). Swap has none that is a path.
fn mount_points(table: &[u8]) -> impl Iterator<Item = PathBuf> + '_ {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let words = line.split(u8::is_ascii_whitespace);
        let mut fields = words.filter(|field| !field.is_empty());
        let (device, point) = (fields.next()?, fields.next()?);
        (!device.starts_with(b"#") && point.starts_with(b"/")).then(|| unescape(point))
    })
}

/// A space is written `\040`, and so on.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let digits = rest.get(..3).filter(|_| first == b'\\');
        let octal = |digits| u8::from_str_radix(std::str::from_utf8(digits).ok()?, 8).ok();
        let escaped = digits.and_then(octal);
        bytes.push(escaped.unwrap_or(first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_mount_points_of_fstab() {
        let table = b"# /dev/a /old\r\n /dev/b\t/my\\040disk/ ext4 nofail\n/dev/c none swap\n\nx";
        let points: Vec<_> = mount_points(table).collect();
        assert_eq!(points, [Path::new("/my disk")]);
    }

    #[test]
    fn a_path_with_variables_needs_what_is_above_them() {
        assert_eq!(constant_directory("/a/5%%/u-%U/b").unwrap(), "/a/5%");
        assert_eq!(constant_directory("%H/b"), None);
    }
}
