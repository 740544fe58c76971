// SPDX-License-Identifier: GPL-2.0

//! SIDs in the form `S-1-5-32-544` (MS-DTYP 2.4.2.1). Only the helper has this module.

use super::{Sid, MAX_SUB_AUTHORITIES};
use serde::{de, Deserialize, Deserializer, Serialize, Serializer};
use std::{error::Error, fmt, str::FromStr};

/// Text that is not a SID.
#[derive(Debug)]
pub struct ParseError(String);

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is not a SID, such as S-1-5-21-1-2-3", self.0)
    }
}

impl Error for ParseError {}

impl fmt::Display for Sid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, g] = self.authority;
        write!(f, "S-1-{}", u64::from_be_bytes([0, 0, a, b, c, d, e, g]))?;
        let mut values = self.sub_authorities().iter();
        values.try_for_each(|value| write!(f, "-{value}"))
    }
}

fn parse(text: &str) -> Option<Sid> {
    let mut numbers = text.strip_prefix("S-1-")?.split('-').map(str::parse::<u32>);
    let [a, b, c, d] = numbers.next()?.ok()?.to_be_bytes();
    let authority = Sid {
        authority: [0, 0, a, b, c, d],
        count: 0,
        sub_authorities: [0; MAX_SUB_AUTHORITIES],
    };
    numbers.try_fold(authority, |sid, number| sid.with_rid(number.ok()?))
}

impl FromStr for Sid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse(text).ok_or_else(|| ParseError(text.into()))
    }
}

impl Serialize for Sid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Sid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_what_it_shows() {
        assert_eq!(parse("S-1-5-32-544"), Sid::new(5, 32).with_rid(544));
        let longest = format!("S-1-4294967295{}", "-7".repeat(15));
        for text in ["S-1-5", "S-1-5-21-1-2-4294967295", &longest] {
            assert_eq!(parse(text).unwrap().to_string(), text);
        }
        for text in ["S-1-", "5-32", "S-1-5-", &format!("{longest}-7")] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
