// SPDX-License-Identifier: GPL-2.0

//! Security identifiers (MS-DTYP 2.4.2).

#[cfg(feature = "text")]
mod text;

use crate::{wire::Sink, Result, Status};

const REVISION: u8 = 1;
const MAX_SUB_AUTHORITIES: usize = 15;

/// The name of a user, a group or a domain in an ACL.
///
/// Unused sub-authorities are zero, so that the derived comparisons hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sid {
    authority: [u8; 6],
    count: u8,
    sub_authorities: [u32; MAX_SUB_AUTHORITIES],
}

impl Sid {
    /// `S-1-<authority>-<first>`.
    pub const fn new(authority: u8, first: u32) -> Self {
        let mut sub_authorities = [0; MAX_SUB_AUTHORITIES];
        sub_authorities[0] = first;
        Self {
            authority: [0, 0, 0, 0, 0, authority],
            count: 1,
            sub_authorities,
        }
    }

    /// Decodes the SID at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (&[revision, count, authority @ ..], mut rest) =
            bytes.split_first_chunk::<8>().ok_or(Status::INVALID_SID)?;
        if revision != REVISION {
            return Err(Status::INVALID_SID);
        }
        let mut sub_authorities = [0; MAX_SUB_AUTHORITIES];
        let used = sub_authorities.get_mut(..count.into());
        for slot in used.ok_or(Status::INVALID_SID)? {
            let (value, tail) = rest.split_first_chunk().ok_or(Status::INVALID_SID)?;
            (*slot, rest) = (u32::from_le_bytes(*value), tail);
        }
        Ok(Self {
            authority,
            count,
            sub_authorities,
        })
    }

    pub fn sub_authorities(&self) -> &[u32] {
        self.sub_authorities.get(..self.count.into()).unwrap_or(&[])
    }

    pub fn wire_len(&self) -> usize {
        size_of_val(self.sub_authorities()).saturating_add(8)
    }

    pub fn encode(&self, sink: &mut impl Sink) -> Result {
        sink.put(&[REVISION, self.count])?;
        sink.put(&self.authority)?;
        let mut values = self.sub_authorities().iter();
        values.try_for_each(|value| sink.put(&value.to_le_bytes()))
    }

    /// This SID with one more sub-authority, if there is room.
    pub const fn with_rid(mut self, rid: u32) -> Option<Self> {
        let count = self.count as usize;
        let Some((_, [free, ..])) = self.sub_authorities.split_at_mut_checked(count) else {
            return None;
        };
        *free = rid;
        self.count = self.count.saturating_add(1);
        Some(self)
    }

    /// This SID without its last sub-authority, and that sub-authority.
    pub fn split_rid(mut self) -> Option<(Self, u32)> {
        self.count = self.count.checked_sub(1)?;
        let rid = core::mem::take(self.sub_authorities.get_mut(usize::from(self.count))?);
        Some((self, rid))
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.authority == prefix.authority
            && self.sub_authorities().starts_with(prefix.sub_authorities())
    }

    /// The last sub-authority, if all before it is `domain`.
    pub fn rid_in(&self, domain: &Self) -> Option<u32> {
        let (&rid, prefix) = self.sub_authorities().split_last()?;
        (self.authority == domain.authority && prefix == domain.sub_authorities()).then_some(rid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADMINISTRATORS: [u8; 16] = [1, 2, 0, 0, 0, 0, 0, 5, 32, 0, 0, 0, 32, 2, 0, 0];

    #[test]
    fn round_trips() {
        let sid = Sid::parse(&ADMINISTRATORS).unwrap();
        assert_eq!(sid, Sid::new(5, 32).with_rid(544).unwrap());
        assert_eq!(sid.rid_in(&Sid::new(5, 32)), Some(544));
        assert_eq!(sid.split_rid(), Some((Sid::new(5, 32), 544)));
        assert!(sid.starts_with(&Sid::new(5, 32)) && !sid.starts_with(&Sid::new(1, 32)));
        let mut bytes = Vec::new();
        sid.encode(&mut bytes).unwrap();
        assert_eq!((&bytes[..], sid.wire_len()), (&ADMINISTRATORS[..], 16));
    }

    #[test]
    fn refuses_short_and_overlong() {
        assert!(Sid::parse(&ADMINISTRATORS[..15]).is_err());
        let mut overlong = [0; 72];
        overlong[..2].copy_from_slice(&[1, 16]);
        assert!(Sid::parse(&overlong).is_err());
    }
}
