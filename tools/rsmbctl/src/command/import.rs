// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl import` and `rsmbctl user import`.

use super::user;
use crate::{
    accounts::{foreign::Batch, samba::Samba, Accounts},
    config::{self, convert::Converted, Dialect},
    files,
    sid::Sid,
    text::Escaped,
};
use anyhow::{bail, Context, Result};
use clap::{Args, ValueEnum};
use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Server {
    Ksmbd,
    Samba,
}

impl Server {
    fn config(self) -> &'static Path {
        Path::new(match self {
            Self::Ksmbd => "/etc/ksmbd/ksmbd.conf",
            Self::Samba => "/etc/samba/smb.conf",
        })
    }

    fn detect() -> Result<Self> {
        match [Self::Ksmbd, Self::Samba].map(|server| server.config().exists()) {
            [true, false] => Ok(Self::Ksmbd),
            [false, true] => Ok(Self::Samba),
            _ => {
                bail!("cannot tell which server to take over; say `import ksmbd` or `import samba`")
            }
        }
    }
}

#[derive(Args)]
pub struct MachineSid {
    /// The old server's machine SID, if it cannot be found out
    #[arg(long, value_name = "SID")]
    machine_sid: Option<Sid>,
}

#[derive(Args)]
pub struct Import {
    /// The server to take over from, if both are installed
    server: Option<Server>,
    /// Its configuration, if not in the usual place
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Its accounts: a ksmbdpwd.db, or a file in smbpasswd format
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    #[command(flatten)]
    sid: MachineSid,
    /// The configuration file to write
    #[arg(long, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    config: PathBuf,
    /// Replace rsmbd's configuration and accounts, keeping copies that end in .old
    #[arg(long)]
    force: bool,
}

impl MachineSid {
    fn complete(self, batch: &mut Batch, samba_config: &Path) {
        if batch.is_from_samba && samba_config.exists() {
            if let Err(error) = Samba(samba_config).identify(batch) {
                batch
                    .notes
                    .push(format!("cannot learn the RIDs: {error:#}"));
            }
        }
        batch.machine_sid = self.machine_sid.or(batch.machine_sid.take());
    }
}

fn report(batch: &Batch, added: usize) -> Result<()> {
    let mut out = io::stdout().lock();
    batch
        .notes
        .iter()
        .try_for_each(|note| writeln!(out, "{}", Escaped(note)))?;
    Ok(writeln!(out, "Imported {added} account(s).")?)
}

pub fn users(store: &Path, file: &Path, sid: MachineSid) -> Result<()> {
    let mut batch = Batch::read(file)?;
    if batch.users.is_empty() && batch.notes.is_empty() {
        bail!(
            "{} has no accounts; if an export made it, see whether that failed",
            file.display()
        );
    }
    sid.complete(&mut batch, Server::Samba.config());
    let added = user::update(store, |accounts| Ok(batch.merge_into(accounts)))?;
    report(&batch, added)
}

fn back_up(path: &Path) -> Result<()> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        contents => files::replace(&files::with_suffix(path, ".old"), &contents?, 0o600),
    }
}

impl Import {
    fn batch(&self, server: Server, from: &Path) -> Result<Batch> {
        let beside = from.with_file_name("ksmbdpwd.db");
        let mut batch = match (&self.users, server) {
            (Some(file), _) => Batch::read(file)?,
            (None, Server::Ksmbd) if beside.exists() => Batch::read(&beside)?,
            (None, Server::Ksmbd) => {
                let notes = vec![format!(
                    "left out the accounts: there is no {}; see --users",
                    beside.display()
                )];
                Batch {
                    notes,
                    ..Default::default()
                }
            }
            (None, Server::Samba) => Samba(from).accounts().context(
                "cannot list Samba's accounts (name a file in smbpasswd format with --users)",
            )?,
        };
        batch.is_from_samba |= server == Server::Samba;
        Ok(batch)
    }

    pub fn run(self, store: &Path) -> Result<()> {
        let server = self.server.map_or_else(Server::detect, Ok)?;
        let from = self.from.as_deref().unwrap_or(server.config());
        let source = crate::text::read(from).with_context(|| {
            format!(
                "cannot read {} (name another file with --from)",
                from.display()
            )
        })?;
        let dialect = if server == Server::Ksmbd {
            Dialect::Ksmbd
        } else {
            Dialect::Samba
        };
        let converted = config::convert::convert(from, &source, dialect)?;
        let mut batch = self.batch(server, from)?;
        self.sid.complete(&mut batch, from);
        let added = user::update(store, |accounts| {
            if self.force {
                [&self.config, store].into_iter().try_for_each(back_up)?;
                *accounts = Accounts::new()?;
            } else if self.config.exists() {
                bail!(
                    "{} exists already; add --force to replace it",
                    self.config.display()
                );
            } else if !batch.fits(accounts) {
                bail!("rsmbd has accounts under another machine SID; add --force to replace them");
            }
            files::replace(&self.config, converted.text.as_bytes(), 0o644)?;
            Ok(batch.merge_into(accounts))
        })?;
        summarize(&converted, &self.config)?;
        report(&batch, added)?;
        Ok(writeln!(
            io::stdout(),
            "Next: stop the old server, and run `rsmbctl serve`."
        )?)
    }
}

fn summarize(converted: &Converted, path: &Path) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{}", converted.problems)?;
    for name in &converted.withheld {
        writeln!(
            out,
            "left out [{}]: deal with its errors, then remove its \"available = no\"",
            Escaped(name)
        )?;
    }
    let shares = converted.config.shares.iter();
    let served =
        shares.filter(|(name, _)| name != config::IPC && !converted.withheld.contains(name));
    writeln!(
        out,
        "Wrote {} with {} share(s).",
        path.display(),
        served.count()
    )
}
