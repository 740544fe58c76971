// SPDX-License-Identifier: GPL-2.0

//! The settings of a cluster group.

use crate::{
    bytes::{to_vec, try_collect},
    error::Result,
};
use core::net::IpAddr;
use kernel::{prelude::*, sync::Arc};
use proto::{netlink::Attributes, smb2::Guid, uapi::group, Status};

/// Addresses that move from node to node together. To clients, they are a server of their own.
pub(crate) struct Group {
    pub(crate) name: KVec<u8>,
    pub(crate) server_guid: Guid,
    pub(super) addresses: KVec<IpAddr>,
}

fn parse_address(bytes: &[u8]) -> Result<IpAddr> {
    let address = (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    Ok(address.map_err(|_| Status::INVALID_PARAMETER)?)
}

impl Group {
    pub(super) fn parse(bytes: &[u8]) -> Result<Arc<Self>> {
        let attributes = Attributes::parse(bytes)?;
        let this = Self {
            name: to_vec(attributes.text(group::NAME)?.as_bytes())?,
            server_guid: attributes.array(group::SERVER_GUID)?,
            addresses: try_collect(attributes.all(group::ADDRESS).map(parse_address))?,
        };
        if this.name.is_empty() {
            return Err(Status::INVALID_PARAMETER.into());
        }
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// The name of `group`. An empty one stands for the node's own addresses.
    pub(crate) fn name_of(group: Option<&Arc<Self>>) -> &[u8] {
        group.map_or(&[], |it| &it.name)
    }
}
