// SPDX-License-Identifier: GPL-2.0

//! An interface's pause frames (IEEE 802.3x) and priority flow control (PFC, IEEE 802.1Qbb).

use crate::{
    kernel::records::Counters,
    netlink::{self, Attributes, Builder, Socket},
};
use serde::Serialize;

// From linux/ethtool_netlink_generated.h.
const ETHTOOL_MSG_PAUSE_GET: u8 = 21;
const ETHTOOL_A_HEADER_DEV_NAME: u16 = 2;
const ETHTOOL_A_HEADER_FLAGS: u16 = 3;
const ETHTOOL_FLAG_STATS: u32 = 4;
const ETHTOOL_A_PAUSE_HEADER: u16 = 1;
const ETHTOOL_A_PAUSE_RX: u16 = 3;
const ETHTOOL_A_PAUSE_TX: u16 = 4;
const ETHTOOL_A_PAUSE_STATS: u16 = 5;
const ETHTOOL_A_PAUSE_STAT_TX_FRAMES: u16 = 2;
const ETHTOOL_A_PAUSE_STAT_RX_FRAMES: u16 = 3;

// From linux/rtnetlink.h and linux/dcbnl.h.
const RTM_GETDCB: u16 = 78;
const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_IEEE_PFC: u16 = 2;

/// The flow control of an interface. `None` is for what the driver does not tell.
#[derive(Default, Serialize)]
pub struct FlowControl {
    /// The adapter obeys the switch's pause frames.
    pub rx_pause: Option<bool>,
    /// It sends pause frames.
    pub tx_pause: Option<bool>,
    pub pfc_priorities: Option<Vec<u8>>,
}

impl FlowControl {
    /// Also adds the counts of pause frames to `counters`.
    pub(super) fn of(interface: &str, counters: &mut Counters) -> Self {
        let mut this = Self::default();
        if let Ok(reply) = ask_ethtool(interface) {
            this.read_pause(Attributes(&reply), counters);
        }
        if let Ok(reply) = ask_dcb(interface) {
            this.read_pfc(Attributes(&reply), counters);
        }
        this
    }

    fn read_pause(&mut self, reply: Attributes, counters: &mut Counters) {
        let is_on = |kind| reply.bytes(kind).map(|value| value != [0]);
        (self.rx_pause, self.tx_pause) = (is_on(ETHTOOL_A_PAUSE_RX), is_on(ETHTOOL_A_PAUSE_TX));
        for (name, kind) in [
            ("rx_pause_frames", ETHTOOL_A_PAUSE_STAT_RX_FRAMES),
            ("tx_pause_frames", ETHTOOL_A_PAUSE_STAT_TX_FRAMES),
        ] {
            let count = reply.nest(ETHTOOL_A_PAUSE_STATS).number(kind);
            counters.extend(count.map(|count| (name.into(), count)));
        }
    }

    fn read_pfc(&mut self, reply: Attributes, counters: &mut Counters) {
        // struct ieee_pfc ends in the frames sent and those received, for each of 8 priorities.
        let pfc = reply.nest(DCB_ATTR_IEEE).bytes(DCB_ATTR_IEEE_PFC);
        let Some((&[_, enabled, ..], counts)) = pfc.and_then(<[u8]>::split_first_chunk::<8>) else {
            return;
        };
        self.pfc_priorities = Some((0..8).filter(|it| enabled & (1 << it) != 0).collect());
        for (name, counts) in ["tx_pfc_frames", "rx_pfc_frames"]
            .iter()
            .zip(counts.chunks(64))
        {
            let counts = counts.chunks(8).flat_map(<[u8; 8]>::try_from);
            let sum = counts.map(u64::from_ne_bytes).fold(0, u64::saturating_add);
            // A driver that does not count leaves zeros.
            if sum != 0 {
                counters.insert(name.to_string(), sum);
            }
        }
    }
}

fn ask_ethtool(interface: &str) -> netlink::Result<Vec<u8>> {
    let header = Builder::default()
        .text(ETHTOOL_A_HEADER_DEV_NAME, interface)
        .u32(ETHTOOL_A_HEADER_FLAGS, ETHTOOL_FLAG_STATS);
    let request = Builder::default().nest(ETHTOOL_A_PAUSE_HEADER, header);
    Socket::open_family("ethtool", 1)?.request(ETHTOOL_MSG_PAUSE_GET, &request)
}

fn ask_dcb(interface: &str) -> netlink::Result<Vec<u8>> {
    let request = Builder::default().text(DCB_ATTR_IFNAME, interface);
    // The header is a struct dcbmsg.
    Socket::route_request(RTM_GETDCB, [0, DCB_CMD_IEEE_GET, 0, 0], &request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_pause_settings_and_counts() {
        let stats = Builder::default()
            .uint(ETHTOOL_A_PAUSE_STAT_TX_FRAMES, 0)
            .uint(ETHTOOL_A_PAUSE_STAT_RX_FRAMES, 1 << 40);
        let reply = Builder::default()
            .bytes(ETHTOOL_A_PAUSE_RX, &[1])
            .bytes(ETHTOOL_A_PAUSE_TX, &[0])
            .nest(ETHTOOL_A_PAUSE_STATS, stats);
        let (mut found, mut counters) = <(FlowControl, Counters)>::default();
        found.read_pause(Attributes(reply.encoded().unwrap()), &mut counters);
        assert_eq!((found.rx_pause, found.tx_pause), (Some(true), Some(false)));
        let expected = [("rx_pause_frames", 1 << 40), ("tx_pause_frames", 0)];
        assert_eq!(counters, expected.map(|(name, n)| (name.into(), n)).into());
    }

    #[test]
    fn reads_priorities_and_sums_their_counts() {
        let mut counts = [0u64; 16];
        (counts[8 + 3], counts[8 + 7]) = (5, 2);
        let counts = counts.map(u64::to_ne_bytes).concat();
        let pfc = [&[8, 0x88, 0, 0, 0, 0, 0, 0], &counts[..]].concat();
        let ieee = Builder::default().bytes(DCB_ATTR_IEEE_PFC, &pfc);
        let reply = Builder::default().nest(DCB_ATTR_IEEE, ieee);
        let (mut found, mut counters) = <(FlowControl, Counters)>::default();
        found.read_pfc(Attributes(reply.encoded().unwrap()), &mut counters);
        assert_eq!(found.pfc_priorities, Some(vec![3, 7]));
        assert_eq!(counters, [("rx_pfc_frames".into(), 7)].into());
    }
}
