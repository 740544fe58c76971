// SPDX-License-Identifier: GPL-2.0

//! `obey pam restrictions`: what Samba's PAM service says of an account.
//!
//! The helper opens no PAM session, since session modules change the process that calls them.

use crate::{expiring::lock, text, winbind};
use nonstick::{
    conv::conversation_func, items::ItemsMut, AuthnFlags, PamShared, Transaction,
    TransactionBuilder,
};
use std::{
    net::IpAddr,
    path::Path,
    process::{self, Command},
    sync::Mutex,
    time::Duration,
};

const SERVICE: &str = "samba";
/// The session modules that can keep a user out.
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

/// Runs the service's `account` modules for a user who connects from `peer`.
pub fn check_account(user: &str, peer: IpAddr) -> nonstick::Result<()> {
    // A module need not be safe to call from two threads.
    static CALLING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = lock(&CALLING);
    let builder = TransactionBuilder::new_with_service(SERVICE).username(user);
    let mut transaction = builder.build(conversation_func(|_| {}))?;
    let host = peer.to_string();
    transaction
        .items_mut()
        .set_remote_host(Some(host.as_ref()))?;
    // The rules of pam_time name a terminal.
    transaction
        .items_mut()
        .set_tty_name(Some(SERVICE.as_ref()))?;
    transaction.account_management(AuthnFlags::SILENT)
}

/// The same for a user whom only winbind knows. The helper keeps NSS and PAM away from winbind, so
/// this runs in a process of its own.
pub fn check_domain_account(user: &str, peer: IpAddr, limit: Duration) -> Result<(), String> {
    let output = Command::new("timeout")
        .args(["--signal=KILL", &limit.as_secs_f32().to_string()])
        // Unlike the program's own name, this outlasts an upgrade.
        .arg(format!("/proc/{}/exe", process::id()))
        .args(["pam-account", "--", user, &peer.to_string()])
        .env_remove(winbind::OFF_SWITCH)
        .output()
        .map_err(|error| format!("cannot start the check: {error}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    match said.trim().trim_start_matches("rsmbctl: ") {
        _ if output.status.success() => Ok(()),
        "" => Err("it did not answer".into()),
        reason => Err(reason.into()),
    }
}

/// A session module of the service that could refuse a user. libpam cannot list a stack.
pub fn session_guard(directory: &Path) -> Option<String> {
    let exists = directory.join(SERVICE).exists();
    search(directory, if exists { SERVICE } else { "other" }, MAX_DEPTH)
}

fn search(directory: &Path, file: &str, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1)?;
    let text = text::read(&directory.join(file)).ok()?;
    // Debian's stacks jump over a pam_deny.so when the module before it succeeds.
    let mut is_jumped_over = false;
    text.replace("\\\n", " ").lines().find_map(|line| {
        let line = line.split('#').next()?.trim().trim_start_matches('-');
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            ["@include", file] => search(directory, file, depth),
            [kind, ..] if !kind.eq_ignore_ascii_case("session") => None,
            [_, "include" | "substack", file] => search(directory, file, depth),
            [_, control, ..] => {
                let path = words.iter().find(|word| word.ends_with(".so"))?;
                let module = path.rsplit('/').next()?;
                let is_skipped = is_jumped_over && module == "pam_deny.so";
                is_jumped_over = control.starts_with('[');
                let restricts = control != "optional" && SESSION_GUARDS.contains(&module);
                (restricts && !is_skipped).then(|| module.to_string())
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_session_guard_through_includes() {
        let stock = "session [default=1] pam_permit.so\nsession requisite pam_deny.so\n";
        for (lines, expected) in [
            (stock, None),
            ("account required pam_access.so", None),
            ("session required pam_deny.so", Some("pam_deny.so")),
            ("Session required /lib/pam_time.so", Some("pam_time.so")),
        ] {
            let directory = crate::testing::directory(&[("samba", "@include a"), ("a", lines)]);
            assert_eq!(session_guard(directory.path()).as_deref(), expected);
        }
    }
}
