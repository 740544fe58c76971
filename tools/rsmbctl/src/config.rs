// SPDX-License-Identifier: GPL-2.0

//! The configuration file, in the syntax of smb.conf.

pub mod algorithms;
pub mod audit;
pub mod convert;
mod dialect;
mod differences;
pub mod edit;
mod foreign;
pub mod groups;
pub mod hosts;
mod include;
mod interfaces;
mod options;
mod problem;
mod reading;
pub mod script;
mod settings;
pub mod share_acl;
pub mod substitute;
mod syntax;
#[cfg(test)]
mod tests;
pub mod user_map;
mod validate;
mod value;

pub use interfaces::Interface;
pub use options::{Global, Share};
pub use problem::Problems;
pub use syntax::{fold_key, Dialect};
pub use value::{
    Case, Encoding, Encryption, FinderStore, ForkStore, IoMode, MapToGuest, Names, Ntlm, Signing,
    StreamsFormat, Value,
};

use crate::text::{self, Escaped};
use anyhow::{bail, Context, Result};
use reading::ParsedFile;
use std::{
    fmt,
    path::{Path, PathBuf},
};
use user_map::UserMap;

pub const DEFAULT_PATH: &str = "/etc/rsmbd/rsmbd.conf";
pub const IPC: &str = "IPC$";
pub const HOMES: &str = "homes";

/// The effective configuration.
#[derive(Clone)]
pub struct Config {
    pub global: Global,
    pub user_map: UserMap,
    /// Whether a member has Kerberos turned off only because its keytab cannot be used.
    pub lacks_keytab: bool,
    /// Those that are served, in the order of the file. IPC$ is among them.
    pub shares: Vec<(String, Share)>,
}

fn read(path: &Path) -> Result<String> {
    text::read(path).with_context(|| {
        format!(
            "cannot read the configuration {} (see rsmbd.conf(5), or name another file with \
                 --config)",
            path.display()
        )
    })
}

/// A share's path, with `root directory` before it.
pub fn rooted(global: &Global, path: &str) -> String {
    match global.root_directory.trim_end_matches('/') {
        "" => path.into(),
        root => format!("{root}/{}", path.trim_start_matches('/')),
    }
}

/// Whether `path` is relative, and leads only down.
pub fn is_below(path: &str) -> bool {
    let mut parts = Path::new(path).components();
    !path.is_empty() && parts.all(|part| matches!(part, std::path::Component::Normal(_)))
}

impl Config {
    /// The result is fit to serve only if there is no error among the problems.
    pub fn examine(path: &Path) -> Result<(Self, Problems)> {
        Ok(Self::parse(path, &read(path)?))
    }

    /// Fails if there is an error. The problems are warnings.
    pub fn load(path: &Path) -> Result<(Self, Problems)> {
        let (config, problems) = Self::examine(path)?;
        if problems.errors() != 0 {
            bail!(
                "the configuration has errors; mend them and try again\n{}",
                problems.to_string().trim_end()
            );
        }
        Ok((config, problems))
    }

    pub fn parse(path: &Path, text: &str) -> (Self, Problems) {
        let reading = ParsedFile::new(path, text, Dialect::Native);
        (reading.config, reading.problems)
    }

    pub fn is_dfs_root(&self, share: &Share) -> bool {
        self.global.host_msdfs && share.msdfs_root
    }

    pub fn has_dfs(&self) -> bool {
        self.shares.iter().any(|(_, share)| self.is_dfs_root(share))
    }

    /// The directory of `share`, if that is continuously available and so has records.
    pub fn records_of(&self, share: &Share) -> Option<String> {
        if !(share.continuous && self.global.persistent_handles) || share.path.is_empty() {
            return None;
        }
        let path = substitute::constant(&rooted(&self.global, &share.path))?;
        let plain: PathBuf = Path::new(&path).components().collect();
        plain.to_str().map(Into::into)
    }

    /// The names and the directories of the shares that are continuously available.
    pub fn continuous_shares(&self) -> impl Iterator<Item = (&str, String)> {
        let disks = self.shares.iter().filter(|it| !text::same(&it.0, IPC));
        disks.filter_map(|(name, share)| Some((name.as_str(), self.records_of(share)?)))
    }

    pub fn share(&self, name: &str) -> Option<(&str, &Share)> {
        let found = self
            .shares
            .iter()
            .find(|(known, _)| text::same(known, name));
        found.map(|(name, share)| (name.as_str(), share))
    }
}

fn write_section(
    out: &mut impl fmt::Write,
    name: &str,
    options: impl IntoIterator<Item = (&'static str, String)>,
) -> fmt::Result {
    writeln!(out, "[{}]", Escaped(name))?;
    for (option, value) in options {
        writeln!(
            out,
            "\t{}",
            format!("{option} = {}", Escaped(&value)).trim_end()
        )?;
    }
    writeln!(out)
}

/// The effective configuration, in a form that reads back as itself.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_section(f, "global", self.global.show())?;
        for (name, share) in &self.shares {
            let options = share.show().into_iter();
            let applies = |name: &str| match name.split_once(':') {
                Some(("shadow", _)) => share.vfs_objects.has("shadow_copy2"),
                Some((module, _)) => share.vfs_objects.has(module),
                None => !["copy", "printable"].contains(&name),
            };
            let shown = options.filter(|(name, _)| applies(name));
            write_section(f, name, shown)?;
        }
        Ok(())
    }
}
