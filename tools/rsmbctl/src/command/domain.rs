// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl domain`.

use super::{
    password,
    table::{self, row},
    ConfigFile, Format,
};
use crate::{
    config::Config,
    domain::{self, diagnosis},
    helper::control::{self, Request},
    samba::member::Administrator,
    text::Escaped,
};
use anyhow::{bail, Context, Result};
use clap::Subcommand;
use serde_json::json;
use std::{
    io::{self, Write},
    path::Path,
};

#[derive(Subcommand)]
pub(super) enum Domain {
    /// Make this machine a member of an Active Directory domain
    Join {
        /// The domain's DNS name, such as firm.example
        realm: String,
        /// A user of the domain who may add machines
        #[arg(long, value_name = "NAME")]
        user: String,
        /// Read the password from the first line of standard input
        #[arg(long)]
        password_stdin: bool,
        /// The organizational unit for the machine's account, such as Servers/Files
        #[arg(long, value_name = "PATH")]
        ou: Option<String>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Check all that domain logons need, and name the cause of a failure
    Status {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Make this machine a standalone server again
    Leave {
        /// A user of the domain who may delete the machine's account
        #[arg(long, value_name = "NAME", required_unless_present = "keep_account")]
        user: Option<String>,
        /// Read the password from the first line of standard input
        #[arg(long)]
        password_stdin: bool,
        /// Do not tell the domain, as when it is gone
        #[arg(long, conflicts_with = "user")]
        keep_account: bool,
        #[command(flatten)]
        file: ConfigFile,
    },
}

fn administrator(name: String, from_stdin: bool) -> Result<Administrator> {
    if name.contains('%') {
        bail!("give the password when asked or with --password-stdin, and not in --user");
    }
    let password = if from_stdin {
        password::from_stdin()?
    } else {
        password::ask(&format!("Password of {name}: "))?
    };
    Ok(Administrator { name, password })
}

/// Prints what Samba said, and has a running server take up the change.
fn finish(report: &str) -> Result<()> {
    for line in report.lines() {
        writeln!(io::stdout(), "{}", Escaped(line))?;
    }
    let warnings = control::send(Request::Reload).context("the running server did not reload")?;
    eprint!("{}", warnings.unwrap_or_default());
    Ok(())
}

fn status(path: &Path, as_json: bool) -> Result<()> {
    let findings = diagnosis::examine(&Config::load(path)?.0);
    let failed = findings.iter().filter(|it| it.ok == Some(false));
    let failed: Vec<_> = failed.map(|it| it.check).collect();
    if as_json {
        table::print_json(&json!({"ok": failed.is_empty(), "checks": findings}))?;
    } else {
        let rows = findings.iter().map(|it| {
            let result = it
                .ok
                .map_or("not tried", |ok| if ok { "ok" } else { "FAILED" });
            row!["CHECK": it.check, "RESULT": result, "DETAIL": it.detail]
        });
        table::print("Domain", rows)?;
    }
    if !failed.is_empty() {
        bail!("these checks failed: {}", failed.join(", "));
    }
    Ok(())
}

impl Domain {
    pub fn run(self) -> Result<()> {
        if !nix::unistd::geteuid().is_root() {
            bail!("run this command as root");
        }
        match self {
            Self::Join {
                realm,
                user,
                password_stdin,
                ou,
                file,
            } => {
                let credentials = || administrator(user, password_stdin);
                finish(&domain::join(
                    &file.config,
                    &realm,
                    ou.as_deref(),
                    credentials,
                )?)?;
                status(&file.config, false).context("the machine has joined")
            }
            Self::Status { format, file } => status(&file.config, format.json),
            Self::Leave {
                user,
                password_stdin,
                file,
                ..
            } => {
                let credentials = || user.map(|it| administrator(it, password_stdin)).transpose();
                finish(&domain::leave(&file.config, credentials)?)
            }
        }
    }
}
