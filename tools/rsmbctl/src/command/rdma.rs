// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl rdma`: is RDMA offered, does each client use it, and if not, why not.

mod adapters;
mod failures;

use super::table::{self, or_dash, row, yes_no};
use crate::{
    kernel::{
        adapter,
        failure::Failure,
        rdma::{Address, Port, Verdict},
        records::{named, Connection, Id, Session},
        Kernel,
    },
    text::Escaped,
    uapi::rdma_step_value::*,
};
use anyhow::Result;
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::IpAddr,
};

const STEPS: &[(u32, &str)] = &[
    (LOGGED_ON, "logged-on"),
    (OFFERED_MULTICHANNEL, "offered-multichannel"),
    (ASKED_INTERFACES, "asked-interfaces"),
    (CONNECTED, "connected"),
    (BOUND, "bound"),
    (MOVED_DATA, "moved-data"),
];

/// How far one session has come towards using RDMA.
#[derive(Serialize)]
struct Client {
    session: Id,
    user: String,
    address: Option<IpAddr>,
    step: Option<String>,
    hint: Option<&'static str>,
}

/// What `rsmbctl rdma --json` prints.
#[derive(Serialize)]
pub(super) struct Report {
    ports: Vec<Port>,
    addresses: Vec<Address>,
    clients: Vec<Client>,
    failures: Vec<Failure>,
}

fn hint(session: &Session, channels: &[&Connection]) -> Option<&'static str> {
    let is_smb_2 = channels.iter().any(|one| {
        one.dialect
            .as_ref()
            .is_some_and(|name| name.starts_with('2'))
    });
    let has_transform = |one: &&Connection| {
        if session.encrypted {
            one.rdma_encryption
        } else {
            one.rdma_signing
        }
    };
    let lacks_transform =
        (session.signed || session.encrypted) && !channels.iter().any(has_transform);
    Some(match session.rdma_step {
        MOVED_DATA => return None,
        BOUND if lacks_transform => {
            "the session is signed or encrypted and the client has no RDMA transform for that, so \
             its data travels in small messages; Windows 11 and Server 2022 have the transforms"
        }
        BOUND => "an RDMA channel is ready; copy a large file, since small reads and writes are not placed directly",
        _ if !session.identity.is_authenticated() => "guest sessions cannot bind: log on as a user",
        _ if is_smb_2 => "SMB Direct needs SMB 3: check the client's version and \"server max protocol\"",
        LOGGED_ON => {
            "multichannel was not agreed: check \"server multi channel support\", and \
             EnableMultiChannel in Get-SmbClientConfiguration; on Linux, mount with -o rdma"
        }
        OFFERED_MULTICHANNEL => {
            "the client has not asked for the interfaces: Windows does once it is busy, so copy a \
             large file; on Linux, mount with -o rdma"
        }
        ASKED_INTERFACES if !session.rdma_offered => {
            "no address was advertised for RDMA when the client asked: see the reasons for the \
             addresses, then run Update-SmbMultichannelConnection"
        }
        ASKED_INTERFACES => {
            "the client was offered RDMA and never tried: check its edition and \
             Get-SmbClientNetworkInterface, then the path with rping"
        }
        _ => "the client connected by RDMA but has not bound its session: look for a failed logon in the log",
    })
}

pub fn rdma(json: bool) -> Result<()> {
    let report = report()?;
    if json {
        table::print_json(&report)
    } else {
        Ok(report.print()?)
    }
}

/// Fails unless the server runs.
pub(super) fn report() -> Result<Report> {
    let kernel = Kernel::connect()?;
    kernel.running_server()?;
    let (sessions, connections) = (kernel.list::<Session>()?, kernel.list()?);
    let clients = sessions.iter().map(|session| {
        let channels: Vec<_> = session.connections(&connections).collect();
        Client {
            session: session.id,
            user: session.user().into(),
            address: channels.first().map(|channel| channel.peer.address),
            step: named(Some(session.rdma_step), STEPS),
            hint: hint(session, &channels),
        }
    });
    let (mut ports, addresses) = (kernel.list::<Port>()?, kernel.list()?);
    for found in adapter::ports() {
        let same = |it: &&mut Port| (&it.device, it.port) == (&found.device, found.port);
        if let Some(port) = ports.iter_mut().find(same) {
            port.adapter = Some(found.details);
        }
    }
    Ok(Report {
        ports,
        addresses,
        clients: clients.collect(),
        failures: kernel.list()?,
    })
}

fn speed(bits: u64) -> String {
    match bits {
        0 => "-".into(),
        1..1_000_000_000 => format!("{} Mb/s", bits / 1_000_000),
        _ => format!("{} Gb/s", bits as f64 / 1e9),
    }
}

/// Explains each reason in a table once.
fn explain<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> io::Result<()> {
    let notable = verdicts.filter(|verdict| verdict.reason != "ready");
    let distinct: BTreeMap<_, _> = notable
        .map(|verdict| (&verdict.explanation, verdict))
        .collect();
    let mut out = io::stdout().lock();
    for (explanation, verdict) in distinct {
        writeln!(out, "  {}: {explanation}", verdict.reason)?;
        if let Some(remedy) = verdict.remedy {
            writeln!(out, "    Remedy: {remedy}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

impl Report {
    fn print(&self) -> io::Result<()> {
        let ports = self.ports.iter().map(|one| {
            row![
                "DEVICE": one.device,
                "PORT": one.port,
                "PROTOCOL": or_dash(one.protocol.as_ref()),
                "STATE": one.verdict.reason,
                "FAILURES": one.failures,
            ]
        });
        table::print("RDMA devices", ports)?;
        explain(self.ports.iter().map(|port| &port.verdict))?;
        adapters::print_details(&self.ports)?;

        let addresses = self.addresses.iter().map(|one| {
            let with_port = |name| format!("{name}/{}", or_dash(one.device_port));
            row![
                "ADDRESS": or_dash(one.address),
                "INTERFACE": one.interface,
                "SPEED": speed(one.speed),
                "RSS": yes_no(one.rss),
                "RDMA": yes_no(one.rdma),
                "DEVICE": or_dash(one.device.as_ref().map(with_port)),
                "PORT": or_dash(one.listen_port),
                "CONNECTED": yes_no(one.has_connected),
                "REASON": one.verdict.reason,
            ]
        });
        table::print("Addresses", addresses)?;
        explain(self.addresses.iter().map(|address| &address.verdict))?;
        failures::print(&self.failures)?;
        adapters::print_symptoms(&self.ports)?;

        let clients = self.clients.iter().map(|one| {
            row![
                "SESSION": one.session,
                "USER": one.user,
                "ADDRESS": or_dash(one.address),
                "LAST STEP": or_dash(one.step.as_ref()),
            ]
        });
        table::print("Clients", clients)?;
        for one in &self.clients {
            if let Some(hint) = one.hint {
                let user = Escaped(&one.user);
                writeln!(io::stdout(), "  {} ({user}): {hint}", one.session)?;
            }
        }
        Ok(())
    }
}
