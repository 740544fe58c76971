// SPDX-License-Identifier: GPL-2.0

//! This node's addresses, as far as the witness service may use them.

use crate::config::Config;
use ipnet::IpNet;
use nix::{ifaddrs::getifaddrs, sys::socket::SockaddrStorage};
use std::net::{IpAddr, ToSocketAddrs};

fn address(socket: SockaddrStorage) -> Option<IpAddr> {
    let v4 = socket.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or(socket.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

/// The addresses on the interfaces that are served, each with the length of its prefix.
pub fn served(config: &Config) -> Vec<IpNet> {
    let global = &config.global;
    let is_served = |label: &str| {
        // An IPv4 address may have a label such as eth0:1.
        let name = label.split(':').next().unwrap_or(label);
        !global.bind_interfaces_only || global.interfaces.0.iter().any(|it| it.name == name)
    };
    let all = getifaddrs().into_iter().flatten();
    all.filter(|it| is_served(&it.interface_name))
        .filter_map(|it| IpNet::with_netmask(address(it.address?)?, address(it.netmask?)?).ok())
        .collect()
}

/// Those that stay with the node when its groups move, and that another machine can use. The ones
/// in a group's network come first, since only so many are published.
pub fn own_addresses(config: &Config) -> Vec<IpAddr> {
    let groups = config.groups().into_iter();
    let moving: Vec<_> = groups.flat_map(|it| it.addresses).collect();
    let is_local = |address: IpAddr| match address {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local(),
    };
    let mut own = served(config);
    own.retain(|it| !is_local(it.addr()) && !moving.contains(&it.addr()));
    own.sort_by_key(|it| (!moving.iter().any(|one| it.contains(one)), it.addr()));
    own.iter().map(IpNet::addr).collect()
}

/// The addresses of a host name.
pub fn resolve(name: &str) -> Vec<IpAddr> {
    let found = (name, 0).to_socket_addrs().into_iter().flatten();
    found.map(|it| it.ip().to_canonical()).collect()
}
