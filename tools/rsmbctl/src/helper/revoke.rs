// SPDX-License-Identifier: GPL-2.0

//! Takes away what the configuration and the accounts no longer grant.

use crate::{
    kernel::{
        records::{Connection, Session, Tree},
        Closable, Kernel,
    },
    site::Site,
};
use anyhow::Result;
use std::net::IpAddr;

pub fn sweep(site: &Site) -> Result<()> {
    let kernel = Kernel::connect()?;
    let sessions = kernel.sessions_with_trees()?;
    let connections = kernel.list::<Connection>()?;
    for session in &sessions {
        let (id, user) = (session.id.0, &session.identity.name);
        let peers: Vec<_> = session
            .connections(&connections)
            .map(|one| one.peer.address)
            .collect();
        if !site.still_accepts(&session.identity) || !peers.iter().all(|&peer| site.admits(peer)) {
            kernel.close(Closable::Session(id))?;
            log!("ended session {id}: {user} may no longer log on");
            continue;
        }
        for tree in session
            .trees
            .iter()
            .filter(|tree| !stands(site, session, &peers, tree))
        {
            kernel.close(Closable::Tree {
                session: id,
                tree: tree.id,
            })?;
            log!(
                "disconnected {user} from [{}], which has changed",
                tree.share
            );
        }
    }
    Ok(())
}

/// The module does not say over which of the channels a tree was connected.
fn stands(site: &Site, session: &Session, peers: &[IpAddr], tree: &Tree) -> bool {
    let grant = |&peer| {
        site.view(&session.identity, peer, &tree.share)?
            .grant()
            .ok()
    };
    peers.is_empty()
        || peers
            .iter()
            .filter_map(grant)
            .any(|now| Some(now.fingerprint()) == tree.fingerprint)
}
