// SPDX-License-Identifier: GPL-2.0

//! `interfaces`: where to serve, and what to tell clients about each interface.

use super::{
    hosts,
    value::{join, scaled, split, Parsed, Value},
};
use ipnet::IpNet;
use std::net::IpAddr;

const MAX_NAME: usize = 15;

/// One entry of `interfaces`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    /// As written, an address, a network or a pattern; after `resolve`, a name.
    pub name: String,
    pub rdma: Option<bool>,
    pub rss: Option<bool>,
    pub speed: Option<u64>,
}

impl Interface {
    fn set(&mut self, setting: &str) -> Parsed<()> {
        let setting = setting.trim().to_lowercase();
        match setting.split_once('=').unwrap_or_default() {
            ("capability", "rdma") => self.rdma = Some(true),
            ("capability", "rss") => self.rss = Some(true),
            ("rdma", value) => self.rdma = Some(bool::parse(value)?),
            ("rss", value) => self.rss = Some(bool::parse(value)?),
            ("speed", value) => {
                let speed = scaled(value, 1000).filter(|&speed| speed != 0);
                self.speed = Some(speed.ok_or("write the speed in bits per second, as in 25G")?);
            }
            ("if_index", _) => {}
            _ => return Err(format!("\"{setting}\" is none of rdma=, rss= and speed=")),
        }
        Ok(())
    }

    fn selects(&self, name: &str, address: Option<IpAddr>) -> bool {
        let within = |network: IpNet| address.is_some_and(|address| network.contains(&address));
        match self.name.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => self.name == name || hosts::network(&self.name).is_some_and(within),
        }
    }

    fn is_name(&self) -> bool {
        !self.name.ends_with('*') && hosts::network(&self.name).is_none()
    }
}

/// The value of `interfaces`.
#[derive(Clone)]
pub struct Interfaces(pub Vec<Interface>);

impl Value for Interfaces {
    fn parse(text: &str) -> Parsed<Self> {
        let mut list = Vec::<Interface>::new();
        for part in split(text)?
            .iter()
            .flat_map(|item| item.split([';', ',', ' ']))
        {
            match list.last_mut() {
                _ if part.is_empty() => {}
                Some(last) if part.contains('=') => last.set(part)?,
                _ => list.push(Interface {
                    name: part.into(),
                    ..Default::default()
                }),
            }
        }
        let is_odd = |name: &str| name.len() > MAX_NAME || name.contains(['=', '/', '*', '?', '#']);
        match list.iter().find(|one| one.is_name() && is_odd(&one.name)) {
            Some(odd) => Err(format!(
                "\"{}\" is not an interface or an address",
                odd.name
            )),
            None => Ok(Self(list)),
        }
    }

    fn show(&self) -> String {
        join(self.0.iter().map(|one| {
            let rdma = one.rdma.map(|on| format!(";rdma={}", on.show()));
            let rss = one.rss.map(|on| format!(";rss={}", on.show()));
            let speed = one.speed.map(|speed| format!(";speed={speed}"));
            [Some(one.name.clone()), rdma, rss, speed]
                .into_iter()
                .flatten()
                .collect()
        }))
    }
}

/// Every interface of this machine, once without an address and once with each that it has.
pub fn local() -> Vec<(String, Option<IpAddr>)> {
    let entries = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let pair = |entry: nix::ifaddrs::InterfaceAddress| {
        let address = entry.address.and_then(|address| {
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        });
        (entry.interface_name, address)
    };
    entries.map(pair).collect()
}

/// The entries of `interfaces`, matched against this machine.
#[derive(Default)]
pub struct Resolved {
    pub interfaces: Vec<Interface>,
    /// Entries that match nothing now.
    pub absent: Vec<String>,
    /// Addresses that are served only because they share an interface with a listed one.
    pub unlisted: Vec<(String, IpAddr)>,
}

impl Interfaces {
    /// The module serves whole interfaces, by name.
    pub fn resolve(&self, local: &[(String, Option<IpAddr>)]) -> Resolved {
        let mut resolved = Resolved::default();
        for entry in &self.0 {
            let selected = local
                .iter()
                .filter(|(name, address)| entry.selects(name, *address));
            let mut names: Vec<_> = selected.map(|(name, _)| name.clone()).collect();
            if names.is_empty() {
                resolved.absent.push(entry.name.clone());
                names.extend(entry.is_name().then(|| entry.name.clone()));
            }
            for name in names {
                if resolved.interfaces.iter().all(|known| known.name != name) {
                    resolved.interfaces.push(Interface {
                        name,
                        ..entry.clone()
                    });
                }
            }
        }
        for (name, address) in local {
            let served = resolved.interfaces.iter().any(|one| one.name == *name);
            if served && !self.0.iter().any(|entry| entry.selects(name, *address)) {
                let reachable = address.filter(|&address| !is_automatic(address));
                resolved
                    .unlisted
                    .extend(reachable.map(|address| (name.clone(), address)));
            }
        }
        resolved
    }
}

fn is_automatic(address: IpAddr) -> bool {
    address.is_loopback() || matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_overrides_in_sambas_form_and_ours() {
        let list = Interfaces::parse(r#""ib0;capability=RDMA,speed=1000" eth0;rss=no,speed=25G"#);
        let shown = "ib0;rdma=yes;speed=1000 eth0;rss=no;speed=25000000000";
        assert_eq!(list.unwrap().show(), shown);
        assert!(Interfaces::parse("eth0;colour=red").is_err());
    }

    #[test]
    fn resolves_addresses_and_notices_their_neighbours() {
        let local = [
            ("eth0", "10.0.0.1"),
            ("eth0", "10.9.0.1"),
            ("eth0", "fe80::1"),
            ("ib0", ""),
        ];
        let local = local.map(|(name, address)| (name.to_string(), address.parse().ok()));
        let resolved = Interfaces::parse("10.0.0.0/24 ib* later0")
            .unwrap()
            .resolve(&local);
        assert_eq!(Interfaces(resolved.interfaces).show(), "eth0 ib0 later0");
        assert_eq!(resolved.absent, ["later0"]);
        assert_eq!(
            resolved.unlisted,
            [("eth0".into(), "10.9.0.1".parse().unwrap())]
        );
    }
}
