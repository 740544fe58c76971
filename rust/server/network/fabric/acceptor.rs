// SPDX-License-Identifier: GPL-2.0

//! Turns the requests of one RDMA listener into connections.

use crate::{
    connection::{self, Peer},
    counters::Counter,
    transport::{
        smbdirect::{self, Failure, Pump},
        Transport,
    },
    Server,
};
use core::net::SocketAddr;
use kapi::{
    netdev::Changes,
    rdma::{Listener, NodeType, Request},
    system::may_log,
    task::{boxed, race, yield_now, Either, Semaphore},
};
use kernel::{prelude::*, sync::Arc};
use proto::smbd::Offer;

/// Each has a queue pair, and a few seconds to negotiate.
const MAX_HANDSHAKES: usize = 256;
/// Room for what comes with the data of a request.
const HEADERS: usize = 64 << 10;

/// What all listeners share.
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

/// Stops listening when it is dropped. Its connections go on.
pub(super) struct Acceptor(Arc<Listener>);

impl Acceptor {
    pub(super) fn open(
        server: &Arc<Server>,
        admission: &Arc<Admission>,
        address: SocketAddr,
        node_type: NodeType,
    ) -> Result<Self> {
        let this = Self(Listener::bind(&server.namespace, address, node_type)?);
        let task = accept(server.clone(), admission.clone(), this.0.clone());
        server.transports.spawn(task)?;
        Ok(this)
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

async fn accept(server: Arc<Server>, admission: Arc<Admission>, listener: Arc<Listener>) {
    while let Some(request) = listener.accept().await {
        let task = serve(server.clone(), admission.clone(), request);
        // Without memory for the task, the request is dropped and so rejected.
        let _ = server.transports.spawn(task);
        yield_now().await;
    }
    // A device that leaves must not wait for the reconciler, which may wait for the RTNL lock.
    listener.shut_down();
    admission.changes.notify();
}

async fn serve(server: Arc<Server>, admission: Arc<Admission>, request: Request) {
    let Ok((local, peer)) = request.addresses() else {
        return;
    };
    let table = &server.network.table;
    if !table
        .lock()
        .admits(local.ip(), |it| it.address.wants_listener())
    {
        return;
    }
    let Some(permit) = admission.handshakes.try_acquire(1) else {
        return server.counters.count(Counter::LimitRefusals);
    };
    let outcome = shake_hands(&server, request).await;
    drop(permit);
    match outcome {
        Ok(Some(pump)) => {
            for entry in &mut table.lock().entries {
                entry.has_connected |= entry.address.ip == local.ip();
            }
            if let Some(failure) = pump.run().await {
                report(peer, "failed", failure);
            }
        }
        Ok(None) => (),
        Err(failure) => report(peer, "did not start", failure),
    }
}

fn report(peer: SocketAddr, what: &str, failure: Failure) {
    if may_log() {
        pr_warn!("SMB Direct with {} {what}: {}\n", Peer(peer), failure.text);
    }
}

async fn shake_hands(server: &Arc<Server>, request: Request) -> Result<Option<Pump>, Failure> {
    let config = server.config();
    let largest = config.max_write.max(config.max_transact);
    let offer = Offer {
        max_placement: config.max_rdma_io.try_into().unwrap_or(u32::MAX),
        // Linux's client sends a signed or encrypted write inline, and whole.
        max_message: largest
            .saturating_add(HEADERS)
            .try_into()
            .unwrap_or(u32::MAX),
    };
    let handshake = boxed(|| smbdirect::accept(request, offer, &server.pool));
    let handshake =
        handshake.map_err(|error| Failure::local(c"allocating the connection", error))?;
    let Either::Second(accepted) = race(server.stopping.wait(), handshake).await else {
        return Ok(None);
    };
    let (link, pump) = accepted?;
    connection::serve(server, Transport::Direct(link));
    Ok(Some(pump))
}
