// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl status` and `rsmbctl close`.

use super::table::{self, or_dash, row, yes_no};
use crate::{
    availability::{self, Unavailable},
    kernel::{
        records::{letters, Connection, Open, Server, Session},
        Closable, Kernel,
    },
    persistent,
};
use anyhow::{bail, Result};
use serde::Serialize;
use std::io::{self, Write};

/// What `rsmbctl status --json` prints.
#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    server: Server,
    unavailable_shares: Vec<Unavailable>,
    connections: Vec<Connection>,
    sessions: Vec<Session>,
    opens: Vec<Open>,
}

pub fn status(json: bool) -> Result<()> {
    let kernel = Kernel::connect()?;
    let status = Status {
        server: kernel.running_server()?,
        unavailable_shares: [
            availability::unavailable_shares()?,
            persistent::unavailable_shares()?,
        ]
        .into_iter()
        .flatten()
        .collect(),
        connections: kernel.list()?,
        sessions: kernel.sessions_with_trees()?,
        opens: kernel.list()?,
    };
    if json {
        return table::print_json(&status);
    }
    print_server(&status.server)?;
    if !status.unavailable_shares.is_empty() {
        let shares = status.unavailable_shares.iter();
        let rows = shares.map(|one| row!["SHARE": one.share, "REASON": one.reason]);
        table::print("Unavailable shares", rows)?;
    }
    print_connections(&status.connections)?;
    print_sessions(&status.sessions)?;
    print_opens(&status.opens)?;
    let counters = status.server.counters.iter();
    let rows = counters.map(|(name, value)| row!["NAME": name, "VALUE": value]);
    Ok(table::print("Counters", rows)?)
}

fn print_server(server: &Server) -> io::Result<()> {
    let helper = match server.helper_pid {
        Some(pid) => format!("helper pid {pid}"),
        None => "no helper: nobody can log on until `rsmbctl serve` runs again".into(),
    };
    writeln!(
        io::stdout(),
        "rsmbd {} is running; {helper}\n",
        server.version
    )?;
    let listeners = server.listeners.iter();
    let rows = listeners.map(|one| row!["TRANSPORT": one.transport, "ADDRESS": one]);
    table::print("Listeners", rows)
}

fn print_connections(connections: &[Connection]) -> io::Result<()> {
    let rows = connections.iter().map(|one| {
        row![
            "ID": one.id,
            "TRANSPORT": one.transport,
            "CLIENT": one.peer,
            "SERVER": one.local,
            "DIALECT": or_dash(one.dialect.as_ref()),
            "SIGNING": or_dash(one.signing.as_ref()),
            "CIPHER": or_dash(one.cipher.as_ref()),
        ]
    });
    table::print("Connections", rows)
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    or_dash(Some(items.join(",")))
}

fn print_sessions(sessions: &[Session]) -> io::Result<()> {
    let rows = sessions.iter().map(|one| {
        row![
            "ID": one.id,
            "USER": one.user(),
            "SIGNED": yes_no(one.signed),
            "ENCRYPTED": yes_no(one.encrypted),
            "CHANNELS": list(one.channels.iter()),
            "SHARES": list(one.trees.iter().map(|tree| &tree.share)),
        ]
    });
    table::print("Sessions", rows)
}

fn print_opens(opens: &[Open]) -> io::Result<()> {
    let rows = opens.iter().map(|one| {
        let access = letters(one.access, [(0x21, 'R'), (0x6, 'W'), (0x1_0000, 'D')]);
        let sharing = letters(one.share_access, [(1, 'R'), (2, 'W'), (4, 'D')]);
        let known = |cell: String| if one.stalled { "stalled".into() } else { cell };
        row![
            "ID": one.id,
            "SESSION": known(or_dash(one.session)),
            "ACCESS": or_dash(Some(access)),
            "SHARING": known(or_dash(Some(sharing))),
            "CACHING": known(or_dash(one.lease.as_ref().or(one.oplock.as_ref()))),
            "DURABLE": known(if one.persistent { "persistent" } else { yes_no(one.durable) }.into()),
            "LOCKS": known(one.locks.to_string()),
            "SHARE": one.share,
            "PATH": one.path,
        ]
    });
    table::print("Open files", rows)
}

pub fn close(what: Closable) -> Result<()> {
    let kernel = Kernel::connect()?;
    kernel.running_server()?;
    if !kernel.close(what)? {
        bail!(
            "nothing of that kind has this id; `rsmbctl status` lists the sessions and open files"
        );
    }
    Ok(())
}
