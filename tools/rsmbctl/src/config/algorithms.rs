// SPDX-License-Identifier: GPL-2.0

//! Which signing algorithms and ciphers are allowed.

use super::value::{Parsed, Value, Words};

/// With their ids on the wire (MS-SMB2 2.2.3.1.7 and 2.2.3.1.2).
const SIGNING: &[(u32, &str)] = &[(0, "HMAC-SHA256"), (1, "AES-128-CMAC"), (2, "AES-128-GMAC")];
pub const CIPHERS: &[(u32, &str)] = &[
    (1, "AES-128-CCM"),
    (2, "AES-128-GCM"),
    (3, "AES-256-CCM"),
    (4, "AES-256-GCM"),
];

/// A set of signing algorithms or of ciphers. Bit N stands for id N.
#[derive(Clone, Copy)]
pub struct Algorithms<const ENCRYPTS: bool>(pub u32);

pub type SigningAlgorithms = Algorithms<false>;
pub type Ciphers = Algorithms<true>;

impl<const ENCRYPTS: bool> Algorithms<ENCRYPTS> {
    const KNOWN: &[(u32, &str)] = if ENCRYPTS { CIPHERS } else { SIGNING };
}

impl<const ENCRYPTS: bool> Value for Algorithms<ENCRYPTS> {
    /// As in Samba, a name with - before it is taken out of the default, which is all of them.
    fn parse(text: &str) -> Parsed<Self> {
        let all = Self(Self::KNOWN.iter().map(|(id, _)| 1 << id).sum());
        let advice = || format!("allow one or more of: {}", all.show());
        let (mut named, mut excluded) = (0, 0);
        for word in Words::parse(text)?.0 {
            let name = word.strip_prefix('-').unwrap_or(&word);
            let known = Self::KNOWN
                .iter()
                .find(|(_, known)| known.eq_ignore_ascii_case(name));
            let set = if name == word {
                &mut named
            } else {
                &mut excluded
            };
            *set |= 1 << known.ok_or_else(advice)?.0;
        }
        match if named == 0 { all.0 } else { named } & !excluded {
            0 => Err(advice()),
            allowed => Ok(Self(allowed)),
        }
    }

    fn show(&self) -> String {
        let allowed = Self::KNOWN.iter().filter(|(id, _)| self.0 & (1 << id) != 0);
        allowed.map(|(_, name)| *name).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_allow_and_exclude() {
        let bits = |text| SigningAlgorithms::parse(text).ok().map(|set| set.0);
        assert_eq!(
            ["", "-AES-128-GMAC", "aes-128-gmac, HMAC-SHA256"].map(bits),
            [7, 3, 5].map(Some)
        );
        assert_eq!(
            ["AES-128-GCM", "HMAC-SHA256 -HMAC-SHA256"].map(bits),
            [None; 2]
        );
        assert_eq!(Ciphers::parse("AES-256-GCM").unwrap().0, 1 << 4);
    }
}
