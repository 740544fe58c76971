// SPDX-License-Identifier: GPL-2.0

//! The connecting side of SMB Direct (MS-SMBD 3.1), with the sizes that Windows asks for.

use super::{fault::require, Fault, ReadDepths, Result, Transport, Verbs};
use proto::{
    smbd::{Credits, DataHeader, FlowControl, Fragment, NegotiateResponse, Reassembly},
    wire::{self, U16, U32},
    Status,
};
use serde::Serialize;
use std::{collections::VecDeque, mem};
use zerocopy::IntoBytes;

const VERSION: u16 = 0x0100;
const CREDITS: u16 = 255;
/// With the spare ones that [`Credits`] keeps.
const RECEIVES: u16 = 288;
const SEND_SIZE: u32 = 1364;
const RECEIVE_SIZE: u32 = 8192;
const MAX_MESSAGE: u32 = 1 << 20;
const MIN_FRAGMENT: u32 = 128;
const MIN_REASSEMBLED: u32 = 128 << 10;

/// What was agreed, from the client's side.
#[derive(Clone, Copy, Serialize)]
pub struct DirectParameters {
    pub credits_granted: u16,
    pub credits_requested: u16,
    pub send_size: u32,
    pub receive_size: u32,
    pub max_fragmented_size: u32,
    pub max_read_write_size: u32,
}

impl DirectParameters {
    /// MS-SMBD 3.1.5.7
    pub(super) fn parse(message: &[u8]) -> Result<Self> {
        let response: &NegotiateResponse = wire::view(message)?;
        if response.status.get() != 0 {
            return Err(Fault::Refused(Status(response.status.get())));
        }
        let is_valid = response.negotiated_version.get() == VERSION
            && response.max_receive_size.get() >= MIN_FRAGMENT
            && response.max_fragmented_size.get() >= MIN_REASSEMBLED
            && response.credits_granted.get() != 0
            && response.credits_requested.get() != 0
            && response.preferred_send_size.get() <= RECEIVE_SIZE;
        require(is_valid, "its SMB Direct parameters are out of range")?;
        Ok(Self {
            credits_granted: response.credits_granted.get(),
            credits_requested: response.credits_requested.get(),
            send_size: response.max_receive_size.get().min(SEND_SIZE),
            receive_size: response.preferred_send_size.get().max(MIN_FRAGMENT),
            max_fragmented_size: response.max_fragmented_size.get(),
            max_read_write_size: response.max_read_write_size.get(),
        })
    }

    /// The most data in one Send to the server, and in one from it.
    pub fn fragment_lens(&self) -> [usize; 2] {
        [self.send_size, self.receive_size].map(|size| size as usize - DataHeader::PADDED_LEN)
    }
}

/// A negotiated connection.
pub struct Direct {
    pub verbs: Verbs,
    pub parameters: DirectParameters,
    credits: Credits,
    reassembly: Reassembly,
    partial: Vec<u8>,
    messages: VecDeque<Vec<u8>>,
}

impl Direct {
    /// Connects `verbs`, whose route is resolved, with the buffers that [`Self::negotiate`] offers.
    pub fn connect(verbs: &mut Verbs) -> Result<ReadDepths> {
        verbs.connect(RECEIVES, [RECEIVE_SIZE, SEND_SIZE])
    }

    /// MS-SMBD 3.1.5.2
    pub fn negotiate(mut verbs: Verbs) -> Result<Self> {
        let head = [VERSION, VERSION, 0, CREDITS].map(U16::new);
        let sizes = [SEND_SIZE, RECEIVE_SIZE, MAX_MESSAGE].map(U32::new);
        verbs.send(&[head.as_bytes(), sizes.as_bytes()].concat())?;
        let parameters = DirectParameters::parse(&verbs.receive()?)?;
        let (requested, granted) = (parameters.credits_requested, parameters.credits_granted);
        Ok(Self {
            verbs,
            parameters,
            credits: Credits::connecting(requested, RECEIVES, granted),
            reassembly: Reassembly::default(),
            partial: Vec::new(),
            messages: VecDeque::new(),
        })
    }

    fn send_fragment(&mut self, flow: FlowControl, data: &[u8], remaining: usize) -> Result {
        let header = DataHeader::new(flow, data.len(), remaining)?;
        self.verbs
            .send(&[header.as_bytes(), header.padding(), data].concat())
    }

    /// MS-SMBD 3.1.5.8
    fn receive_fragment(&mut self) -> Result {
        let received = self.verbs.receive()?;
        let fragment = Fragment::parse(&received)?;
        let had_credit = self.credits.receive(&fragment).is_ok();
        require(had_credit, "it sent a message without an SMB Direct credit")?;
        if fragment.data.is_empty() {
            return Ok(());
        }
        self.reassembly.add(&fragment, MAX_MESSAGE as usize)?;
        self.partial.extend_from_slice(fragment.data);
        self.credits.release();
        if self.reassembly.is_complete() {
            require(
                self.messages.len() < CREDITS.into(),
                "it sends replies unasked",
            )?;
            self.messages.push_back(mem::take(&mut self.partial));
        }
        Ok(())
    }
}

impl Transport for Direct {
    fn send(&mut self, message: &[u8]) -> Result {
        let mut remaining = message.len();
        for data in message.chunks(self.parameters.fragment_lens()[0]) {
            let flow = loop {
                match self.credits.spend() {
                    Some(flow) => break flow,
                    None => self.receive_fragment()?,
                }
            };
            remaining -= data.len();
            self.send_fragment(flow, data, remaining)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(message) = self.messages.pop_front() {
                return Ok(message);
            }
            if self.credits.wants_message() {
                if let Some(flow) = self.credits.spend() {
                    self.send_fragment(flow, &[], 0)?;
                }
            }
            self.receive_fragment()?;
        }
    }
}
