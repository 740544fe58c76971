// SPDX-License-Identifier: GPL-2.0

//! How many RDMA Reads may be in flight in each direction (MS-SMBD appendix A).

use super::{Device, Protocol};

/// The server never has more reads than this posted.
const MAX_READS: u8 = 32;

/// The RDMA Read depths, from the server's side, as the connection manager reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadDepths {
    /// ORD: reads by the server.
    pub initiator: u8,
    /// IRD: reads by the peer.
    pub responder: u8,
}

/// The IRD/ORD Negotiate Header.
type Header = [u8; 8];

/// What a peer's header says.
struct Offered {
    ird: u32,
    ord: u32,
    is_big_endian: bool,
}

impl Offered {
    /// Peers differ in byte order. The one that gives the smaller numbers is theirs.
    fn parse(&[i0, i1, i2, i3, o0, o1, o2, o3]: &Header) -> Self {
        let fields = [[i0, i1, i2, i3], [o0, o1, o2, o3]];
        let big = fields.map(u32::from_be_bytes);
        let little = fields.map(u32::from_le_bytes);
        let is_big_endian = big.iter().max() <= little.iter().max();
        let [ird, ord] = if is_big_endian { big } else { little };
        Self {
            ird,
            ord,
            is_big_endian,
        }
    }

    /// The reply has the depths from the peer's side too (MS-SMBD 6.2).
    fn answer(&self, depths: ReadDepths) -> Header {
        let (ird, ord) = (depths.initiator, depths.responder);
        if self.is_big_endian {
            [0, 0, 0, ird, 0, 0, 0, ord]
        } else {
            [ird, 0, 0, 0, ord, 0, 0, 0]
        }
    }
}

impl ReadDepths {
    /// The depths to accept these with and the private data of the reply, or `None` to reject.
    pub fn accept(self, private_data: &[u8], device: &Device) -> Option<(Self, Option<Header>)> {
        let ours = Self {
            initiator: MAX_READS,
            responder: MAX_READS,
        };
        let ours = ours.limit(device.max_qp_init_rd_atom, device.max_qp_rd_atom);
        if device.protocol != Some(Protocol::Iwarp) {
            let mut depths = ours.limit(self.initiator.into(), self.responder.into());
            // mlx4 and mlx5 round it up to a power of two, and would then overrun the peer.
            depths.initiator = 1u8.checked_shl(depths.initiator.checked_ilog2()?)?;
            return Some((depths, None));
        }
        // Drivers report 0 for a depth that they have not learned.
        let stated = |depth: u8| if depth == 0 { u32::MAX } else { depth.into() };
        let (initiator, responder) = (stated(self.initiator), stated(self.responder));
        let Some(header) = private_data.first_chunk().map(Offered::parse) else {
            return Some((ours.limit(initiator, responder), None));
        };
        let depths = match (header.ird, header.ord) {
            // Two zeros are only padding, and no header.
            (0, 0) => ours.limit(initiator, responder),
            // This peer takes no Read, so its large writes would fail. Without RDMA they work.
            (0, _) => return None,
            // The header's IRD goes first: irdma can report 1 whatever the peer takes, and each
            // driver keeps to the IRD of RFC 6581 by itself. A client has no use for Reads, so
            // its ORD may be 0, but the handshake of RFC 6581 can end with an empty one.
            (ird, ord) => ours.limit(ird, ord.min(responder).max(1)),
        };
        Some((depths, Some(header.answer(depths))))
    }

    /// How many chunks of a transfer may be read at once. On iWARP each is one RDMA Read, and
    /// irdma does not hold them to the depth that a connection is accepted with.
    pub fn read_chunks(self, device: &Device) -> u32 {
        match device.protocol {
            Some(Protocol::Iwarp) => self.initiator.into(),
            _ => MAX_READS.into(),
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
    }

    #[test]
    fn a_peer_that_never_reads_is_accepted() {
        for offer in [depths(16, 0), depths(0, 0), depths(32, 32)] {
            let accepted = offer.accept(&[0, 0, 0, 16, 0, 0, 0, 0], &IWARP);
            assert_eq!(
                accepted,
                Some((depths(16, 1), Some([0, 0, 0, 16, 0, 0, 0, 1])))
            );
            let accepted = offer.accept(&[16, 0, 0, 0, 0, 0, 0, 0], &IWARP);
            assert_eq!(
                accepted,
                Some((depths(16, 1), Some([16, 0, 0, 0, 1, 0, 0, 0])))
            );
        }
    }

    #[test]
    fn a_header_of_zeros_states_nothing() {
        let accepted = depths(8, 2).accept(&[0; 8], &IWARP);
        assert_eq!(
            accepted,
            Some((depths(8, 2), Some([0, 0, 0, 8, 0, 0, 0, 2])))
        );
    }

    #[test]
    fn a_depth_that_an_adapter_would_round_up_is_rounded_down() {
        for (offered, expected) in [(1, 1), (3, 2), (15, 8), (16, 16), (31, 16)] {
            let accepted = depths(offered, 3).accept(&[], &ADAPTER);
            assert_eq!(accepted, Some((depths(expected, 3), None)));
        }
    }

    /// It reports depths of its own, and counts four bytes too many as private data.
    #[test]
    fn requests_as_irdma_reports_them_are_understood() {
        let accepted = depths(127, 0).accept(&[0xcc; 4], &IWARP);
        assert_eq!(accepted, Some((depths(32, 32), None)));
        let header = [0, 0, 0, 16, 0, 0, 0, 0, 0xcc, 0xcc, 0xcc, 0xcc];
        let accepted = depths(1, 0).accept(&header, &IWARP);
        assert_eq!(
            accepted,
            Some((depths(16, 1), Some([0, 0, 0, 16, 0, 0, 0, 1])))
        );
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

    #[test]
    fn iwarp_reads_stay_within_the_agreed_depth() {
        assert_eq!(depths(4, 1).read_chunks(&IWARP), 4);
        assert_eq!(depths(4, 1).read_chunks(&ADAPTER), 32);
    }
}
