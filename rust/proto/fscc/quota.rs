// SPDX-License-Identifier: GPL-2.0

//! Disk quotas (MS-SMB2 2.2.37.1, MS-FSCC 2.4.41 and 2.5.2).

use super::Chain;
use crate::{
    sid::Sid,
    wire::{field, narrow, split, to_usize, Sink, I64, U16, U32},
    Result, Status,
};

wire_struct! {
    /// SMB2_QUERY_QUOTA_INFO, up to its buffer.
    struct QueryHeader {
        return_single: u8,
        restart_scan: u8,
        reserved: U16,
        sid_list_length: U32,
        start_sid_length: U32,
        start_sid_offset: U32,
    }

    /// FILE_GET_QUOTA_INFORMATION, up to the SID.
    struct WantedHeader {
        next_entry_offset: U32,
        sid_length: U32,
    }

    /// FILE_QUOTA_INFORMATION, up to the SID.
    struct EntryHeader {
        next_entry_offset: U32,
        sid_length: U32,
        change_time: I64,
        used: I64,
        threshold: I64,
        limit: I64,
    }
}

/// A well-formed list of FILE_GET_QUOTA_INFORMATION.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SidList<'a>(&'a [u8]);

fn parse_sid(bytes: &[u8]) -> Result<Sid> {
    let sid = Sid::parse(bytes).ok();
    sid.filter(|sid| sid.wire_len() == bytes.len())
        .ok_or(Status::INVALID_PARAMETER)
}

/// The first SID of a list, and the entries that follow.
fn split_first(list: &[u8]) -> Result<(Sid, Option<&[u8]>)> {
    let (header, rest) = split::<WantedHeader>(list)?;
    let sid = parse_sid(field(rest, 0u32, header.sid_length)?)?;
    let next = to_usize(header.next_entry_offset);
    if next == 0 {
        return Ok((sid, None));
    }
    let is_apart = next % 4 == 0 && next >= sid.wire_len().saturating_add(size_of_val(header));
    let rest = list.get(next..).filter(|_| is_apart);
    Ok((sid, Some(rest.ok_or(Status::INVALID_PARAMETER)?)))
}

impl<'a> SidList<'a> {
    fn parse(list: &'a [u8]) -> Result<Self> {
        let mut rest = Some(list);
        while let Some(entries) = rest {
            rest = split_first(entries)?.1;
        }
        Ok(Self(list))
    }

    pub fn sids(self) -> impl Iterator<Item = Sid> + 'a {
        let mut rest = Some(self.0);
        core::iter::from_fn(move || {
            let sid;
            (sid, rest) = split_first(rest?).ok()?;
            Some(sid)
        })
    }
}

/// Whose quotas a query asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection<'a> {
    Listed(SidList<'a>),
    /// Everyone's, beginning with this user's.
    From(Sid),
    /// Everyone's, from the first on.
    Restart,
    /// Everyone's, from where the last query of the open ended.
    Continue,
}

/// A QUERY_INFO for quotas (MS-SMB2 3.3.5.20.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query<'a> {
    pub selection: Selection<'a>,
    /// Whether one entry is enough.
    pub single: bool,
}

impl<'a> Query<'a> {
    pub fn parse(input: &'a [u8]) -> Result<Self> {
        let (header, buffer) = split::<QueryHeader>(input)?;
        let list = field(buffer, 0u32, header.sid_list_length)?;
        let selection = if !list.is_empty() {
            Selection::Listed(SidList::parse(list)?)
        } else if header.start_sid_length.get() != 0 {
            let start = field(buffer, header.start_sid_offset, header.start_sid_length)?;
            Selection::From(parse_sid(start)?)
        } else if header.restart_scan != 0 {
            Selection::Restart
        } else {
            Selection::Continue
        };
        Ok(Self {
            selection,
            single: header.return_single != 0,
        })
    }
}

/// The limits of a quota, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// From here on the user is warned.
    pub threshold: Option<u64>,
    pub limit: Option<u64>,
}

fn to_wire(bytes: u64) -> I64 {
    I64::new(bytes.try_into().unwrap_or(i64::MAX))
}

impl Limits {
    /// What is reported for a SID that is no user's.
    pub const UNKNOWN: Self = Self {
        threshold: Some(0),
        limit: Some(0),
    };

    fn encode(self) -> [I64; 2] {
        [self.threshold, self.limit].map(|bytes| bytes.map_or(I64::new(-1), to_wire))
    }
}

/// A writer of a list of FILE_QUOTA_INFORMATION, within a limit.
pub struct Output(Chain);

impl Output {
    pub fn new(sink: &mut impl Sink, limit: usize) -> Self {
        Self(Chain::new(sink, limit, 8))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends an entry and returns true, if it fits. It fails if not even the first does.
    pub fn push(
        &mut self,
        sink: &mut impl Sink,
        sid: &Sid,
        used: u64,
        limits: Limits,
    ) -> Result<bool> {
        let len = sid.wire_len().saturating_add(size_of::<EntryHeader>());
        if !self.0.link(sink, len)? {
            return (!self.is_empty())
                .then_some(false)
                .ok_or(Status::BUFFER_TOO_SMALL);
        }
        let [threshold, limit] = limits.encode();
        sink.put_value(&EntryHeader {
            sid_length: U32::new(narrow(sid.wire_len())?),
            used: to_wire(used),
            threshold,
            limit,
            ..EntryHeader::default()
        })?;
        sid.encode(sink).map(|()| true)
    }
}

/// What a volume does about quotas. The numbers are its FileSystemControlFlags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Off = 0,
    Tracked = 1,
    Enforced = 2,
}

/// FileFsControlInformation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    pub mode: Mode,
    pub defaults: Limits,
}

impl Control {
    pub(super) fn put(self, sink: &mut impl Sink) -> Result {
        // The fields for content indexing.
        sink.put_zeros(24)?;
        sink.put_value(&self.defaults.encode())?;
        sink.put_value(&[self.mode as u32, 0].map(U32::new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SID: [u8; 12] = [1, 1, 0, 0, 0, 0, 0, 5, 18, 0, 0, 0];

    fn words(values: &[u32]) -> Vec<u8> {
        values.iter().flat_map(|it| it.to_le_bytes()).collect()
    }

    fn listing(first_step: u32, sid_length: u32) -> Vec<u8> {
        let (first, second) = (words(&[first_step, sid_length]), words(&[0, 12]));
        [&words(&[0, 40, 0, 0])[..], &first, &SID, &second, &SID].concat()
    }

    #[test]
    fn a_list_is_checked_whole_before_it_is_used() {
        let input = listing(20, 12);
        let Selection::Listed(list) = Query::parse(&input).unwrap().selection else {
            panic!("not a list");
        };
        assert_eq!(list.sids().collect::<Vec<_>>(), [Sid::new(5, 18); 2]);
        for (step, length) in [
            (4, 12),
            (22, 12),
            (40, 12),
            (!3, 12),
            (20, 8),
            (20, 16),
            (20, !0),
        ] {
            let input = listing(step, length);
            assert_eq!(
                Query::parse(&input),
                Err(Status::INVALID_PARAMETER),
                "{step} {length}"
            );
        }
        assert!((0..input.len()).all(|len| Query::parse(&input[..len]).is_err()));
    }

    #[test]
    fn a_start_counts_before_a_restart() {
        let from = [&words(&[0x100, 0, 12, 4, 0])[..], &SID].concat();
        for (input, selection, single) in [
            (from, Selection::From(Sid::new(5, 18)), false),
            (words(&[0x101, 0, 0, 0]), Selection::Restart, true),
            (words(&[0, 0, 0, 0]), Selection::Continue, false),
        ] {
            assert_eq!(Query::parse(&input), Ok(Query { selection, single }));
        }
    }

    #[test]
    fn entries_are_aligned_and_have_minus_one_for_no_limit() {
        let (mut sink, sid) = (Vec::new(), Sid::new(5, 18));
        let limits = Limits {
            threshold: None,
            limit: Some(u64::MAX),
        };
        let mut output = Output::new(&mut sink, 108);
        let pushed = [(); 3].map(|()| output.push(&mut sink, &sid, 7, limits));
        assert_eq!(pushed, [Ok(true), Ok(true), Ok(false)]);
        assert_eq!(
            sink[..40],
            words(&[56, 12, 0, 0, 7, 0, !0, !0, !0, !0 >> 1])
        );
        assert_eq!(sink.len(), 108);
        let too_small = Output::new(&mut sink, 51).push(&mut sink, &sid, 7, limits);
        assert_eq!(too_small, Err(Status::BUFFER_TOO_SMALL));
    }
}
