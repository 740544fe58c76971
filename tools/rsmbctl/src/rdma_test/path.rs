// SPDX-License-Identifier: GPL-2.0

//! The steps for one of the server's RDMA addresses.

use super::{
    advice,
    cases::{self, MIB, SLACK},
    data::{Samples, Transfers},
    rate::{self, Meter},
    report::PathFindings,
    steps::{Outcome, Step, Steps},
    Plan, Session,
};
use crate::client::{Channel, Direct, Fault, Protection, Verbs, CREDIT_BYTES};
use std::{iter, net::IpAddr, time::Duration};

/// The most that Windows moves with one request.
const MAX_IO: usize = 8 * MIB;

pub fn test(
    plan: &Plan,
    session: &mut Session,
    address: IpAddr,
    duration: Duration,
    steps: &mut Steps,
) -> PathFindings {
    let mut found = PathFindings::new(address);
    steps.address = Some(address);
    if let Some(mut rdma) = connect(plan, session, steps, &mut found) {
        found.passed = move_data(&mut rdma, session, duration, steps, &mut found).is_some();
    }
    steps.address = None;
    found
}

fn connect(
    plan: &Plan,
    session: &Session,
    steps: &mut Steps,
    found: &mut PathFindings,
) -> Option<Channel<Direct>> {
    // A server may be on more networks than this machine. The list has no scope for link-local ones.
    let address = found.address;
    let is_link_local = matches!(address, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let is_elsewhere = |fault: &Fault| {
        plan.addresses.is_empty()
            && matches!(fault, Fault::Verbs(fault) if is_link_local || advice::means_no_route(fault))
    };
    let resolved = steps.run_or_skip(Step::Address, is_elsewhere, |deadline| {
        let mut verbs = Verbs::start(deadline)?;
        found.local = Some(verbs.resolve_address(address)?);
        Ok(verbs)
    });
    found.skipped = matches!(resolved, Err(Outcome::Skipped));
    let mut verbs = resolved.ok()?;
    steps.run(Step::Route, |_| Ok(verbs.resolve_route()?))?;
    found.read_depths = Some(steps.run(Step::Connect, |_| Ok(Direct::connect(&mut verbs)?))?);
    let direct = steps.run(Step::SmbDirect, |_| Ok(Direct::negotiate(verbs)?))?;
    found.smb_direct = Some(direct.parameters);
    steps.run(Step::Bind, |_| {
        let mut rdma = Channel::negotiate(direct, session.client_guid)?;
        found.negotiated = Some(rdma.negotiated);
        rdma.bind(&session.tcp, &plan.credentials)?;
        rdma.protection = session.protection;
        rdma.gather_credits()?;
        found.placed_data_protected = Some(rdma.protects_placed_data());
        Ok(rdma)
    })
}

/// The largest request that the server takes on this channel.
fn largest_io(rdma: &Channel<Direct>) -> usize {
    let (smb2, direct) = (rdma.negotiated, rdma.transport.parameters);
    let agreed = smb2
        .max_read_size
        .min(smb2.max_write_size)
        .min(direct.max_read_write_size);
    (agreed as usize)
        .min(rdma.allowance())
        .clamp(CREDIT_BYTES, MAX_IO)
}

/// The sizes of memory to try, for a user who may lock only a little.
fn memory_sizes(largest: usize) -> impl Iterator<Item = usize> {
    let wanted = rate::wanted_memory(largest).max(largest + SLACK);
    let halves = iter::successors(Some(MAX_IO), |len| Some(len / 2));
    let smaller = halves
        .take_while(|&len| len >= CREDIT_BYTES)
        .map(|len| len + SLACK);
    iter::once(wanted).chain(smaller.filter(move |&len| len < wanted))
}

fn move_data(
    rdma: &mut Channel<Direct>,
    session: &mut Session,
    duration: Duration,
    steps: &mut Steps,
    found: &mut PathFindings,
) -> Option<()> {
    let offered = largest_io(rdma);
    let (memory, samples) = steps.run(Step::Memory, |_| {
        Ok((
            rdma.transport.verbs.register(memory_sizes(offered))?,
            Samples::new(offered)?,
        ))
    })?;
    let largest = offered.min(memory.len - SLACK);
    found.largest_io = Some(largest);
    found.short_of_locked_memory = Some(memory.len) < memory_sizes(offered).next();

    let is_encrypted = rdma.protection == Protection::Encrypted;
    let in_messages = cases::in_messages(
        rdma.transport.parameters.fragment_lens(),
        is_encrypted,
        largest,
    );
    let placed = cases::placed(largest);
    let mut transfers = Transfers {
        rdma,
        tcp: &mut session.tcp,
        memory: &memory,
        file: session.file,
        samples: &samples,
    };
    steps.run(Step::Messages, |_| transfers.check_messages(&in_messages))?;
    steps.run(Step::Write, |_| transfers.check_writes(&placed))?;
    steps.run(Step::Read, |_| transfers.check_reads(&placed))?;

    let invalidated = steps.run_or_skip(
        Step::Invalidate,
        |_| !memory.has_window,
        |_| {
            if memory.has_window {
                transfers.check_invalidation()
            } else {
                Err(advice::no_memory_windows().into())
            }
        },
    );
    if invalidated == Err(Outcome::Failed) {
        return None;
    }

    let mut meter = Meter::new(&transfers, largest, duration);
    found.write = Some(steps.run(Step::WriteRate, |_| Ok(meter.write(&mut transfers)?))?);
    found.read = Some(steps.run(Step::ReadRate, |_| Ok(meter.read(&mut transfers)?))?);
    Some(())
}
