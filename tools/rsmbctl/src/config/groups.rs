// SPDX-License-Identifier: GPL-2.0

//! Cluster groups: shares that move from node to node together, with their addresses.

use super::{
    value::{self, Parsed, Value},
    Config, Share, IPC,
};
use crate::text;
use std::net::IpAddr;

pub const MAX_GROUPS: usize = 64;
const MAX_NAME: usize = 63;
const MAX_ADDRESSES: usize = 32;

/// The name of a group, or an empty one. It also names a file, and a resource's parameter.
#[derive(Clone)]
pub struct GroupName(pub String);

impl Value for GroupName {
    fn parse(text: &str) -> Parsed<Self> {
        let name = value::unquote(text);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.len() > MAX_NAME || name.starts_with(['-', '.']) || !name.chars().all(is_plain) {
            return Err(format!(
                "write up to {MAX_NAME} letters, digits and -_. that start with neither - nor ."
            ));
        }
        Ok(Self(name.into()))
    }

    fn show(&self) -> String {
        self.0.clone()
    }
}

/// Addresses of single hosts, sorted, and each only once.
#[derive(Clone)]
pub struct GroupAddresses(pub Vec<IpAddr>);

fn parse_address(text: &str) -> Parsed<IpAddr> {
    let address = text.parse::<IpAddr>().map(|it| it.to_canonical());
    let address =
        address.map_err(|_| format!("{text} is not an IP address; write it with no prefix"))?;
    let is_special = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if is_special || address.is_unspecified() || address.is_multicast() {
        return Err(format!("{text} cannot move from one node to another"));
    }
    Ok(address)
}

impl Value for GroupAddresses {
    fn parse(text: &str) -> Parsed<Self> {
        let items = value::split(text)?;
        let addresses = items.iter().map(|it| parse_address(it));
        let mut addresses = addresses.collect::<Parsed<Vec<_>>>()?;
        addresses.sort();
        addresses.dedup();
        if addresses.len() > MAX_ADDRESSES {
            return Err(format!("a group has at most {MAX_ADDRESSES} addresses"));
        }
        Ok(Self(addresses))
    }

    fn show(&self) -> String {
        value::join(self.0.iter().map(IpAddr::to_string))
    }
}

/// One group, as the configuration has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// The names of its shares.
    pub shares: Vec<String>,
}

impl Share {
    /// The group of the share `name`. IPC$ is on every address, whatever [global] says.
    pub fn group(&self, name: &str) -> Option<&str> {
        let group = self.cluster_group.0.as_str();
        (!group.is_empty() && !text::same(name, IPC)).then_some(group)
    }
}

impl Config {
    /// In the order of the file.
    pub fn groups(&self) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for (name, share) in &self.shares {
            let Some(own) = share.group(name) else {
                continue;
            };
            let addresses = &share.cluster_addresses.0;
            match groups.iter_mut().find(|it| it.name == own) {
                Some(group) => {
                    group.shares.push(name.clone());
                    if group.addresses.is_empty() {
                        group.addresses.clone_from(addresses);
                    }
                }
                None => groups.push(Group {
                    name: own.into(),
                    addresses: addresses.clone(),
                    shares: vec![name.clone()],
                }),
            }
        }
        groups
    }

    pub fn group(&self, name: &str) -> Option<Group> {
        self.groups().into_iter().find(|it| it.name == name)
    }
}
