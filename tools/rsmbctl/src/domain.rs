// SPDX-License-Identifier: GPL-2.0

//! Joining and leaving a domain. winbind reads smb.conf, so both that and rsmbd.conf are changed.

pub mod diagnosis;
mod keytab;

use crate::{
    config::{edit, Config, Global},
    files,
    samba::{
        self,
        member::{self, Administrator, Globals},
        Samba,
    },
    text,
    winbind::Winbind,
};
use anyhow::{anyhow, bail, Context, Result};
use std::{
    fs,
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// A user's id is the start of this range plus the RID, and so the same on every member.
const OWN_IDS: &str = "2000000-999999999";
/// For trusted domains and well-known groups, in the order in which they turn up.
const OTHER_IDS: &str = "1000000-1999999";
const WINBIND_TIME: Duration = Duration::from_secs(120);

type Options = Vec<(String, String)>;

fn options(pairs: &[(&str, &str)]) -> Options {
    let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
    pairs.iter().map(owned).collect()
}

/// A configuration file as it was found. One that is missing counts as empty.
struct Original {
    path: PathBuf,
    contents: Vec<u8>,
    mode: u32,
}

impl Original {
    fn read(path: &Path) -> Result<Self> {
        let path = fs::canonicalize(path).unwrap_or(path.into());
        let contents = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mode = fs::metadata(&path).map_or(0o644, |it| it.permissions().mode() & 0o777);
        Ok(Self {
            path,
            contents,
            mode,
        })
    }

    fn write_with(&self, options: &Options) -> Result<()> {
        let changed = edit::set_globals(&self.contents, options);
        files::replace(&self.path, &changed, self.mode)
    }

    fn restore(&self) -> Result<()> {
        files::replace(&self.path, &self.contents, self.mode)
    }

    /// What rsmbd would make of it with these options.
    fn parse_with(&self, options: &Options) -> Result<Config> {
        let changed = text::decode(&edit::set_globals(&self.contents, options));
        match Config::parse(&self.path, &changed) {
            (config, problems) if problems.errors() == 0 => Ok(config),
            (_, problems) => bail!("{problems}nothing was changed; mend these errors first"),
        }
    }
}

fn samba() -> Samba<'static> {
    Samba(Path::new(samba::CONFIG_PATH))
}

/// A controller's smb.conf and secrets are those of its domain, and must stay as they are.
fn globals_unless_controller() -> Result<Globals> {
    let globals = samba().globals()?;
    if globals.is_controller() {
        bail!(
            "nothing was changed: {} makes this machine a domain controller; use another machine",
            samba::CONFIG_PATH
        );
    }
    Ok(globals)
}

/// Finds the domain, and returns its short name.
fn find(realm: &str) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    writeln!(file, "[global]\nsecurity = ads\nrealm = {realm}")?;
    let samba = Samba(file.path());
    diagnosis::dns(&samba, realm)?;
    let controller = diagnosis::controller(&samba)?;
    diagnosis::clock(&controller)?;
    Ok(controller.workgroup)
}

/// What winbind needs beside the names, and smb.conf does not have yet.
fn missing_in_samba(old: &Globals, workgroup: &str) -> Options {
    let mut missing = Options::new();
    if ["default", "secrets only"].contains(&old.get("kerberos method"))
        && old.get("sync machine password to keytab").is_empty()
    {
        missing.extend(options(&[("kerberos method", "secrets and keytab")]));
    }
    // A range that is there has given files their owners.
    if old.id_ranges().is_empty() {
        for (domain, backend, range) in [("*", "tdb", OTHER_IDS), (workgroup, "rid", OWN_IDS)] {
            missing.push((format!("idmap config {domain} : backend"), backend.into()));
            missing.push((format!("idmap config {domain} : range"), range.into()));
        }
    }
    missing
}

/// How names are written, where either file departs from the default.
fn spelling(old: &Globals, global: &Global) -> Options {
    let mut found = Options::new();
    let option = "winbind use default domain";
    if global.default_domain || text::same(old.get(option), "yes") {
        found.push((option.into(), "yes".into()));
    }
    let option = "winbind separator";
    let both = [old.get(option).to_string(), global.separator.0.into()];
    found.extend(
        both.into_iter()
            .find(|it| it != "\\")
            .map(|it| (option.into(), it)),
    );
    found
}

fn wait_for_winbind(global: &Global, is_to_run: bool) -> Result<()> {
    let start = Instant::now();
    loop {
        match Winbind::new(global).current_membership() {
            answer if answer.is_ok() == is_to_run => return Ok(()),
            _ if start.elapsed() < WINBIND_TIME => thread::sleep(Duration::from_millis(200)),
            Ok(_) => bail!("winbind does not stop"),
            Err(error) => bail!("{error}"),
        }
    }
}

/// Returns what Samba has to say of it. `credentials` is called once all else looks right.
pub fn join(
    config: &Path,
    realm: &str,
    unit: Option<&str>,
    credentials: impl FnOnce() -> Result<Administrator>,
) -> Result<String> {
    let realm = realm.trim_end_matches('.').to_uppercase();
    let is_dns_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if realm.is_empty() || !realm.chars().all(is_dns_name) {
        bail!("\"{realm}\" is not the DNS name of a domain, such as firm.example");
    }
    Winbind::check_installed().map_err(|it| anyhow!(it))?;
    let (ours, theirs) = (Original::read(config)?, Original::read(samba().0)?);
    if theirs.contents.is_empty() {
        theirs.restore()?;
    }
    let global = Config::parse(config, &text::decode(&ours.contents))
        .0
        .global;
    let old = globals_unless_controller()?;
    let name = if !old.is_member() {
        global.netbios_name.clone()
    } else if text::same(old.get("realm"), &realm) {
        old.get("netbios name").into()
    } else {
        bail!("this machine is in another domain; run `rsmbctl domain leave` first");
    };
    let workgroup = find(&realm)?;
    let mut shared = options(&[
        ("security", "ads"),
        ("server role", "member server"),
        ("realm", &realm),
        ("workgroup", &workgroup),
        ("netbios name", &name),
    ]);
    shared.extend(spelling(&old, &global));
    let global = ours.parse_with(&shared)?.global;
    let administrator = credentials()?;

    theirs.write_with(&[shared.clone(), missing_in_samba(&old, &workgroup)].concat())?;
    let unit = unit.map(|unit| format!("createcomputer={unit}"));
    let arguments: Vec<_> = ["join"].into_iter().chain(unit.as_deref()).collect();
    let report = samba().change_domain(&administrator, &arguments);
    let report = report.or_else(|error| theirs.restore().and(Err(error)));
    let report = report.context("nothing was changed")?;
    ours.write_with(&shared)?;
    let renewed = keytab::renew_if_refused(&global);
    let restart = || {
        member::stop_winbind()?;
        wait_for_winbind(&global, false)?;
        member::start_winbind()?;
        wait_for_winbind(&global, true)
    };
    restart().context("the machine has joined, but winbind is not ready")?;
    renewed.context("the machine has joined, but its keytab could not be renewed")?;
    Ok(report)
}

/// Without credentials, the machine's account stays in the domain.
pub fn leave(
    config: &Path,
    credentials: impl FnOnce() -> Result<Option<Administrator>>,
) -> Result<String> {
    let (ours, theirs) = (Original::read(config)?, Original::read(samba().0)?);
    if theirs.contents.is_empty() || !globals_unless_controller()?.is_member() {
        bail!("this machine is in no domain");
    }
    let standalone = options(&[("security", "user"), ("server role", "standalone server")]);
    let global = ours.parse_with(&standalone)?.global;
    let report = match credentials()? {
        Some(administrator) => (samba().change_domain(&administrator, &["leave"]))
            .context("nothing was changed (if the domain is gone, use --keep-account)")?,
        None => String::new(),
    };
    ours.write_with(&standalone)?;
    theirs.write_with(&standalone)?;
    member::stop_winbind()?;
    wait_for_winbind(&global, false)?;
    Ok(report)
}
