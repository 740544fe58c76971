// SPDX-License-Identifier: GPL-2.0

//! `obey pam restrictions`, for the stock PAM set-up, whose one restriction is that accounts expire.

use std::{fs, path::Path, time::UNIX_EPOCH};

const STOCK_MODULES: [&str; 3] = ["pam_unix.so", "pam_deny.so", "pam_permit.so"];
const MAX_DEPTH: usize = 8;

/// An account module in Samba's stack that we cannot stand in for.
pub fn foreign_module(directory: &Path) -> Option<String> {
    let service = if directory.join("samba").exists() {
        "samba"
    } else {
        "other"
    };
    search(directory, service, MAX_DEPTH)
}

fn search(directory: &Path, service: &str, depth: usize) -> Option<String> {
    let (text, depth) = (
        fs::read_to_string(directory.join(service)).ok()?,
        depth.checked_sub(1)?,
    );
    text.lines().find_map(|line| {
        match line
            .trim_start_matches('-')
            .split_whitespace()
            .collect::<Vec<_>>()[..]
        {
            ["@include", file] | ["account", "include" | "substack", file] => {
                search(directory, file, depth)
            }
            ["account", ref words @ ..] => {
                let module = words.iter().find(|word| word.ends_with(".so"))?;
                (!STOCK_MODULES.contains(module)).then(|| module.to_string())
            }
            _ => None,
        }
    })
}

pub fn has_expired(name: &str) -> bool {
    let today = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86400;
    let shadow = fs::read("/etc/shadow").unwrap_or_default();
    let shadow = String::from_utf8_lossy(&shadow);
    let entry = shadow
        .lines()
        .find(|line| line.split(':').next() == Some(name));
    entry.is_some_and(|entry| is_expired(entry, today))
}

/// The account, or its password, by the fields of shadow(5).
fn is_expired(entry: &str, today: u64) -> bool {
    let day = |index| {
        entry
            .split(':')
            .nth(index)?
            .parse::<u32>()
            .ok()
            .map(u64::from)
    };
    let (changed, maximum_age, expiry) = (day(2), day(4), day(7));
    expiry.is_some_and(|expiry| today >= expiry)
        || changed == Some(0)
        || changed
            .zip(maximum_age)
            .is_some_and(|(changed, age)| today > changed + age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_shadow_entries() {
        assert!(!is_expired("a:!:100:0:99999:7:::", 200));
        assert!(!is_expired("a:!:100:0:99999:7::201:", 200));
        assert!(is_expired("a:!:100:0:99999:7::200:", 200));
        assert!(is_expired("a:!:100:0:90:7:::", 200));
    }

    #[test]
    fn finds_a_module_through_includes() {
        let directory = crate::testing::directory(&[
            ("samba", "auth required pam_env.so\n@include common\n"),
            ("common", "account [success=1 default=ignore] pam_unix.so\n"),
        ]);
        assert_eq!(foreign_module(directory.path()), None);
        fs::write(
            directory.path().join("common"),
            "account required pam_access.so",
        )
        .unwrap();
        assert_eq!(foreign_module(directory.path()).unwrap(), "pam_access.so");
    }
}
