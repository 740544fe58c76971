// SPDX-License-Identifier: GPL-2.0

//! Security identifiers (MS-DTYP 2.4.2).

use anyhow::{anyhow, Error};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

const MAX_SUB_AUTHORITIES: usize = 15;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sid {
    authority: u64,
    pub parts: Vec<u32>,
}

impl Sid {
    pub fn new(authority: u64, parts: &[u32]) -> Self {
        let parts = parts.to_vec();
        Self { authority, parts }
    }

    pub fn unix_users() -> Self {
        Self::new(22, &[1])
    }

    pub fn unix_groups() -> Self {
        Self::new(22, &[2])
    }

    pub fn everyone() -> Self {
        Self::new(1, &[0])
    }

    pub fn anonymous() -> Self {
        Self::new(5, &[7])
    }

    pub fn builtin() -> Self {
        Self::new(5, &[32])
    }

    pub fn builtin_users() -> Self {
        Self::builtin().with(545)
    }

    /// Whether a domain or a machine has issued it.
    pub fn is_in_a_domain(&self) -> bool {
        self.authority == 5 && self.parts.first() == Some(&21)
    }

    pub fn with(&self, rid: u32) -> Self {
        Self::new(self.authority, &[&self.parts[..], &[rid]].concat())
    }

    /// The domain and the relative identifier.
    pub fn split(&self) -> Option<(Self, u32)> {
        let (&rid, domain) = self.parts.split_last()?;
        Some((Self::new(self.authority, domain), rid))
    }

    pub fn rid_in(&self, domain: &Self) -> Option<u32> {
        let (own, rid) = self.split()?;
        (own == *domain).then_some(rid)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[1, count, a, b, c, d, e, f], rest) = bytes.split_first_chunk()? else {
            return None;
        };
        let count = usize::from(count);
        let parts = rest.chunks_exact(4);
        let parts = parts.map(|p| u32::from_le_bytes([p[0], p[1], p[2], p[3]]));
        (count <= MAX_SUB_AUTHORITIES && rest.len() == count * 4).then(|| Self {
            authority: u64::from_be_bytes([0, 0, a, b, c, d, e, f]),
            parts: parts.collect(),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![1, self.parts.len() as u8];
        bytes.extend(&self.authority.to_be_bytes()[2..]);
        bytes.extend(self.parts.iter().flat_map(|part| part.to_le_bytes()));
        bytes
    }
}

impl fmt::Display for Sid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "S-1-{}", self.authority)?;
        self.parts.iter().try_for_each(|part| write!(f, "-{part}"))
    }
}

impl FromStr for Sid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let numbers = text.strip_prefix("S-1-").unwrap_or_default().split('-');
        let numbers: Result<Vec<u32>, _> = numbers.map(str::parse).collect();
        match numbers.as_deref() {
            Ok([authority, parts @ ..]) if parts.len() <= MAX_SUB_AUTHORITIES => {
                Ok(Self::new((*authority).into(), parts))
            }
            _ => Err(anyhow!("{text:?} is not a SID, such as S-1-5-21-1-2-3")),
        }
    }
}

impl TryFrom<String> for Sid {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Sid> for String {
    fn from(sid: Sid) -> Self {
        sid.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_between_text_and_bytes() {
        let bytes = [1, 2, 0, 0, 0, 0, 0, 5, 32, 0, 0, 0, 32, 2, 0, 0];
        let sid: Sid = "S-1-5-32-544".parse().unwrap();
        assert_eq!(sid.to_bytes(), bytes);
        assert_eq!(Sid::from_bytes(&bytes).unwrap().to_string(), "S-1-5-32-544");
        assert_eq!(Sid::from_bytes(&bytes[..15]), None);
        assert!("S-1-".parse::<Sid>().is_err() && "5-32".parse::<Sid>().is_err());
    }
}
