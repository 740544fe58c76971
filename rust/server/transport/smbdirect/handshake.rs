// SPDX-License-Identifier: GPL-2.0

//! From a connection request to a negotiated link (MS-SMBD 3.1.7.2 and 3.1.5.6).

use super::{pump::Pump, Link, Shared, State};
use kapi::{
    buffer::Pool,
    errno::{EOPNOTSUPP, EPROTO},
    rdma::{self, Port, QueuePair, Request, Sizes},
    task::{timeout, Semaphore, WaitQueue},
};
use kernel::{new_mutex, prelude::*, sync::Arc, time::Delta};
use proto::{
    smbd::{
        Credits, Device, NegotiateResponse, Offer, Parameters, Protocol, ReadDepths,
        NEGOTIATE_SECONDS, NEGOTIATE_SIZE,
    },
    Status,
};
use zerocopy::IntoBytes;

pub(crate) fn describe(port: &Port) -> Device {
    Device {
        protocol: port.protocol.map(|protocol| match protocol {
            rdma::Protocol::InfiniBand => Protocol::InfiniBand,
            rdma::Protocol::Roce => Protocol::Roce,
            rdma::Protocol::Iwarp => Protocol::Iwarp,
        }),
        connection_manager: port.connection_manager,
        fast_registration: port.fast_registration,
        active: port.active,
        max_fast_reg_page_list_len: port.max_fast_reg_page_list_len,
        max_qp_wr: port.max_qp_wr,
        max_cqe: port.max_cqe,
        max_send_sge: port.max_send_sge,
        max_qp_rd_atom: port.max_qp_rd_atom,
        max_qp_init_rd_atom: port.max_qp_init_rd_atom,
    }
}

/// The link works only while its pump runs.
pub(crate) async fn accept(
    request: Request,
    offer: Offer,
    pool: &Arc<Pool>,
) -> Result<(Link, Pump)> {
    let addresses = request.addresses()?;
    let (mut queues, buffers) = connect(request)?;
    let limit = Delta::from_secs(NEGOTIATE_SECONDS);
    let parameters = timeout(limit, negotiate(&mut queues, offer)).await;
    let parameters = parameters.ok_or(ETIMEDOUT)??;
    let (credits, granted) = Credits::new(parameters.credits_requested, buffers);
    queues.post_receives(granted.into(), parameters.receive_size())?;
    respond(&mut queues, &parameters.response(granted))?;
    let state = State {
        queues,
        parameters,
        credits,
        incoming: Default::default(),
        outgoing: None,
    };
    let pool = pool.branch()?;
    let shared = pin_init!(Shared {
        addresses,
        parameters,
        pool,
        events: state.queues.events().clone(),
        state <- new_mutex!(Some(state)),
        arrivals <- WaitQueue::new(),
        room <- WaitQueue::new(),
        send_turn <- Semaphore::new(1),
        pull_turn <- Semaphore::new(1),
    });
    let shared = Arc::pin_init(shared, GFP_KERNEL)?;
    Ok((Link(shared.clone()), Pump(shared)))
}

/// Also returns the number of receive buffers.
fn connect(request: Request) -> Result<(KBox<QueuePair>, u16)> {
    let device = describe(&request.port()?);
    let sizes = device.queues().map_err(|_| EOPNOTSUPP)?;
    let offered = ReadDepths {
        initiator: request.initiator_depth,
        responder: request.responder_resources,
    };
    let accepted = offered.accept(request.private_data(), &device);
    let (depths, reply) = accepted.ok_or(EPROTO)?;
    let sizes = Sizes {
        send_depth: sizes.send_depth,
        receive_depth: sizes.receive_depth,
        segments: sizes.segments,
        reads: sizes.reads,
    };
    let mut queues = QueuePair::new(request, &sizes)?;
    // The request may arrive before the connection is reported as established.
    queues.post_receives(1, NEGOTIATE_SIZE)?;
    let reply = reply.as_slice().as_flattened();
    queues.accept(depths.initiator, depths.responder, reply)?;
    Ok((queues, sizes.receive_depth))
}

async fn negotiate(queues: &mut QueuePair, offer: Offer) -> Result<Parameters> {
    let events = queues.events().clone();
    let arrival = events.until(|| match queues.poll(|_| Ok(true)) {
        Ok(_) => {
            let request = queues.oldest_message().filter(|_| events.is_established());
            Some(Ok(Parameters::negotiate(request?, offer)))
        }
        Err(error) => Some(Err(error)),
    });
    let outcome = arrival.await?;
    queues.release_message();
    if let Err(status @ Status::NOT_SUPPORTED) = outcome {
        respond(queues, &NegotiateResponse::refusal(status))?;
        // A disconnect could overtake the refusal, so leave it to the peer or the time limit.
        events.until(|| events.has_ended().then_some(())).await;
    }
    outcome.map_err(|_| EPROTO)
}

fn respond(queues: &mut QueuePair, response: &NegotiateResponse) -> Result {
    queues.stage_send(&[response.as_bytes()], 0..0, None)?;
    queues.post()
}
