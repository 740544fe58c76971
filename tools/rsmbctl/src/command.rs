// SPDX-License-Identifier: GPL-2.0

//! The command line.

mod check;
mod cluster;
mod cluster_move;
mod domain;
mod import;
mod metrics;
mod password;
mod privilege;
mod rdma;
mod rdma_test;
mod serve;
mod status;
mod table;
mod top;
mod user;
mod witness;

use crate::{accounts, config, kernel::Closable, pam};
use anyhow::{anyhow, Result};
use clap::{Args, CommandFactory, Parser, Subcommand};
use std::{
    io::{self, Write},
    net::IpAddr,
    path::{Path, PathBuf},
};

/// Runs and manages rsmbd, the SMB server in the Linux kernel.
#[derive(Parser)]
#[command(name = "rsmbctl", version)]
pub struct Cli {
    /// The account store
    #[arg(long, global = true, value_name = "FILE", default_value = accounts::DEFAULT_PATH)]
    accounts: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    config: PathBuf,
}

#[derive(Args)]
struct Format {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Start the server, and handle logons until it stops
    Serve {
        #[command(flatten)]
        file: ConfigFile,
        /// Go on in the background, and return once the server listens
        #[arg(long)]
        detach: bool,
        /// The process that --detach starts
        #[arg(long, hide = true)]
        detached: bool,
    },
    /// Stop the server and disconnect all clients
    Stop,
    /// Apply the changed configuration, all of it or none
    Reload,
    /// Report problems in the configuration, and print what it amounts to
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// Also list the lines that have no meaning here, and every line that earns a warning
        #[arg(long, short)]
        verbose: bool,
    },
    /// Show listeners, connections, sessions, open files and counters
    Status(Format),
    /// Show where RDMA is offered and who uses it, or else why not
    Rdma {
        #[command(flatten)]
        format: Format,
        #[command(subcommand)]
        command: Option<Rdma>,
    },
    /// Show the clients that the witness service tells when a cluster group moves
    Witness(Format),
    /// Show throughput and latency for each share and client
    Top(top::Top),
    /// Print the counters in the text format of Prometheus
    Metrics,
    /// End a session, or close an open file
    #[command(subcommand)]
    Close(Close),
    /// Serve groups of shares as one node of a cluster
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Manage SMB accounts
    #[command(subcommand)]
    User(User),
    /// Manage the members of Administrators and Backup Operators
    #[command(subcommand)]
    Group(privilege::GroupCommand),
    /// Say who may back up, restore, audit and take over files
    #[command(subcommand)]
    Privilege(privilege::PrivilegeCommand),
    /// Join an Active Directory domain, check the membership, or leave
    #[command(subcommand)]
    Domain(domain::Domain),
    /// Take over the configuration and the accounts of ksmbd or Samba
    Import(import::Import),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// The process in which the helper asks PAM about a domain's user
    #[command(hide = true)]
    PamAccount { user: String, peer: IpAddr },
}

#[derive(Subcommand)]
enum Rdma {
    /// On a client: check that RDMA works from here to a server, and measure it
    Test(rdma_test::Test),
}

#[derive(Subcommand)]
enum Close {
    /// End a session, and close its files
    Session {
        /// From `rsmbctl status`
        id: u64,
    },
    /// Close an open file
    Open {
        /// From `rsmbctl status`
        id: u64,
    },
}

#[derive(Args)]
struct NewPassword {
    /// The name of a Unix user
    name: String,
    /// Read the password from the first line of standard input
    #[arg(long)]
    password_stdin: bool,
}

#[derive(Subcommand)]
enum User {
    /// Give a Unix user an SMB account
    Add(NewPassword),
    /// Change a password
    Passwd(NewPassword),
    /// Lift the expiry, logon hours and workstations that an account had in Samba
    Unrestrict {
        /// The name of the account
        name: String,
    },
    /// Delete an account, and end its sessions
    Del {
        /// The name of the account
        name: String,
    },
    /// List the accounts
    List(Format),
    /// Add the accounts of ksmbd or Samba, with their passwords
    Import {
        /// A ksmbdpwd.db, or a file in smbpasswd format
        file: PathBuf,
        #[command(flatten)]
        sid: import::MachineSid,
    },
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let store = &self.accounts;
        match self.command {
            Command::Serve {
                file,
                detached: true,
                ..
            } => serve::serve_detached(&file.config, store),
            Command::Serve {
                file, detach: true, ..
            } => serve::detach(&file.config, store),
            Command::Serve { file, .. } => serve::serve(&file.config, store),
            Command::Stop => serve::stop(),
            Command::Reload => serve::reload(),
            Command::Check { file, verbose } => check::check(&file.config, verbose),
            Command::Status(format) => status::status(format.json),
            Command::Close(Close::Session { id }) => status::close(Closable::Session(id)),
            Command::Close(Close::Open { id }) => status::close(Closable::Open(id)),
            Command::Rdma { format, command } => match command {
                Some(Rdma::Test(test)) => test.run(format.json),
                None => rdma::rdma(format.json),
            },
            Command::Witness(format) => witness::witness(format.json),
            Command::Top(top) => top.run(),
            Command::Metrics => metrics::metrics(),
            Command::Cluster(command) => command.run(),
            Command::User(command) => command.run(store),
            Command::Group(command) => command.run(store),
            Command::Privilege(command) => command.run(store),
            Command::Domain(command) => command.run(),
            Command::PamAccount { user, peer } => {
                pam::check_account(&user, peer).map_err(|error| anyhow!("{error}"))
            }
            Command::Import(import) => import.run(store),
            Command::Completions { shell } => completions(shell),
        }
    }
}

impl User {
    fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Add(new) => user::add(store, &new.name, new.password_stdin),
            Self::Passwd(new) => user::passwd(store, &new.name, new.password_stdin),
            Self::Unrestrict { name } => user::unrestrict(store, &name),
            Self::Del { name } => user::del(store, &name),
            Self::List(format) => user::list(store, format.json),
            Self::Import { file, sid } => import::users(store, &file, sid),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rsmbctl", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
