// SPDX-License-Identifier: GPL-2.0

//! Tests RDMA from this machine to a server, in the order in which Windows comes to use it.

mod advice;
mod cases;
mod data;
mod path;
mod rate;
pub mod report;
pub mod steps;
pub mod target;

use crate::{
    auth::initiator::Credentials,
    client::{random, Channel, Deadline, Fault, Interface, Protection, Result, Tcp, Verbs},
};
use proto::smb2::{FileId, Guid};
use report::{Findings, TcpFindings};
use std::{net::IpAddr, time::Duration};
use steps::{Step, Steps};
use target::Target;

/// What the user asked for.
pub struct Plan {
    pub target: Target,
    pub port: u16,
    pub credentials: Credentials,
    /// If empty, those that the server advertises.
    pub addresses: Vec<IpAddr>,
    /// The least; the server may demand more.
    pub protection: Protection,
    /// For the rate in each direction.
    pub duration: Duration,
}

/// The session's TCP channel and its temporary file, which serve all RDMA addresses.
struct Session {
    tcp: Channel<Tcp>,
    client_guid: Guid,
    file: FileId,
    /// That of reads and writes.
    protection: Protection,
}

/// How it went is in `steps`.
pub fn run(plan: &Plan, steps: &mut Steps) -> Findings {
    let mut findings = Findings::default();
    if let Some((mut session, addresses)) = prepare(plan, steps, &mut findings) {
        for (index, &address) in addresses.iter().enumerate() {
            // A quarter of an address's time for each direction leaves half for the other steps.
            let time = steps.time_left() / (addresses.len() - index) as u32;
            let duration = plan.duration.min(time / 4);
            findings
                .paths
                .push(path::test(plan, &mut session, address, duration, steps));
        }
        if findings.paths.iter().all(|path| path.skipped) {
            steps.run(Step::Address, |_| Err::<(), _>(advice::no_route().into()));
        }
        steps.run(Step::Close, |_| {
            // A recycle bin would keep the data. The file goes even if this fails.
            let _ = session.tcp.truncate(session.file);
            Ok(session.tcp.close(session.file)?)
        });
    }
    findings
}

/// The steps over TCP.
fn prepare(
    plan: &Plan,
    steps: &mut Steps,
    findings: &mut Findings,
) -> Option<(Session, Vec<IpAddr>)> {
    let Target { server, share, .. } = &plan.target;
    steps.run(Step::Devices, |deadline| Ok(find_devices(deadline)?))?;
    let (transport, (local, remote)) = steps.run(Step::Tcp, |deadline| {
        let transport = Tcp::connect(server, plan.port, deadline)?;
        let addresses = transport.addresses()?;
        Ok((transport, addresses))
    })?;
    let found = findings.tcp.insert(TcpFindings {
        local,
        remote,
        negotiated: None,
    });
    let (mut tcp, client_guid) = steps.run(Step::Negotiate, |_| {
        let client_guid = random()?;
        let tcp = Channel::negotiate(transport, client_guid)?;
        if !found.negotiated.insert(tcp.negotiated).multichannel {
            return Err(advice::no_multichannel().into());
        }
        Ok((tcp, client_guid))
    })?;
    steps.run(Step::Logon, |_| {
        tcp.log_on(&plan.credentials)?;
        Ok(tcp.gather_credits()?)
    })?;
    steps.run(Step::Share, |_| Ok(tcp.connect_tree(server, share)?))?;

    // Requests over TCP are always signed at least, so that they can vouch for the file's data.
    tcp.protection = tcp.protection.max(plan.protection);
    let is_demanded = tcp.negotiated.signing_required || tcp.protection == Protection::Encrypted;
    let protection = if is_demanded {
        tcp.protection
    } else {
        plan.protection
    };
    findings.protection = Some(protection);

    let addresses = steps.run(Step::Interfaces, |_| {
        findings.interfaces = tcp.interfaces()?;
        Ok(choose_addresses(&plan.addresses, &findings.interfaces)?)
    })?;
    let file = steps.run(Step::Create, |_| {
        let name = format!("rsmbctl-rdma-test-{}.tmp", hex::encode(random::<8>()?));
        Ok(tcp.create_temporary(&plan.target.path_of(&name))?)
    })?;
    Some((
        Session {
            tcp,
            client_guid,
            file,
            protection,
        },
        addresses,
    ))
}

fn find_devices(deadline: &Deadline) -> Result {
    match Verbs::start(deadline)?.count_devices() {
        Ok(0) => Err(advice::no_device()),
        Err(Fault::Verbs(fault)) if advice::means_no_device(&fault) => Err(advice::no_device()),
        outcome => outcome.map(drop),
    }
}

fn choose_addresses(named: &[IpAddr], interfaces: &[Interface]) -> Result<Vec<IpAddr>> {
    let mut addresses = named.to_vec();
    for interface in interfaces.iter().filter(|it| it.rdma && named.is_empty()) {
        if !addresses.contains(&interface.address) {
            addresses.push(interface.address);
        }
    }
    if addresses.is_empty() {
        return Err(advice::nothing_advertised());
    }
    Ok(addresses)
}
