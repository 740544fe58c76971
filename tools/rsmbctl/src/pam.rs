// SPDX-License-Identifier: GPL-2.0

//! The expiry of Unix accounts, which is all that the stock PAM set-up restricts.

use std::{fs, io::ErrorKind, path::Path, time::UNIX_EPOCH};

const STOCK_MODULES: [&str; 2] = ["pam_unix.so", "pam_permit.so"];
/// Samba opens a PAM session too, and these can refuse one.
const SESSION_GUARDS: [&str; 8] = [
    "pam_access.so",
    "pam_deny.so",
    "pam_exec.so",
    "pam_limits.so",
    "pam_listfile.so",
    "pam_nologin.so",
    "pam_succeed_if.so",
    "pam_time.so",
];
const MAX_DEPTH: usize = 8;

/// A module in Samba's stack that can keep a user out, and that we cannot stand in for.
pub fn foreign_module(directory: &Path) -> Option<String> {
    let service = if directory.join("samba").exists() {
        "samba"
    } else {
        "other"
    };
    ["account", "session"]
        .into_iter()
        .find_map(|kind| search(directory, service, kind, MAX_DEPTH))
}

fn search(directory: &Path, service: &str, kind: &str, depth: usize) -> Option<String> {
    let (text, depth) = (
        crate::text::read(&directory.join(service)).ok()?,
        depth.checked_sub(1)?,
    );
    // Debian's stacks jump over a pam_deny.so when the module before it succeeds.
    let mut is_jumped_over = false;
    text.replace("\\\n", " ").lines().find_map(|line| {
        let line = line.split('#').next()?.trim().trim_start_matches('-');
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            ["@include", file] => search(directory, file, kind, depth),
            [first, ..] if !first.eq_ignore_ascii_case(kind) => None,
            [_, "include" | "substack", file] => search(directory, file, kind, depth),
            [_, control, ..] => {
                let path = words.iter().find(|word| word.ends_with(".so"))?;
                let module = path.rsplit('/').next()?;
                let is_skipped = is_jumped_over && module == "pam_deny.so";
                is_jumped_over = control.starts_with('[');
                let restricts = match kind {
                    "account" => !STOCK_MODULES.contains(&module),
                    _ => control != "optional" && SESSION_GUARDS.contains(&module),
                };
                (restricts && !is_skipped).then(|| module.to_string())
            }
            _ => None,
        }
    })
}

/// Whether the Unix account has expired, or with `or_password` its Unix password.
pub fn has_expired(name: &str, or_password: bool) -> bool {
    let today = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86400;
    let shadow = match fs::read("/etc/shadow") {
        Ok(shadow) => shadow,
        Err(error) if error.kind() == ErrorKind::NotFound => return false,
        Err(error) => {
            log!("cannot read /etc/shadow, so {name} counts as expired: {error}");
            return true;
        }
    };
    let shadow = String::from_utf8_lossy(&shadow);
    let entry = shadow
        .lines()
        .find(|line| line.split(':').next() == Some(name));
    entry.is_some_and(|entry| is_expired(entry, today, or_password))
}

/// By the fields of shadow(5).
fn is_expired(entry: &str, today: u64, or_password: bool) -> bool {
    let day = |index| {
        entry
            .split(':')
            .nth(index)?
            .parse::<u32>()
            .ok()
            .map(u64::from)
    };
    let (changed, maximum_age, expiry) = (day(2), day(4), day(7));
    let is_too_old = |(changed, age)| today > changed + age;
    expiry.is_some_and(|expiry| today >= expiry)
        || or_password && (changed == Some(0) || changed.zip(maximum_age).is_some_and(is_too_old))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_shadow_entries() {
        assert!(!is_expired("a:!:100:0:99999:7:::", 200, true));
        assert!(!is_expired("a:!:100:0:99999:7::201:", 200, true));
        assert!(is_expired("a:!:100:0:99999:7::200:", 200, false));
        assert!(is_expired("a:!:100:0:90:7:::", 200, true));
        assert!(!is_expired("a:!:100:0:90:7:::", 200, false));
    }

    #[test]
    fn finds_a_module_through_includes() {
        let directory = crate::testing::directory(&[
            ("samba", "auth required pam_env.so\n@include common\n"),
            (
                "common",
                "account [success=1 default=ignore] pam_unix.so\naccount requisite pam_deny.so\n",
            ),
        ]);
        assert_eq!(foreign_module(directory.path()), None);
        for (line, module) in [
            ("account required pam_access.so", "pam_access.so"),
            ("account required pam_deny.so", "pam_deny.so"),
            ("Session required /lib/security/pam_time.so", "pam_time.so"),
        ] {
            fs::write(directory.path().join("common"), line).unwrap();
            assert_eq!(foreign_module(directory.path()).unwrap(), module);
        }
    }
}
