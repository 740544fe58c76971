// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl import` and `rsmbctl user import`.

mod samba;

use super::user;
use crate::{
    accounts::{check_machine_sid, foreign::Batch, Accounts},
    config::{self, convert::Conversion, Dialect},
    files,
    samba::Samba,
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
            Self::Samba => crate::samba::CONFIG_PATH,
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

/// A restriction of the old server that the administrator agrees to lose.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Waiver {
    /// Samba's locking of accounts after wrong passwords
    Lockout,
    /// All that Samba keeps outside its files: share permissions, groups, limits on accounts
    Databases,
    /// The SIDs by which stored ACLs name ksmbd's users, in deny entries too
    Sids,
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
    /// Go on without a restriction that cannot be carried over
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    without: Vec<Waiver>,
}

impl MachineSid {
    fn apply(&self, batch: &mut Batch) -> Result<()> {
        match (&self.machine_sid, &batch.machine_sid) {
            (Some(given), Some(found)) if given != found && batch.is_from_samba => {
                bail!("Samba's machine SID is {found}; leave --machine-sid out")
            }
            (Some(given), _) => batch.machine_sid = Some(check_machine_sid(*given)?),
            (None, _) => {}
        }
        Ok(())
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
    if batch.is_from_samba {
        if let Err(error) = Samba(Server::Samba.config()).complete(&mut batch) {
            batch.notes.push(format!(
                "the file has no RIDs, expiry dates, logon hours or workstations, and Samba's \
                 tools did not give them: {error:#}"
            ));
        }
    }
    sid.apply(&mut batch)?;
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

    /// Adds what Samba keeps outside the files that were read.
    fn ask_samba(
        &self,
        samba: &Samba,
        conversion: &mut Conversion,
        batch: &mut Batch,
    ) -> Result<()> {
        if self.without.contains(&Waiver::Databases) {
            return Ok(());
        }
        let mut ask = || {
            samba.complete(batch)?;
            samba::add_share_acls(samba, conversion, batch)?;
            batch
                .notes
                .extend(samba.other_shares(&Vec::from_iter(conversion.shares()))?);
            anyhow::Ok(())
        };
        ask().context(
            "nothing was imported: Samba's share permissions and limits on accounts cannot be \
             read (run this where Samba is installed, or if it had none, add `--without databases`)",
        )?;
        if !self.without.contains(&Waiver::Lockout) {
            samba::refuse_lockout(samba)?;
        }
        Ok(())
    }

    fn require_sids(&self, conversion: &Conversion, batch: &Batch) -> Result<()> {
        let shares = &conversion.config().shares;
        let has_acls = shares.iter().any(|(_, it)| it.vfs_objects.has("acl_xattr"));
        let is_lost = batch.machine_sid.is_none() && !batch.users.is_empty();
        if has_acls && is_lost && !self.without.contains(&Waiver::Sids) {
            bail!(
                "nothing was imported: without the machine SID, deny entries in stored ACLs would \
                 stop applying; put ksmbd.subauth beside the accounts, or add --machine-sid or \
                 `--without sids`"
            );
        }
        Ok(())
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
        let mut conversion = Conversion::new(from, &source, dialect)?;
        let mut batch = self.batch(server, from)?;
        if server == Server::Samba {
            samba::report_admin_users(&mut conversion);
            self.ask_samba(&Samba(from), &mut conversion, &mut batch)?;
        }
        self.sid.apply(&mut batch)?;
        if server == Server::Ksmbd {
            self.require_sids(&conversion, &batch)?;
        }
        let text = conversion.text()?;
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
            files::replace(&self.config, text.as_bytes(), 0o644)?;
            Ok(batch.merge_into(accounts))
        })?;
        summarize(&conversion, &self.config)?;
        report(&batch, added)?;
        Ok(writeln!(
            io::stdout(),
            "Next: stop the old server, and run `rsmbctl serve`."
        )?)
    }
}

fn summarize(conversion: &Conversion, path: &Path) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{}", conversion.problems())?;
    let withheld: Vec<_> = conversion.withheld().collect();
    for name in &withheld {
        writeln!(
            out,
            "left out [{}]: deal with its errors, then remove its \"available = no\"",
            Escaped(name)
        )?;
    }
    let shares = conversion.config().shares.iter();
    let served =
        shares.filter(|(name, _)| name != config::IPC && !withheld.contains(&name.as_str()));
    writeln!(
        out,
        "Wrote {} with {} share(s).",
        path.display(),
        served.count()
    )
}
