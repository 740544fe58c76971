// SPDX-License-Identifier: GPL-2.0

//! Rids the keytab of the keys of an earlier account.
//!
//! A new account starts at the same key version as the one before it. Samba keeps an entry whose
//! principal, version and type are right, whatever its key.

use super::samba;
use crate::{config::Global, files, gssapi};
use anyhow::{Context, Result};
use std::{fs, io::Write, path::Path};

const DEFAULT_PATH: &str = "/etc/krb5.keytab";
/// A keytab without keys is only the number of its format.
const HEADER_LEN: usize = 2;

pub fn renew_if_refused(global: &Global) -> Result<()> {
    if gssapi::check_machine_key(global).is_ok() {
        return Ok(());
    }
    let path = match global.keytab.split_once(':') {
        Some(("FILE" | "WRFILE", path)) => path,
        _ if global.keytab.is_empty() => DEFAULT_PATH,
        _ => &global.keytab,
    };
    refill(Path::new(path), || samba().create_keytabs())
}

/// Empties the keytab and calls `create`. If that adds no keys, the file is not one that Samba
/// keeps, and it gets its own back. It is changed in place, to keep its owner, mode and links.
fn refill(path: &Path, create: impl FnOnce() -> Result<()>) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let old = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let header = old.get(..HEADER_LEN).unwrap_or_default();
    let prefix = files::with_suffix(path, ".old-");
    let mut copy = tempfile::Builder::new()
        .prefix(prefix.file_name().unwrap_or_default())
        .tempfile_in(std::path::absolute(path)?.with_file_name(""))?;
    copy.write_all(&old)?;
    copy.as_file().sync_all()?;
    let (_, copy) = copy.keep()?;

    let created = fs::write(path, header)
        .map_err(Into::into)
        .and_then(|()| create());
    let has_keys = fs::metadata(path).is_ok_and(|it| it.len() > HEADER_LEN as u64);
    let advice = || {
        format!(
            "cannot write {}; its keys are in {}",
            path.display(),
            copy.display()
        )
    };
    if created.is_err() || !has_keys {
        fs::write(path, &old).with_context(advice)?;
    }
    fs::File::open(path)
        .and_then(|it| it.sync_all())
        .with_context(advice)?;
    fs::remove_file(&copy)?;
    created
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::directory;
    use anyhow::ensure;

    #[test]
    fn old_keys_go_only_when_new_ones_have_come() {
        for (added, succeeds, expected) in [
            ("new", true, "52new"),
            ("", true, "52old"),
            ("half", false, "52old"),
        ] {
            let files = directory(&[("keytab", "52old")]);
            let path = files.path().join("keytab");
            let outcome = refill(&path, || {
                write!(fs::File::options().append(true).open(&path)?, "{added}")?;
                ensure!(succeeds);
                Ok(())
            });
            assert_eq!(outcome.is_ok(), succeeds);
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
            assert_eq!(fs::read_dir(files.path()).unwrap().count(), 1);
        }
    }
}
