// SPDX-License-Identifier: GPL-2.0

//! Whose a persistent open is, as the records have it.

use crate::{identity::Identity, netlink::Attributes, sid::Sid, uapi::upcall};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// The stored form of an identity, which must not change with what `status` prints.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Identity")]
struct User {
    name: String,
    domain: String,
    principal: String,
    account: String,
    workstation: String,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    sids: Vec<Sid>,
    guest: bool,
    anonymous: bool,
}

/// All that decided the tree connect on which the open was made.
#[derive(Serialize, Deserialize)]
pub struct Owner {
    pub share: String,
    pub address: IpAddr,
    #[serde(with = "User")]
    pub user: Identity,
}

impl Owner {
    pub fn read(attributes: Attributes) -> Result<Self> {
        Ok(Self {
            share: attributes.text(upcall::NAME),
            address: (attributes.address(upcall::PEER)).context("an owner has no address")?,
            user: Identity::read(attributes.nest(upcall::IDENTITY)),
        })
    }
}
