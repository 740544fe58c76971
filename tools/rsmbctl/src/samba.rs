// SPDX-License-Identifier: GPL-2.0

//! Asks Samba's own tools for what it keeps in its databases, outside smb.conf.

pub mod accounts;
pub mod member;
mod privileges;
pub mod shares;

use crate::text;
use anyhow::{bail, Context, Result};
use std::{path::Path, process::Command};

pub const CONFIG_PATH: &str = "/etc/samba/smb.conf";

/// Samba, as the given smb.conf describes it.
pub struct Samba<'a>(pub &'a Path);

impl Samba<'_> {
    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = Command::new(program)
            .envs([("LC_ALL", "C.UTF-8"), ("TZ", "UTC")])
            .arg("-s")
            .arg(self.0)
            .args(arguments)
            .output()
            .with_context(|| format!("cannot run Samba's {program}"))?;
        if !output.status.success() {
            bail!(
                "{program} failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(text::decode(&output.stdout))
    }

    /// The value of a global option, or its default.
    fn option(&self, name: &str) -> Result<String> {
        let value = self.run("testparm", &["--parameter-name", name])?;
        Ok(value.trim().into())
    }
}

/// The value in the line `name: value` of a listing.
fn field<'a>(record: &'a str, name: &str) -> Result<&'a str> {
    let mut pairs = record.lines().filter_map(|line| line.split_once(':'));
    let found = pairs.find(|(key, _)| key.trim() == name);
    let value = found.map(|(_, value)| value.trim());
    value.with_context(|| format!("Samba's listing has no \"{name}\""))
}

fn last_word(answer: &str) -> &str {
    answer.split_whitespace().last().unwrap_or_default()
}
