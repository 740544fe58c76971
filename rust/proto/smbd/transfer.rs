// SPDX-License-Identifier: GPL-2.0

//! Data Transfer messages and their reassembly (MS-SMBD 2.2.3 and 3.1.5.8).

use crate::{
    wire::{field, narrow, to_usize, view, U16, U32},
    Result, Status,
};

/// The credits that the server asks for, and the most that it grants without its spare buffers.
pub(super) const MAX_CREDITS: u16 = 255;
const RESPONSE_REQUESTED: u16 = 0x0001;

/// The flow control fields of a Data Transfer message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowControl {
    /// This many receives are posted before the message is sent.
    pub granted: u16,
    /// The message asks for a response.
    pub probe: bool,
}

wire_struct! {
    /// The header of a Data Transfer message.
    pub struct DataHeader {
        credits_requested: U16,
        credits_granted: U16,
        flags: U16,
        reserved: U16,
        remaining_data_length: U32,
        data_offset: U32,
        data_length: U32,
    }
}

impl DataHeader {
    /// Where the data starts in what the server sends.
    pub const PADDED_LEN: usize = 24;

    /// The header for `len` bytes of a message, after which `remaining` are still to come.
    #[inline]
    pub fn new(flow: FlowControl, len: usize, remaining: usize) -> Result<Self> {
        let offset = if len == 0 { 0 } else { Self::PADDED_LEN };
        Ok(Self {
            credits_requested: MAX_CREDITS.into(),
            credits_granted: flow.granted.into(),
            flags: if flow.probe { RESPONSE_REQUESTED } else { 0 }.into(),
            reserved: 0.into(),
            remaining_data_length: U32::new(narrow(remaining)?),
            data_offset: U32::new(narrow(offset)?),
            data_length: U32::new(narrow(len)?),
        })
    }

    /// What goes between the header and the data.
    #[inline]
    pub fn padding(&self) -> &'static [u8] {
        match self.data_length.get() {
            0 => &[],
            _ => &[0; Self::PADDED_LEN - size_of::<Self>()],
        }
    }
}

/// A received Data Transfer message.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    pub(super) credits_requested: u16,
    pub(super) flow: FlowControl,
    remaining: usize,
    pub data: &'a [u8],
}

impl<'a> Fragment<'a> {
    #[inline]
    pub fn parse(message: &'a [u8]) -> Result<Self> {
        let header: &DataHeader = view(message)?;
        if header.credits_requested.get() == 0 || header.data_offset.get() % 8 != 0 {
            return Err(Status::INVALID_PARAMETER);
        }
        Ok(Self {
            credits_requested: header.credits_requested.get(),
            flow: FlowControl {
                granted: header.credits_granted.get(),
                probe: header.flags.get() & RESPONSE_REQUESTED != 0,
            },
            remaining: to_usize(header.remaining_data_length),
            data: field(message, header.data_offset, header.data_length)?,
        })
    }

    /// The length of its data and of all that is to follow.
    #[inline]
    pub fn rest_of_message(&self) -> usize {
        self.data.len().saturating_add(self.remaining)
    }
}

/// A check that the fragments with data add up to the message that the first one announced.
#[derive(Clone, Debug, Default)]
pub struct Reassembly {
    remaining: usize,
}

impl Reassembly {
    /// If `fragment` starts a message, returns the length of that, which is at most `limit`.
    #[inline]
    pub fn add(&mut self, fragment: &Fragment<'_>, limit: usize) -> Result<Option<usize>> {
        let len = fragment.rest_of_message();
        let starts = self.is_complete();
        if starts && len > limit || !starts && len != self.remaining {
            return Err(Status::INVALID_PARAMETER);
        }
        self.remaining = fragment.remaining;
        Ok(starts.then_some(len))
    }

    #[inline]
    pub fn is_complete(&self) -> bool {
        self.remaining == 0
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    pub(in crate::smbd) fn encode(flow: FlowControl, data: &[u8], remaining: usize) -> Vec<u8> {
        let header = DataHeader::new(flow, data.len(), remaining).unwrap();
        [header.as_bytes(), header.padding(), data].concat()
    }

    fn add(reassembly: &mut Reassembly, len: usize, remaining: usize) -> Result<Option<usize>> {
        let message = encode(FlowControl::default(), &vec![1; len], remaining);
        reassembly.add(&Fragment::parse(&message).unwrap(), 1000)
    }

    #[test]
    fn data_is_padded_and_an_empty_message_is_not() {
        let flow = FlowControl {
            granted: 3,
            probe: true,
        };
        let empty = [255, 0, 3, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(encode(flow, &[], 0), empty);
        let tail = [5, 0, 0, 0, 24, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 7, 8];
        assert_eq!(encode(flow, &[7, 8], 5)[8..], tail);
    }

    #[test]
    fn malformed_headers_are_refused() {
        let good = encode(FlowControl::default(), &[1; 16], 0);
        for (position, value) in [(0, 0), (12, 20), (12, 32), (16, 17), (19, 0xff)] {
            let mut message = good.clone();
            message[position] = value;
            assert!(Fragment::parse(&message).is_err(), "{position} = {value}");
        }
        assert!(Fragment::parse(&good[..19]).is_err());
    }

    #[test]
    fn fragments_must_add_up() {
        assert!(add(&mut Reassembly::default(), 1, 1000).is_err());
        for (len, remaining) in [(10, 0), (10, 81), (91, 0)] {
            let mut reassembly = Reassembly::default();
            assert_eq!(add(&mut reassembly, 10, 90), Ok(Some(100)));
            assert!(add(&mut reassembly, len, remaining).is_err());
        }
    }

    #[test]
    fn any_split_reassembles_to_the_announced_length() {
        let (mut random, mut reassembly) = (fastrand::Rng::with_seed(1), Reassembly::default());
        for _ in 0..500 {
            let mut left = random.usize(1..=1000);
            let mut announced = Some(left);
            while left != 0 {
                let len = random.usize(1..=left);
                left -= len;
                assert_eq!(add(&mut reassembly, len, left), Ok(announced.take()));
                assert_eq!(reassembly.is_complete(), left == 0);
            }
        }
    }
}
