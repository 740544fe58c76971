// SPDX-License-Identifier: GPL-2.0

//! Brings connected clients in line with the configuration and the accounts.

use crate::{
    kernel::{
        records::{Connection, Session, Tree},
        Closable, Kernel,
    },
    policy::Policy,
    uapi::terms,
};
use anyhow::Result;
use std::net::IpAddr;

pub fn sweep(policy: &Policy) -> Result<()> {
    let kernel = Kernel::connect()?;
    let sessions = kernel.sessions_with_trees()?;
    let connections = kernel.list::<Connection>()?;
    let mut ending = Vec::new();
    for session in &sessions {
        let (id, user) = (session.id.0, &session.identity.name);
        let peers: Vec<_> = session
            .connections(&connections)
            .map(|one| one.peer.address)
            .collect();
        if !policy.still_accepts(&session.identity, &peers) {
            let why = format!("ended session {id}: {user} may no longer log on");
            ending.push((Closable::Session(id), why));
            continue;
        }
        for tree in &session.trees {
            if !update(&kernel, policy, session, &peers, tree)? {
                let why = format!(
                    "disconnected {user} from [{}], which now allows less",
                    tree.share
                );
                let tree = tree.id;
                ending.push((Closable::Tree { session: id, tree }, why));
            }
        }
    }
    // All clients send their cached writes at the same time.
    for (what, _) in &ending {
        kernel.recall(*what)?;
    }
    for (what, why) in &ending {
        if kernel.close(*what)? {
            log!("{why}");
        }
    }
    Ok(())
}

/// Gives `tree` the settings that it would get now. Returns false if it has to end instead.
fn update(
    kernel: &Kernel,
    policy: &Policy,
    session: &Session,
    peers: &[IpAddr],
    tree: &Tree,
) -> Result<bool> {
    // The module does not say over which of the channels a tree was connected.
    let grants: Vec<_> = peers
        .iter()
        .filter_map(|&peer| {
            policy
                .view(&session.identity, peer, &tree.share)?
                .grant()
                .ok()
        })
        .collect();
    let is_current = grants
        .iter()
        .any(|now| Some(now.fingerprint()) == tree.fingerprint);
    if peers.is_empty() || is_current {
        return Ok(true);
    }
    for grant in grants {
        let settings = grant.encode_into(terms::SHARE, terms::IDENTITY);
        if kernel.set_tree(session.id.0, tree.id, settings)? {
            return Ok(true);
        }
    }
    Ok(false)
}
