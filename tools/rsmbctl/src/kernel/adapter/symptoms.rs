// SPDX-License-Identifier: GPL-2.0

//! Says in plain words what the counters of adapters tell of a slow or lossy fabric.

use crate::kernel::records::Counters;
use serde::Serialize;
use Sign::*;

/// What a counter points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    Loss,
    Damage,
    Congestion,
    Pause,
    NoReceive,
}

impl Sign {
    pub fn advice(self) -> &'static str {
        match self {
            Loss => "Lost packets slow RDMA far more than TCP. Check that both ends and every switch have the same MTU and, for RoCE, the same flow control.",
            Damage => "Damaged packets and a link that fails point to the cable, the transceiver or the switch port.",
            Congestion => "Congestion control slows senders before packets are lost. Many marks mean that a link on the path is full.",
            Pause => "Pauses prevent loss. Many of them mean that the side that asks cannot keep up: look for a slower link, or a PCIe slot with too few lanes.",
            NoReceive => "SMB Direct's credits should prevent a lack of receive buffers. Look for another program that uses the adapter, or report it.",
        }
    }
}

/// Each meaning with the names that drivers have for it. No name has two meanings.
///
/// The names are in the drivers' source, except ionic's, which its firmware supplies. qedr and siw
/// have no such counters. The counts of pause frames come from `FlowControl`.
#[rustfmt::skip]
const MEANINGS: &[(Sign, &str, &[&str])] = &[
    (Loss, "times that packets were sent again because no acknowledgement came", &[
        "local_ack_timeout_err", "roce_adp_retrans", "sq_num_to", "RTO", "tx_rdma_ack_timeout"]),
    (Loss, "times that packets were sent again", &[
        "RetransSegs", "ip4RetransSegs", "ip6RetransSegs", "tx_rdma_retx_pkts", "completer_retry_err"]),
    (Loss, "times that a peer reported a gap in the packets from here", &[
        "packet_seq_err", "sq_num_oos", "Nak Sequence Error", "req_rx_pkt_seq_err", "rcvd_seq_err"]),
    (Loss, "times that a peer's packets arrived with a gap or out of order", &[
        "out_of_sequence", "rq_num_oos", "Rcvd Out of order packets", "resp_rx_outouf_seq", "out_of_seq_request"]),
    (Loss, "times that a part of the answer to an RDMA Read went missing", &[
        "implied_nak_seq_err", "Nak Sequence Error Implied", "req_rx_impl_nak_seq_err"]),
    (Loss, "packets that a peer sent again although they had arrived", &[
        "duplicate_request", "rq_num_dup", "resp_rx_dup_request"]),
    (Loss, "connections given up because the peer did not answer", &[
        "req_transport_retries_exceeded", "max_retry_exceeded", "sq_num_tree", "req_tx_retry_excd_err", "retry_exceeded_err"]),
    (Loss, "incoming packets that the adapter dropped", &[
        "rx_roce_discards", "ip4InDiscards", "ip6InDiscards"]),
    (Loss, "outgoing packets that the adapter dropped", &[
        "tx_roce_discards", "port_xmit_discards", "send_err"]),
    (Damage, "packets that arrived damaged", &[
        "rx_icrc_encapsulated", "rx_roce_errors", "CRC errors", "InProtoErrors", "port_rcv_errors"]),
    (Damage, "errors in the signal on the cable", &["symbol_error"]),
    (Damage, "times that the link had to recover from errors", &["link_error_recovery"]),
    (Damage, "times that the link went down", &["link_downed"]),
    (Congestion, "packets that a congested switch marked on their way here", &[
        "np_ecn_marked_roce_packets", "RxECNMrkd", "rx_rdma_ecn_pkts"]),
    (Congestion, "times that this adapter told a peer to slow down", &[
        "np_cnp_sent", "np_cnp_pkts", "cnpSent", "tx_rdma_cnp_pkts"]),
    (Congestion, "times that a peer told this adapter to slow down", &[
        "rp_cnp_handled", "cnpHandled", "rx_rdma_cnp_pkts"]),
    (Congestion, "times that this adapter was told to slow down and did not, as when its congestion control is off", &[
        "rp_cnp_ignored", "cnpIgnored"]),
    (Pause, "times that the switch told this adapter to pause or to go on", &["rx_pause_frames", "rx_pfc_frames"]),
    (Pause, "times that this adapter told the switch to pause or to go on", &["tx_pause_frames", "tx_pfc_frames"]),
    (Pause, "clock ticks in which data waited for the link", &["port_xmit_wait"]),
    (NoReceive, "messages for which a peer had no receive buffer", &[
        "rnr_nak_retry_err", "sq_num_rnr", "RNR received", "req_rx_rnr_retry_err", "rcvd_rnr_err"]),
    (NoReceive, "messages for which this machine had no receive buffer", &[
        "out_of_buffer", "rq_num_rnr", "RNR sent", "resp_rx_outof_buf", "send_rnr_err"]),
    (NoReceive, "connections given up because the peer had no receive buffer", &[
        "req_rnr_retries_exceeded", "sq_num_rree", "retry_rnr_exceeded_err"]),
];

/// A counter that is not zero, and that explains loss or slowness.
#[derive(Serialize)]
pub struct Symptom {
    pub counter: String,
    pub value: u64,
    pub sign: Sign,
    pub meaning: &'static str,
}

pub fn symptoms(counters: &Counters) -> Vec<Symptom> {
    let of_meaning = |&(sign, meaning, names): &(Sign, &'static str, &'static [&'static str])| {
        names.iter().filter_map(move |&name| {
            Some(Symptom {
                counter: name.into(),
                value: *counters.get(name).filter(|&&value| value != 0)?,
                sign,
                meaning,
            })
        })
    };
    MEANINGS.iter().flat_map(of_meaning).collect()
}

/// Every driver that counts packets lost on the way has one of these. irdma's `RetransSegs` counts
/// for iWARP alone, and is there on RoCE too, so it proves nothing.
pub(super) fn can_show_loss(counters: &Counters) -> bool {
    let names = [
        "out_of_sequence",
        "rq_num_oos",
        "Rcvd Out of order packets",
        "ip4RetransSegs",
        "resp_rx_outouf_seq",
        "out_of_seq_request",
    ];
    names.iter().any(|&name| counters.contains_key(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn counters(names: &str, value: u64) -> Counters {
        names.split(", ").map(|name| (name.into(), value)).collect()
    }

    #[test]
    #[rustfmt::skip]
    fn explains_the_counters_of_each_driver() {
        for (driver, sign, names) in [
            ("mlx4", Loss, "sq_num_to, sq_num_oos, rq_num_oos, rq_num_dup, sq_num_tree"),
            ("mlx4", NoReceive, "sq_num_rnr, rq_num_rnr, sq_num_rree"),
            ("mlx5", Loss, "local_ack_timeout_err, packet_seq_err, out_of_sequence, implied_nak_seq_err"),
            ("mlx5", Congestion, "np_ecn_marked_roce_packets, np_cnp_sent, rp_cnp_handled, rp_cnp_ignored"),
            ("irdma", Loss, "RetransSegs, RTO, Nak Sequence Error, Rcvd Out of order packets"),
            ("irdma", Congestion, "RxECNMrkd, cnpSent, cnpHandled, cnpIgnored"),
            ("bnxt_re", Loss, "max_retry_exceeded, rx_roce_discards, tx_roce_discards"),
            ("bnxt_re", Congestion, "np_cnp_pkts"),
            ("cxgb4", Loss, "ip4RetransSegs, ip6RetransSegs"),
            ("ionic", Loss, "tx_rdma_retx_pkts, req_rx_pkt_seq_err, resp_rx_outouf_seq"),
            ("ionic", Congestion, "rx_rdma_ecn_pkts, rx_rdma_cnp_pkts, tx_rdma_cnp_pkts"),
            ("rxe", Loss, "completer_retry_err, rcvd_seq_err, out_of_seq_request, retry_exceeded_err"),
            ("InfiniBand", Damage, "symbol_error, link_error_recovery, port_rcv_errors"),
            ("Ethernet", Pause, "rx_pause_frames, tx_pause_frames, rx_pfc_frames, tx_pfc_frames"),
        ] {
            let given = counters(names, 3);
            let explained = symptoms(&given).into_iter().filter(|it| it.sign == sign);
            let explained: Counters = explained.map(|it| (it.counter, it.value)).collect();
            assert_eq!(explained, given, "{driver}");
            assert!(symptoms(&counters(names, 0)).is_empty());
        }
    }

    #[test]
    fn traffic_is_no_symptom() {
        let traffic = "rx_write_requests, ip4InSegs, OutSegs, sent_pkts, port_rcv_data";
        assert!(symptoms(&counters(traffic, 9)).is_empty());
    }

    #[test]
    fn an_adapter_without_sequence_counters_cannot_vouch_for_the_fabric() {
        assert!(!can_show_loss(&counters(
            "RetransSegs, ip4InDiscards, cnpSent",
            0
        )));
        assert!(can_show_loss(&counters("rq_num_oos", 0)));
    }

    #[test]
    fn no_name_has_two_meanings() {
        let mut seen = BTreeSet::new();
        let mut names = MEANINGS.iter().flat_map(|(_, _, names)| *names);
        assert_eq!(names.find(|name| !seen.insert(**name)), None);
    }
}
