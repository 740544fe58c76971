// SPDX-License-Identifier: GPL-2.0

//! The security trailer at the end of a packet (MS-RPCE 2.2.2.11), and protected calls.

use super::pdu::{self, Header};
use crate::auth::context::{Coverage, Protection, Provider};
use std::ops::Range;

pub const TRAILER: usize = 8;
const BODY_ALIGNMENT: usize = 16;

pub const SPNEGO: u8 = 9;
pub const NTLM: u8 = 10;
pub const KERBEROS: u8 = 16;
pub const INTEGRITY: u8 = 5;
pub const PRIVACY: u8 = 6;

/// The fields that are the same in each trailer of a connection.
#[derive(Clone, Copy, PartialEq)]
pub struct Trailer {
    pub provider: u8,
    pub level: u8,
    pub context: [u8; 4],
}

/// Where a packet that has a token is divided.
pub struct Layout {
    pub trailer: Trailer,
    /// The end of the body without its padding, and with it.
    pub body_end: usize,
    padded_end: usize,
    pub token: usize,
}

impl Layout {
    pub fn of(header: &Header, packet: &[u8]) -> Option<Self> {
        let token = packet.len().checked_sub(header.token_length)?;
        let padded_end = token.checked_sub(TRAILER)?;
        let [provider, level, padding, _, context @ ..] =
            *packet[padded_end..].first_chunk::<TRAILER>()?;
        let body_end = padded_end.checked_sub(padding.into())?;
        (header.token_length != 0 && body_end >= pdu::HEADER).then_some(Self {
            trailer: Trailer {
                provider,
                level,
                context,
            },
            body_end,
            padded_end,
            token,
        })
    }
}

impl Trailer {
    /// None if we lack the provider, or the level is too low.
    pub fn provider(self) -> Option<Provider> {
        let provider = match self.provider {
            SPNEGO => Provider::Spnego,
            NTLM => Provider::Ntlm,
            KERBEROS => Provider::Kerberos,
            _ => return None,
        };
        matches!(self.level, INTEGRITY | PRIVACY).then_some(provider)
    }

    /// Appends the padding and itself, and counts a token that is still to come.
    fn append(self, packet: &mut Vec<u8>, padding: usize, token_size: usize) -> Option<()> {
        packet.resize(packet.len() + padding, 0);
        packet.extend([self.provider, self.level, padding as u8, 0]);
        packet.extend(self.context);
        let length = u16::try_from(packet.len() + token_size).ok()?;
        packet[8..10].copy_from_slice(&length.to_le_bytes());
        packet[10..12].copy_from_slice(&(token_size as u16).to_le_bytes());
        Some(())
    }

    /// Adds a token of the logon to a packet that binds.
    pub fn attach(self, mut packet: Vec<u8>, token: &[u8]) -> Option<Vec<u8>> {
        if !token.is_empty() {
            let padding = packet.len().next_multiple_of(4) - packet.len();
            self.append(&mut packet, padding, token.len())?;
            packet.extend(token);
        }
        Some(packet)
    }
}

/// Protects the calls of one connection.
pub struct Channel {
    pub trailer: Trailer,
    pub signs_header: bool,
    pub protection: Protection,
}

impl Channel {
    fn coverage(&self, body: Range<usize>) -> Coverage {
        Coverage {
            body,
            is_sealed: self.trailer.level == PRIVACY,
            signs_header: self.signs_header,
        }
    }

    fn token_size(&self) -> usize {
        self.protection.token_size(self.trailer.level == PRIVACY)
    }

    /// What protection adds to a fragment whose stub data needs no padding.
    pub fn overhead(&self) -> usize {
        TRAILER + self.token_size()
    }

    pub fn protect(&mut self, mut packet: Vec<u8>) -> Option<Vec<u8>> {
        let stub = packet.len().checked_sub(pdu::RESPONSE_HEADER)?;
        let padding = stub.next_multiple_of(BODY_ALIGNMENT) - stub;
        let coverage = self.coverage(pdu::RESPONSE_HEADER..packet.len() + padding);
        self.trailer
            .append(&mut packet, padding, self.token_size())?;
        let token = self.protection.protect(&mut packet, &coverage)?;
        packet.extend(token);
        Some(packet)
    }

    /// Returns the stub data, which begins at `start`; None unless the packet is genuine.
    pub fn open<'a>(
        &mut self,
        header: &Header,
        packet: &'a mut [u8],
        start: usize,
    ) -> Option<&'a [u8]> {
        let layout = Layout::of(header, packet)?;
        if layout.trailer != self.trailer || layout.body_end < start {
            return None;
        }
        let (packet, token) = packet.split_at_mut(layout.token);
        let coverage = self.coverage(start..layout.padded_end);
        self.protection.open(packet, &coverage, token)?;
        Some(&packet[start..layout.body_end])
    }
}
