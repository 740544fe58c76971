// SPDX-License-Identifier: GPL-2.0

//! How many RDMA Reads may be in flight in each direction (MS-SMBD appendix A).

use super::{Device, Protocol};

/// The server never has more reads than this posted.
pub(super) const MAX_READS: u8 = 32;

/// From the server's side, as the connection manager reports a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadDepths {
    /// ORD: reads by the server.
    pub initiator: u8,
    /// IRD: reads by the peer.
    pub responder: u8,
}

/// The IRD/ORD Negotiate Header.
type Header = [u8; 8];

impl ReadDepths {
    /// The depths to accept these with and the private data of the reply, or `None` to reject.
    pub fn accept(self, private_data: &[u8], device: &Device) -> Option<(Self, Option<Header>)> {
        let ours = Self {
            initiator: MAX_READS,
            responder: MAX_READS,
        };
        let ours = ours.limit(device.max_qp_init_rd_atom, device.max_qp_rd_atom);
        if device.protocol != Some(Protocol::Iwarp) {
            let depths = ours.limit(self.initiator.into(), self.responder.into());
            return (depths.initiator != 0).then_some((depths, None));
        }
        // Without RFC 6581 the connection manager learns no depths.
        let stated = |depth: u8| if depth == 0 { u32::MAX } else { depth.into() };
        let depths = ours.limit(stated(self.initiator), stated(self.responder));
        let Some(header) = private_data.first_chunk() else {
            return Some((depths, None));
        };
        let (depths, reply) = depths.answer(*header);
        (depths.initiator != 0 && depths.responder != 0).then_some((depths, Some(reply)))
    }

    /// Peers differ in byte order. The one that gives the smaller numbers is theirs.
    fn answer(self, [i0, i1, i2, i3, o0, o1, o2, o3]: Header) -> (Self, Header) {
        let fields = [[i0, i1, i2, i3], [o0, o1, o2, o3]];
        let [big, little] = [
            fields.map(u32::from_be_bytes),
            fields.map(u32::from_le_bytes),
        ];
        let is_big = big.iter().max() <= little.iter().max();
        let [ird, ord] = if is_big { big } else { little };
        let depths = self.limit(ird, ord);
        let (ird, ord) = (depths.initiator, depths.responder);
        match is_big {
            true => (depths, [0, 0, 0, ird, 0, 0, 0, ord]),
            false => (depths, [ird, 0, 0, 0, ord, 0, 0, 0]),
        }
    }

    fn limit(self, initiator: u32, responder: u32) -> Self {
        let least = |depth: u8, limit| depth.min(u8::try_from(limit).unwrap_or(u8::MAX));
        Self {
            initiator: least(self.initiator, initiator),
            responder: least(self.responder, responder),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::smbd::device::tests::ADAPTER;

    const IWARP: Device = Device {
        protocol: Some(Protocol::Iwarp),
        ..ADAPTER
    };

    fn depths(initiator: u8, responder: u8) -> ReadDepths {
        ReadDepths {
            initiator,
            responder,
        }
    }

    #[test]
    fn each_depth_is_the_least_of_its_own_attribute_the_offer_and_our_limit() {
        for (initiator, responder, offer, expected) in [
            (4, 16, depths(255, 255), depths(4, 16)),
            (16, 4, depths(255, 255), depths(16, 4)),
            (16, 16, depths(2, 0), depths(2, 0)),
            (256, 256, depths(255, 255), depths(32, 32)),
        ] {
            let device = Device {
                max_qp_init_rd_atom: initiator,
                max_qp_rd_atom: responder,
                ..ADAPTER
            };
            // InfiniBand pads absent private data with zeros.
            assert_eq!(offer.accept(&[0; 56], &device), Some((expected, None)));
        }
    }

    #[test]
    fn a_peer_that_cannot_be_read_from_is_rejected() {
        assert_eq!(depths(0, 8).accept(&[], &ADAPTER), None);
        assert_eq!(depths(8, 8).accept(&[0, 0, 0, 0, 0, 0, 0, 1], &IWARP), None);
        assert_eq!(depths(8, 8).accept(&[0, 0, 0, 1, 0, 0, 0, 0], &IWARP), None);
    }

    #[test]
    fn the_header_may_be_absent() {
        for (offer, expected) in [(depths(8, 1), depths(8, 1)), (depths(0, 0), depths(32, 32))] {
            assert_eq!(offer.accept(&[1; 7], &IWARP), Some((expected, None)));
        }
    }

    #[test]
    fn the_header_is_answered_in_its_byte_order() {
        for (request, expected, reply) in [
            (
                &[0, 0, 0, 16, 0, 0, 0, 1][..],
                depths(16, 1),
                [0, 0, 0, 16, 0, 0, 0, 1],
            ),
            (
                &[16, 0, 0, 0, 1, 0, 0, 0],
                depths(16, 1),
                [16, 0, 0, 0, 1, 0, 0, 0],
            ),
            (
                &[0, 0, 1, 0, 0, 0, 1, 0, 9, 9],
                depths(32, 32),
                [0, 0, 0, 32, 0, 0, 0, 32],
            ),
        ] {
            let accepted = depths(0, 0).accept(request, &IWARP);
            assert_eq!(accepted, Some((expected, Some(reply))));
        }
    }
}
