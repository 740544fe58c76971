// SPDX-License-Identifier: GPL-2.0

//! Asks Samba's own tools for what the smbpasswd format lacks: the machine SID and the RIDs.

use super::foreign::Batch;
use crate::{sid::Sid, text};
use anyhow::{bail, Context, Result};
use std::{path::Path, process::Command};

/// Samba, as the given smb.conf describes it.
pub struct Samba<'a>(pub &'a Path);

impl Samba<'_> {
    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(program);
        command
            .env("LC_ALL", "C.UTF-8")
            .arg("-s")
            .arg(self.0)
            .args(arguments);
        let output = command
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

    pub fn accounts(&self) -> Result<Batch> {
        Batch::parse(
            "the output of pdbedit",
            &self.run("pdbedit", &["-L", "-w"])?,
        )
    }

    /// Fills in the SIDs, if the batch came from this Samba and not from another machine's.
    pub fn identify(&self, batch: &mut Batch) -> Result<()> {
        let own = self.accounts()?.users;
        if !batch.users.is_empty() && !batch.users.iter().any(|user| own.contains(user)) {
            bail!("the Samba on this machine has none of these accounts");
        }
        let answer = self.run("net", &["getlocalsid"])?;
        let machine: Sid = answer
            .split_whitespace()
            .last()
            .unwrap_or_default()
            .parse()?;
        for (name, sid) in user_sids(&self.run("pdbedit", &["-L", "-v"])?) {
            if let Some(user) = batch.users.iter_mut().find(|user| user.name == name) {
                user.rid = sid.rid_in(&machine);
            }
        }
        batch.machine_sid = Some(machine);
        Ok(())
    }
}

pub fn user_sids(listing: &str) -> impl Iterator<Item = (&str, Sid)> {
    listing
        .split("Unix username:")
        .skip(1)
        .filter_map(|record| {
            let sid = record
                .lines()
                .find_map(|line| line.strip_prefix("User SID:"))?;
            Some((record.lines().next()?.trim(), sid.trim().parse().ok()?))
        })
}
