// SPDX-License-Identifier: GPL-2.0

//! The TCP listeners, and the tasks that accept their connections.

use super::context::Context;
use crate::{link::Link, tcp};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use kapi::{
    errno::EAFNOSUPPORT,
    net::Listener,
    task::{sleep, yield_now},
};
use kernel::{prelude::*, sync::Arc, time::Delta};

/// One listener for each address family. They stop listening when this is dropped.
pub(super) struct TcpListeners(KVec<(SocketAddr, Arc<Listener>)>);

impl TcpListeners {
    pub(super) fn open(context: &Arc<Context>, port: u16) -> Result<Self> {
        let (mut this, services) = (Self(KVec::new()), &context.services);
        for any in [
            IpAddr::from(Ipv4Addr::UNSPECIFIED),
            Ipv6Addr::UNSPECIFIED.into(),
        ] {
            let address = SocketAddr::new(any, port);
            let listener = match Listener::bind(&services.namespace, address) {
                Err(EAFNOSUPPORT) if any.is_ipv6() => continue,
                listener => Arc::new(listener?, GFP_KERNEL)?,
            };
            this.0.push((address, listener.clone()), GFP_KERNEL)?;
            services.spawner.spawn(accept(context.clone(), listener))?;
        }
        Ok(this)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> + '_ {
        self.0.iter().map(|(address, _)| *address)
    }
}

impl Drop for TcpListeners {
    fn drop(&mut self) {
        self.0.iter().for_each(|(_, listener)| listener.shut_down());
    }
}

async fn accept(context: Arc<Context>, listener: Arc<Listener>) {
    let is_served = |link: &tcp::Link| {
        let (table, (local, _)) = (context.addresses.table.lock(), link.addresses());
        table.admits(local.ip(), |entry| entry.address.served)
    };
    loop {
        match listener.accept().await {
            Ok(stream) => {
                let link = tcp::Link::new(stream, &context.services.pool).ok();
                if let Some(link) = link.filter(is_served) {
                    context.services.host.serve(Link::Tcp(link));
                }
                yield_now().await;
            }
            Err(EINVAL) => return,
            // Most likely memory is short, and the connection is still in the backlog.
            Err(_) => sleep(Delta::from_millis(100)).await,
        }
    }
}
