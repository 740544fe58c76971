// SPDX-License-Identifier: GPL-2.0

//! The task that turns the requests of one RDMA listener into connections, and reports failures.

use crate::{
    host::Event,
    link::Link,
    network::{context::Context, failures::FailedConnection},
    smbdirect::{self, Failure, FailureKind, Supervisor},
};
use core::net::{IpAddr, SocketAddr};
use kapi::{
    errno::ECONNREFUSED,
    netdev::Changes,
    rdma::{Listener, NodeType, PortId, Request},
    system::may_log,
    task::{boxed, race, yield_now, Either, Semaphore},
};
use kernel::{prelude::*, sync::Arc};
use proto::{smbd::Offer, uapi::rdma_failure_kind_value as kind};

/// The most handshakes at once. Each has a queue pair, and a few seconds to negotiate.
const MAX_HANDSHAKES: usize = 256;
/// Room for what comes with the data of a request.
const HEADERS: usize = 64 << 10;
const TOO_MANY: &CStr = c"too many connections at once";

/// What all listeners share: the limit on handshakes, and the way to wake the reconciler.
#[pin_data]
pub(super) struct Admission {
    #[pin]
    handshakes: Semaphore,
    changes: Arc<Changes>,
}

impl Admission {
    pub(super) fn new(changes: &Arc<Changes>) -> Result<Arc<Self>> {
        let admission = pin_init!(Self {
            handshakes <- Semaphore::new(MAX_HANDSHAKES),
            changes: changes.clone(),
        });
        Arc::pin_init(admission, GFP_KERNEL)
    }
}

/// A listener with its task. Dropping it stops the listening, while its connections go on.
pub(super) struct Acceptor(Arc<Listener>);

impl Acceptor {
    pub(super) fn open(
        context: &Arc<Context>,
        admission: &Arc<Admission>,
        address: SocketAddr,
        node_type: NodeType,
    ) -> Result<Self> {
        let this = Self(Listener::bind(
            &context.services.namespace,
            address,
            node_type,
        )?);
        let task = accept(context.clone(), admission.clone(), this.0.clone());
        context.services.spawner.spawn(task)?;
        Ok(this)
    }

    /// The port number on which peers find it.
    pub(super) fn port(&self) -> u16 {
        self.0.port()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.has_ended()
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

/// Where a request came in, and who sent it.
#[derive(Clone, Copy)]
struct Origin {
    port: PortId,
    local: SocketAddr,
    peer: SocketAddr,
}

impl Origin {
    fn new(port: PortId, (local, peer): (SocketAddr, SocketAddr)) -> Self {
        Self { port, local, peer }
    }

    fn of(request: &Request) -> Result<Self> {
        Ok(Self::new(request.port()?.id, request.addresses()?))
    }

    /// Logs and records the failure of `count` connections.
    fn report(&self, context: &Context, failure: Failure, started: bool, count: u64) {
        let failed = FailedConnection {
            port: self.port.into(),
            local: self.local,
            peer: self.peer,
            started,
            kind: match failure.kind {
                FailureKind::Completion => kind::COMPLETION,
                FailureKind::DeviceEvent => kind::DEVICE_EVENT,
                FailureKind::ConnectionEvent => kind::CONNECTION_EVENT,
                FailureKind::Peer => kind::PEER,
                FailureKind::Local => kind::LOCAL,
            },
            cause: failure.text,
            status: failure.status,
            vendor_code: failure.vendor_code,
        };
        if may_log() {
            pr_warn!("{}\n", failed);
        }
        context.services.host.record(Event::RdmaFailure, count);
        context.addresses.failures.lock().add(failed, count);
    }
}

fn lack_of_memory(error: Error) -> Failure {
    Failure::local(c"allocating the connection", error)
}

async fn accept(context: Arc<Context>, admission: Arc<Admission>, listener: Arc<Listener>) {
    while let Some(arrival) = listener.accept().await {
        match arrival {
            Ok(request) => start(&context, &admission, request),
            Err(lost) => {
                let failure = if lost.error == ECONNREFUSED {
                    context
                        .services
                        .host
                        .record(Event::LimitRefusal, lost.count);
                    Failure::refusal(TOO_MANY)
                } else {
                    lack_of_memory(lost.error)
                };
                Origin::new(lost.port, lost.addresses).report(&context, failure, false, lost.count);
            }
        }
        yield_now().await;
    }
    // A device that leaves must not wait for the reconciler, which may wait for the RTNL lock.
    listener.shut_down();
    admission.changes.notify();
}

/// Spawns the task that serves `request`. A request that is dropped is rejected.
fn start(context: &Arc<Context>, admission: &Arc<Admission>, request: Request) {
    // A request for an IP address always has a device and both addresses.
    let Ok(origin) = Origin::of(&request) else {
        return;
    };
    let task = serve(context.clone(), admission.clone(), origin, request);
    // Any other error means that the server stops.
    if let Err(error @ ENOMEM) = context.services.spawner.spawn(task) {
        origin.report(context, lack_of_memory(error), false, 1);
    }
}

async fn serve(context: Arc<Context>, admission: Arc<Admission>, origin: Origin, request: Request) {
    let local = origin.local.ip();
    let task = match handshake(&context, &admission, local, request).await {
        Ok(Some(task)) => task,
        Ok(None) => return,
        Err(failure) => return origin.report(&context, failure, false, 1),
    };
    for entry in &mut context.addresses.table.lock().entries {
        entry.has_connected |= entry.address.ip == local;
    }
    if let Some(failure) = task.run().await {
        origin.report(&context, failure, true, 1);
    }
}

/// Negotiates, and hands the link to the server. Returns `None` if the server stops meanwhile, or
/// does not hold the address. Neither is a failure of RDMA.
async fn handshake(
    context: &Arc<Context>,
    admission: &Admission,
    local: IpAddr,
    request: Request,
) -> Result<Option<Supervisor>, Failure> {
    let table = &context.addresses.table;
    if !table.lock().admits(local, |it| it.address.wants_listener()) {
        return Err(Failure::refusal(c"address not served by RDMA"));
    }
    if !context.services.host.takes(local) {
        return Ok(None);
    }
    let Some(_permit) = admission.handshakes.try_acquire(1) else {
        context.services.host.record(Event::LimitRefusal, 1);
        return Err(Failure::refusal(TOO_MANY));
    };
    let settings = context.settings();
    let offer = Offer {
        max_placement: settings.max_placement.try_into().unwrap_or(u32::MAX),
        // Linux's client sends a signed or encrypted write inline, and whole.
        max_message: settings
            .max_request_data
            .saturating_add(HEADERS)
            .try_into()
            .unwrap_or(u32::MAX),
    };
    let handshake = boxed(|| smbdirect::accept(request, offer, &context.services.pool));
    let handshake = handshake.map_err(lack_of_memory)?;
    let Either::Second(accepted) = race(context.services.stopping.wait(), handshake).await else {
        return Ok(None);
    };
    let (link, task) = accepted?;
    if !context.services.host.serve(Link::Direct(link)) {
        return Err(Failure::refusal(c"connection not admitted"));
    }
    Ok(Some(task))
}
