// SPDX-License-Identifier: GPL-2.0

//! The permissions that Samba keeps for shares, and the shares that are not in smb.conf.

use super::{field, Samba};
use crate::{
    config::share_acl::{ShareAce, ShareAcl},
    sid, text,
};
use anyhow::{Context, Result};
use proto::access::Access;
use std::{io::Write, path};

impl Samba<'_> {
    /// The ACL of each of `names`. That can be IPC$, or a user's name for their home.
    pub fn share_acls(&self, names: &[&str]) -> Result<Vec<(String, ShareAcl)>> {
        // sharesec shows only shares that have a section, so it gets a file where all have one.
        let mut file = tempfile::NamedTempFile::new()?;
        writeln!(
            file,
            "[global]\ninclude = {}",
            path::absolute(self.0)?.display()
        )?;
        for name in names {
            writeln!(file, "[{name}]\npath = /\navailable = yes")?;
        }
        acls(&Samba(file.path()).run("sharesec", &["--view-all"])?)
    }

    /// The configuration in Samba's registry, in the syntax of smb.conf.
    pub fn registry(&self) -> Result<String> {
        self.run("net", &["conf", "list"])
    }

    /// A note for each share but the `known` ones that Samba serves from its registry or for a user.
    pub fn other_shares(&self, known: &[&str]) -> Result<Vec<String>> {
        let is_known = |name: &str| name == "global" || known.iter().any(|it| text::same(it, name));
        let mut notes = Vec::new();
        for (option, off, [noun, verb], command) in [
            (
                "registry shares",
                "No",
                ["conf", "listshares"],
                "conf showshare",
            ),
            (
                "usershare max shares",
                "0",
                ["usershare", "list"],
                "usershare info",
            ),
        ] {
            if self.option(option)? == off {
                continue;
            }
            // They stay closed in any case, and net fails if no user has ever made a share.
            let names = self.run("net", &["--long", noun, verb]).unwrap_or_default();
            notes.extend(names.lines().filter(|name| !is_known(name)).map(|name| {
                format!("left out [{name}]: it is not in smb.conf; see `net {command}`")
            }));
        }
        Ok(notes)
    }
}

/// From `sharesec --view-all`.
pub fn acls(listing: &str) -> Result<Vec<(String, ShareAcl)>> {
    let share = |record: &str| {
        let (name, _) = record
            .split_once("]\n")
            .context("sharesec named no share")?;
        let acl = acl(record).with_context(|| format!("cannot read the ACL of [{name}]"))?;
        Ok((name.into(), acl))
    };
    format!("\n{listing}")
        .split("\n[")
        .skip(1)
        .map(share)
        .collect()
}

fn acl(record: &str) -> Result<ShareAcl> {
    let has_dacl = field(record, "CONTROL")?
        .split('|')
        .any(|flag| flag == "DP");
    let mut entries = Vec::new();
    for line in record.lines().filter_map(|line| line.strip_prefix("ACL:")) {
        let parts = line
            .split_once('/')
            .and_then(|(who, rest)| Some((who, rest.split_once('/')?)));
        let (who, (flags, rights)) = parts.with_context(|| line.to_string())?;
        let entry = ShareAce::parse(&format!("{who}/{}", mask(rights)));
        // An entry that is only for inheriting has no effect, and flags are names or a number.
        let is_inherit_only = match flags.strip_prefix("0x") {
            Some(digits) => u8::from_str_radix(digits, 16)? & 0x8 != 0,
            None => flags.split('|').any(|flag| flag == "IO"),
        };
        if !is_inherit_only {
            entries.push(entry.with_context(|| line.to_string())?);
        }
    }
    let everyone = |allows| ShareAce::new(sid::EVERYONE, allows, ShareAcl::FULL);
    if !has_dacl || entries == [everyone(true)] {
        entries.clear();
    } else if entries.is_empty() {
        entries.push(everyone(false));
    }
    Ok(ShareAcl(entries))
}

/// Spells out the letters that sharesec has for rights.
fn mask(rights: &str) -> String {
    let letter = |letter| match letter {
        'R' => Some(Access::FILE_READ),
        'W' => Some(Access::FILE_WRITE),
        'X' => Some(Access::FILE_EXECUTE),
        'D' => Some(Access::DELETE),
        'P' => Some(Access::WRITE_DAC),
        'O' => Some(Access::WRITE_OWNER),
        _ => None,
    };
    let mask = rights
        .chars()
        .try_fold(0u32, |mask, c| Some(mask | letter(c)?.0));
    mask.map_or(rights.into(), |mask| format!("{mask:#x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_sharesec_prints() {
        let shown = |lines: &str| {
            let all = acls(&format!("[a b]\nREVISION:1\nOWNER:\n{lines}\n\n"))?;
            anyhow::Ok(all[0].1.to_string())
        };
        for (lines, expected) in [
            ("CONTROL:SR|DP\nACL:S-1-1-0:ALLOWED/0x0/FULL", ""),
            ("CONTROL:SR", ""),
            ("CONTROL:SR|DP", "S-1-1-0:DENIED/FULL"),
            (
                "CONTROL:SR|DP\nACL:S-1-1-0:ALLOWED/OI|IO/FULL",
                "S-1-1-0:DENIED/FULL",
            ),
            (
                "CONTROL:SR|DP\nACL:S-1-5-7:DENIED/0x0/WD\nACL:S-1-5-11:ALLOWED/OI|CI/READ",
                "S-1-5-7:DENIED/0x130116 S-1-5-11:ALLOWED/READ",
            ),
        ] {
            assert_eq!(shown(lines).unwrap(), expected, "{lines}");
        }
        assert!(shown("CONTROL:SR|DP\nACL:S-1-1-0:6/0x0/FULL").is_err());
    }
}
