// SPDX-License-Identifier: GPL-2.0

//! The first message in each direction (MS-SMBD 2.2.1, 2.2.2 and 3.1.5.6).

use super::{transfer::MAX_CREDITS, DataHeader};
use crate::{
    wire::{to_usize, view, U16, U32},
    Result, Status,
};

/// The time that a new connection has to negotiate (MS-SMBD 3.1.7.2).
pub const NEGOTIATE_SECONDS: i64 = 5;
/// The size of the receive that is posted for the request.
pub const NEGOTIATE_SIZE: usize = 512;

const VERSION: u16 = 0x0100;
const MIN_FRAGMENT: u32 = 128;
/// What Windows receives. A 4 KiB read then fits one Send.
const MAX_FRAGMENT: u32 = 8192;
const MIN_REASSEMBLED: u32 = 128 << 10;

wire_struct! {
    /// The first message of the connecting side.
    struct NegotiateRequest {
        min_version: U16,
        max_version: U16,
        reserved: U16,
        credits_requested: U16,
        preferred_send_size: U32,
        max_receive_size: U32,
        max_fragmented_size: U32,
    }

    /// The listening side's answer to the first message.
    pub struct NegotiateResponse {
        pub min_version: U16,
        pub max_version: U16,
        pub negotiated_version: U16,
        pub reserved: U16,
        pub credits_requested: U16,
        pub credits_granted: U16,
        pub status: U32,
        pub max_read_write_size: U32,
        pub preferred_send_size: U32,
        pub max_receive_size: U32,
        pub max_fragmented_size: U32,
    }
}

impl NegotiateResponse {
    pub fn refusal(status: Status) -> Self {
        Self {
            min_version: VERSION.into(),
            max_version: VERSION.into(),
            status: status.0.into(),
            ..Self::default()
        }
    }
}

/// The server's own limits.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// The most that one request moves by RDMA Read or Write.
    pub max_placement: u32,
    /// The largest message that it reassembles.
    pub max_message: u32,
}

/// The sizes that a connection has negotiated. Each direction has its own.
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    offer: Offer,
    send_size: u32,
    receive_size: u32,
    max_send: u32,
    pub credits_requested: u16,
}

impl Parameters {
    /// Decodes and checks a Negotiate Request. `NOT_SUPPORTED` is told to the peer in a refusal;
    /// other errors just end the connection.
    pub fn negotiate(request: &[u8], mut offer: Offer) -> Result<Self> {
        let request: &NegotiateRequest = view(request)?;
        if !(request.min_version.get()..=request.max_version.get()).contains(&VERSION) {
            return Err(Status::NOT_SUPPORTED);
        }
        if request.credits_requested.get() == 0
            || request.max_receive_size.get() < MIN_FRAGMENT
            || request.max_fragmented_size.get() < MIN_REASSEMBLED
        {
            return Err(Status::INVALID_PARAMETER);
        }
        offer.max_message = offer.max_message.max(MIN_REASSEMBLED);
        let preferred = request.preferred_send_size.get();
        Ok(Self {
            offer,
            send_size: request.max_receive_size.get().min(MAX_FRAGMENT),
            receive_size: preferred.clamp(MIN_FRAGMENT, MAX_FRAGMENT),
            max_send: request.max_fragmented_size.get(),
            credits_requested: request.credits_requested.get(),
        })
    }

    pub fn response(&self, credits_granted: u16) -> NegotiateResponse {
        NegotiateResponse {
            negotiated_version: VERSION.into(),
            credits_requested: MAX_CREDITS.into(),
            credits_granted: credits_granted.into(),
            max_read_write_size: self.offer.max_placement.into(),
            preferred_send_size: self.send_size.into(),
            max_receive_size: self.receive_size.into(),
            max_fragmented_size: self.offer.max_message.into(),
            ..NegotiateResponse::refusal(Status::SUCCESS)
        }
    }

    /// The most data that one Send carries.
    #[inline]
    pub fn fragment_len(&self) -> usize {
        to_usize(self.send_size).saturating_sub(DataHeader::PADDED_LEN)
    }

    /// The size of each posted receive.
    #[inline]
    pub fn receive_size(&self) -> usize {
        to_usize(self.receive_size)
    }

    /// The largest message that the peer reassembles.
    #[inline]
    pub fn max_send(&self) -> usize {
        to_usize(self.max_send)
    }

    /// The largest message that the peer may send.
    #[inline]
    pub fn max_receive(&self) -> usize {
        to_usize(self.offer.max_message)
    }

    #[inline]
    pub fn max_placement(&self) -> usize {
        to_usize(self.offer.max_placement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    const OFFER: Offer = Offer {
        max_placement: 8 << 20,
        max_message: 9 << 20,
    };

    fn windows() -> NegotiateRequest {
        NegotiateRequest {
            min_version: VERSION.into(),
            max_version: VERSION.into(),
            reserved: 0.into(),
            credits_requested: 255.into(),
            preferred_send_size: 1364.into(),
            max_receive_size: 8192.into(),
            max_fragmented_size: (1 << 20).into(),
        }
    }

    fn negotiate(change: impl FnOnce(&mut NegotiateRequest)) -> Result<Parameters> {
        let mut request = windows();
        change(&mut request);
        Parameters::negotiate(request.as_bytes(), OFFER)
    }

    #[test]
    fn each_direction_is_negotiated_on_its_own() {
        let parameters = negotiate(|_| ()).unwrap();
        assert_eq!(parameters.fragment_len(), 8168);
        assert_eq!(parameters.max_send(), 1 << 20);
        let expected = [
            0, 1, 0, 1, 0, 1, 0, 0, 255, 0, 7, 0, 0, 0, 0, 0, // Versions, credits and status.
            0, 0, 0x80, 0, 0, 0x20, 0, 0, 0x54, 5, 0, 0, 0, 0, 0x90, 0,
        ];
        assert_eq!(parameters.response(7).as_bytes(), expected);
    }

    #[test]
    fn fragment_sizes_stay_within_bounds() {
        let tiny = negotiate(|request| request.preferred_send_size = 0.into()).unwrap();
        assert_eq!(tiny.receive_size(), 128);
        let huge = negotiate(|request| {
            request.preferred_send_size = u32::MAX.into();
            request.max_receive_size = u32::MAX.into();
        });
        assert_eq!(huge.unwrap().receive_size(), 8192);
        assert_eq!(huge.unwrap().fragment_len(), 8168);
    }

    #[test]
    fn bad_requests_are_refused() {
        let other_version = negotiate(|request| request.min_version = 0x0101.into());
        assert_eq!(other_version.err(), Some(Status::NOT_SUPPORTED));
        for refused in [
            negotiate(|request| request.credits_requested = 0.into()),
            negotiate(|request| request.max_receive_size = 127.into()),
            negotiate(|request| request.max_fragmented_size = 131_071.into()),
            Parameters::negotiate(&windows().as_bytes()[..19], OFFER),
        ] {
            assert_eq!(refused.err(), Some(Status::INVALID_PARAMETER));
        }
    }
}
