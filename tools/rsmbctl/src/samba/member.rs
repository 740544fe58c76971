// SPDX-License-Identifier: GPL-2.0

//! What Samba's tools do for a member of a domain: find it, join it, and run winbind.

use super::{field, Samba};
use crate::{config::fold_key, systemd, text};
use anyhow::{bail, Context, Result};
use std::{
    ops::RangeInclusive,
    process::{Command, Stdio},
};

/// In seconds. The tools try each controller in turn, and wait long for each.
const QUERY_TIME: &str = "45";
const CHANGE_TIME: &str = "300";
/// The exit statuses of timeout(1).
const TIMED_OUT: i32 = 124;
const NOT_FOUND: i32 = 127;

/// A domain controller, as it describes itself.
pub struct Controller {
    pub name: String,
    pub workgroup: String,
    /// How many seconds its clock is ahead of this machine's.
    pub clock_offset: i64,
}

/// Someone who may add machines to the domain.
pub struct Administrator {
    pub name: String,
    pub password: String,
}

/// Returns the standard output and the standard error of a program that has succeeded.
fn run_with(seconds: &str, command: &[&str], password: Option<&str>) -> Result<[String; 2]> {
    let program = command[0];
    // Unlike the arguments, the environment is hidden from other users.
    let output = Command::new("timeout")
        .args(["--foreground", seconds])
        .args(command)
        .env("LC_ALL", "C.UTF-8")
        .envs(password.map(|password| ("PASSWD", password)))
        .output()
        .context("cannot run timeout")?;
    let printed =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    let said = printed.concat();
    match output.status.code() {
        Some(0) => Ok(printed),
        Some(TIMED_OUT) => bail!("{program} had no answer after {seconds} seconds"),
        Some(NOT_FOUND) => bail!("{program} is missing; install the package winbind"),
        _ if said.trim().is_empty() => bail!("{program} failed"),
        _ => bail!("{}", said.trim()),
    }
}

fn run(seconds: &str, command: &[&str]) -> Result<String> {
    run_with(seconds, command, None).map(|[output, _]| output)
}

impl Samba<'_> {
    fn ask_net(&self, arguments: &[&str]) -> Result<String> {
        let file = self.0.to_string_lossy();
        run(
            QUERY_TIME,
            &[&["net", "-s", &file, "-d0"], arguments].concat(),
        )
    }

    /// The controllers that DNS has for `realm`.
    pub fn listed_controllers(&self, realm: &str) -> Result<Vec<String>> {
        let listing = self.ask_net(&["lookup", "ldap", "--", realm])?;
        Ok(listing.split_whitespace().map(String::from).collect())
    }

    pub fn controller(&self) -> Result<Controller> {
        let listing = self.ask_net(&["ads", "info"])?;
        Ok(Controller {
            name: field(&listing, "LDAP server name")?.into(),
            workgroup: field(&listing, "Workgroup")?.into(),
            clock_offset: field(&listing, "Server time offset")?.parse()?,
        })
    }

    /// Runs `net ads` with these arguments, and returns all that it printed.
    pub fn change_domain(&self, who: &Administrator, arguments: &[&str]) -> Result<String> {
        let (file, user) = (self.0.to_string_lossy(), format!("--user={}", who.name));
        let command = [&["net", "-s", &file, &user, "ads"], arguments].concat();
        Ok(run_with(CHANGE_TIME, &command, Some(&who.password))?.concat())
    }

    /// Writes the keys of the machine's passwords to the keytabs that Samba keeps.
    pub fn create_keytabs(&self) -> Result<()> {
        self.ask_net(&["ads", "keytab", "create"]).map(drop)
    }

    pub fn globals(&self) -> Result<Globals> {
        Ok(Globals(self.run("testparm", &["--verbose"])?))
    }
}

/// The options of smb.conf with their defaults, as testparm lists them. Those of [global] are first.
pub struct Globals(String);

impl Globals {
    /// Empty if it is not set.
    pub fn get(&self, option: &str) -> &str {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        let found = pairs.find(|(key, _)| fold_key(key) == fold_key(option));
        found.map_or("", |(_, value)| value.trim())
    }

    pub fn is_member(&self) -> bool {
        text::same(self.get("security"), "ads")
            || text::same(self.get("server role"), "member server")
    }

    pub fn is_controller(&self) -> bool {
        let is = |role| text::same(self.get("server role"), role);
        if is("auto") {
            return text::same(self.get("domain logons"), "yes");
        }
        !is("standalone server") && !is("member server")
    }

    /// Each domain that has a range of ids. The one named * stands for all others.
    pub fn id_ranges(&self) -> Vec<(String, RangeInclusive<u32>)> {
        self.0.lines().filter_map(id_range).collect()
    }
}

fn id_range(line: &str) -> Option<(String, RangeInclusive<u32>)> {
    let (domain, rest) = line.trim().strip_prefix("idmap config")?.split_once(':')?;
    let (_, range) = rest.split_once('=').filter(|it| it.0.trim() == "range")?;
    let (low, high) = range.split_once('-')?;
    let range = low.trim().parse().ok()?..=high.trim().parse().ok()?;
    Some((domain.trim().to_uppercase(), range))
}

/// Fails unless a controller takes the machine's password, as winbind has it.
pub fn check_trust() -> Result<()> {
    run(QUERY_TIME, &["wbinfo", "--check-secret"]).map(drop)
}

/// Asks winbind to end, and keeps systemd from starting it again.
pub fn stop_winbind() -> Result<()> {
    if systemd::is_running() {
        let command = ["systemctl", "disable", "--now", "winbind.service"];
        return run(CHANGE_TIME, &command).map(drop);
    }
    // It fails if none runs.
    let _ = run(QUERY_TIME, &["smbcontrol", "winbindd", "shutdown"]);
    Ok(())
}

pub fn start_winbind() -> Result<()> {
    if systemd::is_running() {
        let command = ["systemctl", "enable", "--now", "winbind.service"];
        return run(CHANGE_TIME, &command).map(drop);
    }
    // The daemon would keep a pipe open.
    let status = Command::new("winbindd")
        .arg("--daemon")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .context("cannot run winbindd; install the package winbind")?;
    if !status.success() {
        bail!("winbindd did not start; see its log in /var/log/samba");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_controller_from_other_roles() {
        for (options, expected) in [
            ("auto\ndomain logons = No", false),
            ("auto\ndomain logons = Yes", true),
            ("standalone server", false),
            ("member server", false),
            ("active directory domain controller", true),
            ("classic backup domain controller", true),
            ("IPA primary domain controller", true),
        ] {
            let globals = Globals(format!("\tserver role = {options}"));
            assert_eq!(globals.is_controller(), expected, "{options}");
        }
    }

    #[test]
    fn reads_id_ranges_as_people_write_them() {
        let spaced = id_range("\tidmap config * : range = 90000001 - 100000000");
        assert_eq!(spaced, Some(("*".into(), 90_000_001..=100_000_000)));
        let dense = id_range("idmap config firm:range=1-2");
        assert_eq!(dense, Some(("FIRM".into(), 1..=2)));
        assert_eq!(id_range("idmap config * : rangesize = 1-2"), None);
    }
}
