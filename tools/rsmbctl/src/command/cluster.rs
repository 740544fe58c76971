// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl cluster`: the groups of shares that this node holds.

use super::{
    cluster_move::Move,
    table::{self, row},
    ConfigFile, Format,
};
use crate::{
    config::{groups::GroupName, Config, Value},
    group::{self, Holding},
    helper::control::{self, Request},
    kernel::{groups::State, Kernel},
};
use anyhow::{anyhow, bail, Context, Result};
use clap::{Args, Subcommand};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    net::IpAddr,
    process,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// The exit status of `check` for a group that is not held, as that of a stopped service.
const NOT_HELD: i32 = 3;
/// How long `check` waits for a start that is under way, or for the next helper.
const SETTLING_TIME: Duration = Duration::from_secs(15);
const POLL_TIME: Duration = Duration::from_millis(100);
/// For a helper that is just ending.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Group {
    /// As in "cluster group"
    #[arg(value_parser = parse_name)]
    name: String,
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Serve a group on this node, with its persistent opens
    Start(Group),
    /// Let go of a group, so that its disk can be unmounted
    Stop {
        #[command(flatten)]
        group: Group,
        /// Fail if it is not released after this long
        #[arg(long, value_name = "SECONDS", default_value_t = 110)]
        timeout: u32,
    },
    /// Exit with 0 if a group is served here, and with 3 if it is not held here
    Check(Group),
    /// Have Pacemaker move a group to another node, and wait for that
    Move(Move),
    /// List the groups, and which of them this node holds
    Status {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        file: ConfigFile,
    },
}

fn parse_name(text: &str) -> Result<String, String> {
    let GroupName(name) = GroupName::parse(text)?;
    Some(name)
        .filter(|it| !it.is_empty())
        .ok_or("a group needs a name".into())
}

impl ClusterCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Start(group) => start(group.name),
            Self::Stop { group, timeout } => stop(group.name, timeout),
            Self::Check(group) => check(&group.name),
            Self::Move(command) => command.run(),
            Self::Status { format, file } => status(&file, format.json),
        }
    }
}

fn start(name: String) -> Result<()> {
    let answer = control::send(Request::StartGroup(name))?;
    answer
        .map(drop)
        .context("no helper is running; start one with `rsmbctl serve`")
}

fn try_to_stop(name: &str) -> Result<()> {
    // This comes first, so that a helper which is just starting does not take the group up again.
    Holding::remove(name)?;
    match control::send(Request::StopGroup(name.into()))? {
        Some(_) => Ok(()),
        None => group::release_in_module(name),
    }
}

fn stop(name: String, seconds: u32) -> Result<()> {
    let (own, (sender, outcome)) = (name.clone(), mpsc::channel());
    thread::spawn(move || {
        let again = |_| {
            thread::sleep(RETRY_DELAY);
            try_to_stop(&own)
        };
        sender.send(try_to_stop(&own).or_else(again))
    });
    let outcome = outcome.recv_timeout(Duration::from_secs(seconds.into()));
    outcome.map_err(|_| {
        anyhow!(
            "{name} is not released after {seconds} seconds, most likely since its storage does \
             not answer; no other node may take it until this one is fenced, or this command \
             succeeds"
        )
    })?
}

/// The groups that the module holds, and whether it has a helper. None without a server.
fn held_groups() -> Result<Option<(BTreeMap<String, State>, bool)>> {
    let Some(kernel) = Kernel::connect_if_loaded()? else {
        return Ok(None);
    };
    let server = kernel.server()?;
    let held = (kernel.groups()?, server.helper_pid.is_some());
    Ok(server.running.then_some(held))
}

/// Whether the group is served or not held. It fails for anything in between.
fn is_served(name: &str) -> Result<bool> {
    let Some((groups, has_helper)) = held_groups()? else {
        return Ok(false);
    };
    match (groups.get(name), Holding::exists(name)) {
        (None, false) => Ok(false),
        _ if !has_helper => bail!("{name} is held, but no helper is running"),
        (Some(State::Served), true) => Ok(true),
        (None | Some(State::Starting), true) => bail!("{name} has not finished starting"),
        _ => bail!("{name} has not finished stopping"),
    }
}

fn check(name: &str) -> Result<()> {
    let deadline = Instant::now() + SETTLING_TIME;
    loop {
        match is_served(name) {
            Ok(true) => return Ok(()),
            Ok(false) => process::exit(NOT_HELD),
            Err(error) if Instant::now() >= deadline || !nix::unistd::geteuid().is_root() => {
                return Err(error)
            }
            Err(_) => thread::sleep(POLL_TIME),
        }
    }
}

/// A group as `status` shows it. The field names are those of the JSON output.
#[derive(Serialize)]
struct Listed {
    name: String,
    state: &'static str,
    addresses: Vec<IpAddr>,
    shares: Vec<String>,
}

fn status(file: &ConfigFile, json: bool) -> Result<()> {
    let (config, _) = Config::load(&file.config)?;
    let mut held = held_groups()?.map(|it| it.0).unwrap_or_default();
    let mut listed = Vec::new();
    for group in config.groups() {
        listed.push(Listed {
            state: held.remove(&group.name).map_or("stopped", State::name),
            name: group.name,
            addresses: group.addresses,
            shares: group.shares,
        });
    }
    // The file may have changed since the last reload.
    listed.extend(held.into_iter().map(|(name, state)| Listed {
        name,
        state: state.name(),
        addresses: Vec::new(),
        shares: Vec::new(),
    }));
    if json {
        return table::print_json(&listed);
    }
    let rows = listed.iter().map(|it| {
        let addresses: Vec<_> = it.addresses.iter().map(IpAddr::to_string).collect();
        row![
            "GROUP": it.name,
            "STATE": it.state,
            "ADDRESSES": addresses.join(" "),
            "SHARES": it.shares.join(", "),
        ]
    });
    Ok(table::print("Cluster groups", rows)?)
}
