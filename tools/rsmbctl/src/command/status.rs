// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl status` and `rsmbctl close`.

use super::table::{self, or_dash, row, yes_no};
use crate::{
    availability::{self, Unavailable},
    kernel::{
        records::{letters, Connection, Open, Server, Session},
        Closable, Kernel,
    },
};
use anyhow::{bail, Result};
use serde::Serialize;
use std::io::{self, Write};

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
        unavailable_shares: availability::unavailable_shares()?,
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
        let rows = shares.map(|one| row![one.share, one.reason]);
        table::print("Unavailable shares", &["SHARE", "REASON"], rows)?;
    }
    print_connections(&status.connections)?;
    print_sessions(&status.sessions)?;
    print_opens(&status.opens)?;
    let counters = status
        .server
        .counters
        .iter()
        .map(|(name, value)| row![name, value]);
    Ok(table::print("Counters", &["NAME", "VALUE"], counters)?)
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
    let rows = server
        .listeners
        .iter()
        .map(|listener| row![listener.transport, listener]);
    table::print("Listeners", &["TRANSPORT", "ADDRESS"], rows)
}

fn print_connections(connections: &[Connection]) -> io::Result<()> {
    let rows = connections.iter().map(|one| {
        let [dialect, signing, cipher] =
            [&one.dialect, &one.signing, &one.cipher].map(|name| or_dash(name.as_ref()));
        row![
            one.id,
            one.transport,
            one.peer,
            one.local,
            dialect,
            signing,
            cipher
        ]
    });
    let heading = [
        "ID",
        "TRANSPORT",
        "CLIENT",
        "SERVER",
        "DIALECT",
        "SIGNING",
        "CIPHER",
    ];
    table::print("Connections", &heading, rows)
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    or_dash(Some(
        items
            .map(|item| item.to_string())
            .collect::<Vec<_>>()
            .join(","),
    ))
}

fn print_sessions(sessions: &[Session]) -> io::Result<()> {
    let rows = sessions.iter().map(|one| {
        let (channels, shares) = (
            list(one.channels.iter()),
            list(one.trees.iter().map(|tree| &tree.share)),
        );
        row![
            one.id,
            one.user(),
            yes_no(one.signed),
            yes_no(one.encrypted),
            channels,
            shares
        ]
    });
    table::print(
        "Sessions",
        &["ID", "USER", "SIGNED", "ENCRYPTED", "CHANNELS", "SHARES"],
        rows,
    )
}

fn print_opens(opens: &[Open]) -> io::Result<()> {
    let rows = opens.iter().map(|one| {
        let access = or_dash(Some(letters(
            one.access,
            [(0x21, 'R'), (0x6, 'W'), (0x1_0000, 'D')],
        )));
        let sharing = or_dash(Some(letters(
            one.share_access,
            [(1, 'R'), (2, 'W'), (4, 'D')],
        )));
        let caching = or_dash(one.lease.as_ref().or(one.oplock.as_ref()));
        let (session, durable) = (or_dash(one.session), yes_no(one.durable));
        row![one.id, session, access, sharing, caching, durable, one.locks, one.share, one.path]
    });
    let heading = [
        "ID", "SESSION", "ACCESS", "SHARING", "CACHING", "DURABLE", "LOCKS", "SHARE", "PATH",
    ];
    table::print("Open files", &heading, rows)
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
