// SPDX-License-Identifier: GPL-2.0

//! `hosts allow` and `hosts deny`.

use super::value::{split, unquote, Parsed, Value};
use ipnet::IpNet;
use std::net::IpAddr;

/// Networks; then, after each EXCEPT, the exceptions to all that is before it.
#[derive(Clone)]
pub struct Hosts(Vec<Vec<IpNet>>);

impl Hosts {
    fn is_empty(&self) -> bool {
        self.0[0].is_empty()
    }

    fn contains(&self, address: IpAddr) -> bool {
        let matches = |networks: &&Vec<IpNet>| networks.iter().any(|net| net.contains(&address));
        self.0.iter().take_while(matches).count() % 2 == 1
    }
}

/// The rule that Samba documents: `allow` wins, and loopback gets in unless it is denied.
pub fn admit(allow: &Hosts, deny: &Hosts, address: IpAddr) -> bool {
    let only_the_allowed = !allow.is_empty() && deny.is_empty() && !address.is_loopback();
    allow.contains(address) || !(only_the_allowed || deny.contains(address))
}

/// An address, `address/length`, `address/netmask`, or the start of one, as in `192.168.`.
pub fn network(text: &str) -> Option<IpNet> {
    if let Some(start) = text.strip_suffix('.') {
        let given = start.split('.').count();
        let zeros = ".0".repeat(4usize.checked_sub(given)?);
        return format!("{start}{zeros}/{}", given * 8).parse().ok();
    }
    let Some((address, mask)) = text.split_once('/') else {
        return text
            .parse()
            .ok()
            .map(|address: IpAddr| address.to_canonical().into());
    };
    let masked = || IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok();
    text.parse().ok().or_else(masked)
}

impl Value for Hosts {
    fn parse(text: &str) -> Parsed<Self> {
        let items = split(unquote(text)).or_else(|_| split(text))?;
        let mut levels = Vec::new();
        for level in items.split(|item| item.eq_ignore_ascii_case("except")) {
            if level.is_empty() && !items.is_empty() {
                return Err("EXCEPT needs addresses on both sides".into());
            }
            let texts = level
                .iter()
                .flat_map(|item| match item.to_lowercase().as_str() {
                    "all" => vec!["0.0.0.0/0", "::/0"],
                    "localhost" => vec!["127.0.0.0/8", "::1"],
                    _ => vec![item.as_str()],
                });
            let networks = texts.map(|text| {
                network(text).ok_or_else(|| {
                    format!(
                        "\"{text}\" is not an address or a network such as 192.168.1.0/24; \
                             host names cannot be enforced"
                    )
                })
            });
            levels.push(networks.collect::<Parsed<_>>()?);
        }
        Ok(Self(levels))
    }

    fn show(&self) -> String {
        let level =
            |networks: &Vec<IpNet>| Vec::from_iter(networks.iter().map(IpNet::to_string)).join(" ");
        Vec::from_iter(self.0.iter().map(level)).join(" EXCEPT ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_as_samba_documents() {
        for (allow, deny, address, expected) in [
            ("", "", "10.0.0.1", true),
            ("10.0.", "", "10.0.9.1", true),
            ("10.0.", "", "10.1.0.1", false),
            ("10.0.", "", "fd00::1", false),
            ("10.0.", "", "127.0.0.1", true),
            ("10.0.", "ALL", "::1", false),
            (
                "10.0.0.0/255.255.255.0 EXCEPT 10.0.0.7",
                "",
                "10.0.0.7",
                false,
            ),
            ("10. except 10.0. except 10.0.0.7", "", "10.0.0.7", true),
            ("10.0.0.7", "10.0.0.0/8", "10.0.0.7", true),
            ("10.0.0.7", "10.0.0.0/8", "10.0.0.8", false),
            ("10.0.0.7", "10.0.0.0/8", "11.0.0.1", true),
            ("", "fd00::/8, 10.0.0.1", "fd00::1", false),
        ] {
            let lists = [allow, deny].map(|list| Hosts::parse(list).unwrap());
            let admitted = admit(&lists[0], &lists[1], address.parse().unwrap());
            assert_eq!(
                admitted, expected,
                "allow {allow}, deny {deny}, from {address}"
            );
        }
    }

    #[test]
    fn refuses_what_it_cannot_match() {
        for text in [
            "pc1",
            ".example.com",
            "10.0.0",
            "10.0.0.0/33",
            "EXCEPT 10.",
            "1.2.3.4.5.",
        ] {
            assert!(Hosts::parse(text).is_err(), "{text}");
        }
    }
}
