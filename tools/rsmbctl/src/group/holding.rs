// SPDX-License-Identifier: GPL-2.0

//! The files that say which groups this node holds. They outlast the helper and the server, but
//! not a reboot.

use crate::{
    config::{self, substitute, Config},
    files,
};
use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind::NotFound,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// It is not below /run/rsmbd, which systemd removes when the service stops.
const DIRECTORY: &str = "/run/rsmbd-groups";
const EXTENSION: &str = ".json";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Member {
    share: String,
    directory: String,
    has_records: bool,
}

/// What cannot change while a group is held, except that it can gain shares.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    addresses: Vec<IpAddr>,
    members: BTreeSet<Member>,
}

impl Layout {
    pub fn of(config: &Config, name: &str) -> Option<Self> {
        let group = config.group(name)?;
        let member = |name: String| {
            let (_, share) = config.share(&name)?;
            Some(Member {
                directory: substitute::constant(&config::rooted(&config.global, &share.path))?,
                has_records: config.records_of(share).is_some(),
                share: name,
            })
        };
        Some(Self {
            addresses: group.addresses,
            members: group.shares.into_iter().filter_map(member).collect(),
        })
    }

    pub fn directories(&self) -> BTreeSet<&str> {
        let members = self.members.iter();
        members.map(|it| it.directory.as_str()).collect()
    }

    /// Fails, with what differs, unless the group `name` can go on under `config`.
    pub fn check(&self, config: &Config, name: &str) -> Result<()> {
        let new = Self::of(config, name).context("the configuration no longer has it")?;
        ensure!(
            new.addresses == self.addresses,
            "its addresses would change"
        );
        let changed = self.members.difference(&new.members).next();
        changed.map_or(Ok(()), |Member { share, .. }| {
            anyhow::bail!("[{share}] would leave it, move, or change its continuous availability")
        })
    }
}

/// That this node holds a group, and what that was like at its start.
#[derive(Serialize, Deserialize)]
pub struct Holding {
    boot: String,
    pub layout: Layout,
    /// The device and the inode of each directory.
    inodes: BTreeMap<String, (u64, u64)>,
}

fn path_of(name: &str) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{name}{EXTENSION}"))
}

fn boot() -> Result<String> {
    fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))
}

fn inodes(layout: &Layout) -> Result<BTreeMap<String, (u64, u64)>> {
    let identify = |path: &str| {
        let found = fs::metadata(path).with_context(|| format!("{path} cannot be reached"))?;
        Ok((path.into(), (found.dev(), found.ino())))
    };
    layout.directories().into_iter().map(identify).collect()
}

impl Holding {
    pub fn new(layout: Layout) -> Result<Self> {
        Ok(Self {
            boot: boot()?,
            inodes: inodes(&layout)?,
            layout,
        })
    }

    /// Fails if the disk was unmounted, or another was mounted, since the start.
    pub fn check_disks(&self) -> Result<()> {
        let are_same = inodes(&self.layout)? == self.inodes;
        ensure!(are_same, "its disk is no longer the one that was mounted");
        Ok(())
    }

    pub fn write(&self, name: &str) -> Result<()> {
        files::replace(&path_of(name), &serde_json::to_vec(self)?, 0o600)
    }

    /// A file that cannot be understood holds nothing, and the cluster starts the group anew.
    pub fn read(name: &str) -> Option<Self> {
        let this: Self = serde_json::from_slice(&fs::read(path_of(name)).ok()?).ok()?;
        (this.boot == boot().ok()?).then_some(this)
    }

    pub fn exists(name: &str) -> bool {
        Self::read(name).is_some()
    }

    pub fn remove(name: &str) -> Result<()> {
        let path = path_of(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    /// The names of the groups that have a file.
    pub fn names() -> Vec<String> {
        let entries = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
        let name =
            |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(EXTENSION)?.into());
        entries.filter_map(name).collect()
    }
}
