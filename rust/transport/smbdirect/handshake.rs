// SPDX-License-Identifier: GPL-2.0

//! The handshake, from a connection request to a negotiated link (MS-SMBD 3.1.7.2 and 3.1.5.6).

use super::{supervisor::Supervisor, Failure, Link, Shared, State};
use core::net::SocketAddr;
use kapi::{
    buffer::Pool,
    errno::{ECONNRESET, EOPNOTSUPP},
    rdma::{self, Carry, Port, QueuePair, Request, Sizes},
    task::{timeout, Latch, Semaphore, WaitQueue},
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

const REFUSAL_TIME: Delta = Delta::from_secs(2);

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
        bounces: port.bounces,
        max_fast_reg_page_list_len: port.max_fast_reg_page_list_len,
        max_qp_wr: port.max_qp_wr,
        max_cqe: port.max_cqe,
        max_send_sge: port.max_send_sge,
        max_sge_rd: port.max_sge_rd,
        max_qp_rd_atom: port.max_qp_rd_atom,
        max_qp_init_rd_atom: port.max_qp_init_rd_atom,
    }
}

/// Names a step on this side, for `map_err`.
fn step(name: &'static CStr) -> impl Fn(Error) -> Failure {
    move |error| Failure::local(name, error)
}

/// Accepts and negotiates a connection. The link works only while it is watched and its
/// supervisor runs.
pub(crate) async fn accept(
    request: Request,
    offer: Offer,
    pool: &Arc<Pool>,
) -> Result<(Link, Supervisor), Failure> {
    let addresses = request.addresses().map_err(step(c"reading the request"))?;
    let (mut queues, buffers) = connect(request)?;
    let limit = Delta::from_secs(NEGOTIATE_SECONDS);
    let parameters = timeout(limit, negotiate(&mut queues, offer)).await;
    let parameters = parameters.unwrap_or(Err(Failure::peer(c"no negotiation in time")))?;
    let (credits, granted) = Credits::new(parameters.credits_requested, buffers);
    queues
        .allocate_receives(buffers, parameters.receive_size())
        .map_err(step(c"allocating receive buffers"))?;
    let posted = queues.post_receives(granted.into());
    posted.map_err(step(c"posting receives"))?;
    respond(&mut queues, &parameters.response(granted))?;
    let state = State {
        queues,
        parameters,
        credits,
        incoming: Default::default(),
        outgoing: None,
        is_corked: false,
        failure: None,
    };
    let shared = share(state, addresses, pool).map_err(step(c"allocating the connection"))?;
    Ok((Link(shared.clone()), Supervisor(shared)))
}

fn share(
    state: State,
    addresses: (SocketAddr, SocketAddr),
    pool: &Arc<Pool>,
) -> Result<Arc<Shared>> {
    let pool = pool.branch()?;
    let shared = pin_init!(Shared {
        addresses,
        parameters: state.parameters,
        pool,
        events: state.queues.events().clone(),
        state <- new_mutex!(Some(state)),
        broken <- Latch::new(),
        room <- WaitQueue::new(),
        send_turn <- Semaphore::new(1),
        pull_turn <- Semaphore::new(1),
    });
    Arc::pin_init(shared, GFP_KERNEL)
}

/// Creates the queue pair and accepts the request. Also returns the number of receive buffers.
fn connect(request: Request) -> Result<(KBox<QueuePair>, u16), Failure> {
    let device = describe(&request.port().map_err(step(c"reading the request"))?);
    let unfit = Failure::local(c"checking the device", EOPNOTSUPP);
    let sizes = device.queues().map_err(|_| unfit)?;
    let offered = ReadDepths {
        initiator: request.initiator_depth,
        responder: request.responder_resources,
    };
    let accepted = offered.accept(request.private_data(), &device);
    let (depths, reply) = accepted.ok_or(Failure::peer(c"no RDMA Reads allowed"))?;
    let sizes = Sizes {
        send_depth: sizes.send_depth,
        receive_depth: sizes.receive_depth,
        segments: sizes.segments,
        reads: depths.read_chunks(&device),
    };
    let mut queues = QueuePair::new(request, &sizes).map_err(step(c"creating the queues"))?;
    // The request may arrive before the connection is reported as established.
    queues
        .allocate_receives(1, NEGOTIATE_SIZE)
        .map_err(step(c"allocating receive buffers"))?;
    queues.post_receives(1).map_err(step(c"posting receives"))?;
    let reply = reply.as_slice().as_flattened();
    let accepted = queues.accept(depths.initiator, depths.responder, reply);
    accepted.map_err(|error| cause(&queues, Failure::local(c"accepting", error)))?;
    Ok((queues, sizes.receive_depth))
}

/// What the adapter or the connection manager has reported, or else `failure`.
fn cause(queues: &QueuePair, failure: Failure) -> Failure {
    queues.fault().map_or(failure, Failure::from)
}

async fn negotiate(queues: &mut QueuePair, offer: Offer) -> Result<Parameters, Failure> {
    let events = queues.events().clone();
    let arrival = events.until(|| match queues.poll(|_| Ok(true)) {
        Ok(_) => {
            let request = queues.oldest_message().filter(|_| events.is_established());
            Some(Ok(Parameters::negotiate(request?, offer)))
        }
        Err(ECONNRESET) => Some(Err(Failure::peer(c"disconnected before negotiating"))),
        Err(error) => Some(Err(Failure::local(c"polling completions", error))),
    });
    let outcome = arrival.await.map_err(|failure| cause(queues, failure))?;
    queues.release_message();
    match outcome {
        Ok(parameters) => Ok(parameters),
        Err(status @ Status::NOT_SUPPORTED) => {
            respond(queues, &NegotiateResponse::refusal(status))?;
            // A disconnect could overtake the refusal, so give the peer time to leave first.
            let end = events.until(|| events.has_ended().then_some(()));
            timeout(REFUSAL_TIME, end).await;
            Err(Failure::peer(c"no common version"))
        }
        Err(_) => Err(Failure::peer(c"malformed negotiation")),
    }
}

fn respond(queues: &mut QueuePair, response: &NegotiateResponse) -> Result<(), Failure> {
    let staged = queues.stage_send(&[response.as_bytes()], 0..0, Carry::Copied, None);
    let posted = staged.and_then(|()| queues.post());
    posted.map_err(|error| cause(queues, Failure::local(c"posting work", error)))
}
