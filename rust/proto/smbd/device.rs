// SPDX-License-Identifier: GPL-2.0

//! Whether a port of an RDMA device can carry SMB Direct, and with what queues.

use super::{credits::MAX_BUFFERS, Reason};
use crate::uapi::rdma_protocol_value;

const MIN_DEPTH: u32 = 64;
/// The deepest send queue. With the 96 entries that the RDMA core may add, a driver's ring stays
/// within 512. Some drivers take it in one contiguous allocation.
const MAX_SEND_DEPTH: u32 = 400;
/// A bounce buffer can move a few bytes across the end of a page.
const MIN_REGION_PAGES: u32 = 2;
/// Receive buffers stay mapped, and the pool of bounce buffers is small. These allow 64 credits.
const MAX_BOUNCED_BUFFERS: u16 = 72;
/// A Send gathers its header and its data.
const MIN_SEGMENTS: u32 = 2;
/// More would double every entry of irdma's send queue.
const MAX_SEGMENTS: u32 = 6;

/// The RDMA protocol of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Protocol {
    InfiniBand = rdma_protocol_value::INFINIBAND,
    Roce = rdma_protocol_value::ROCE,
    Iwarp = rdma_protocol_value::IWARP,
}

impl Protocol {
    /// The port number to listen on (MS-SMBD 1.9). iWARP shares its ports with TCP, which has 445.
    pub fn listen_port(self) -> u16 {
        match self {
            Self::InfiniBand | Self::Roce => 445,
            Self::Iwarp => 5445,
        }
    }
}

/// What one port of an RDMA device can do. The limits have the names of `struct ib_device_attr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub protocol: Option<Protocol>,
    pub connection_manager: bool,
    pub fast_registration: bool,
    pub active: bool,
    /// Its DMA goes through bounce buffers.
    pub bounces: bool,
    pub max_fast_reg_page_list_len: u32,
    pub max_qp_wr: u32,
    pub max_cqe: u32,
    pub max_send_sge: u32,
    pub max_sge_rd: u32,
    pub max_qp_rd_atom: u32,
    pub max_qp_init_rd_atom: u32,
}

/// The sizes of one connection's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    pub send_depth: u32,
    pub receive_depth: u16,
    pub segments: u32,
}

impl Device {
    /// The queues that fit the device, or why it cannot serve. The port's state plays no part.
    pub fn queues(&self) -> Result<Queues, Reason> {
        if !self.connection_manager || self.protocol.is_none() {
            return Err(Reason::NoConnectionManager);
        }
        if !self.fast_registration {
            return Err(Reason::NoFastRegistration);
        }
        if self.max_fast_reg_page_list_len == 0 {
            return Err(Reason::NoRegistrationLength);
        }
        // Both queues share one completion queue.
        let depth = self.max_qp_wr.min(self.max_cqe / 2);
        let buffers = if self.bounces {
            MAX_BOUNCED_BUFFERS
        } else {
            MAX_BUFFERS
        };
        let queues = Queues {
            send_depth: depth.min(MAX_SEND_DEPTH),
            receive_depth: u16::try_from(depth).unwrap_or(u16::MAX).min(buffers),
            segments: self.max_send_sge.min(MAX_SEGMENTS),
        };
        // iWARP reads through a region, and needs no segment list for that.
        let can_read = self.max_qp_init_rd_atom != 0
            && (self.max_sge_rd != 0 || self.protocol == Some(Protocol::Iwarp));
        let suffices = depth >= MIN_DEPTH
            && queues.segments >= MIN_SEGMENTS
            && self.max_fast_reg_page_list_len >= MIN_REGION_PAGES
            && can_read;
        suffices.then_some(queues).ok_or(Reason::DeviceLimits)
    }

    pub fn reason(&self) -> Reason {
        match self.queues() {
            Err(reason) => reason,
            Ok(_) if self.active => Reason::Ready,
            Ok(_) => Reason::PortInactive,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::smbd) const ADAPTER: Device = Device {
        protocol: Some(Protocol::InfiniBand),
        connection_manager: true,
        fast_registration: true,
        active: true,
        bounces: false,
        max_fast_reg_page_list_len: 65536,
        max_qp_wr: 32768,
        max_cqe: 4_194_303,
        max_send_sge: 30,
        max_sge_rd: 30,
        max_qp_rd_atom: 128,
        max_qp_init_rd_atom: 128,
    };

    fn changed(change: impl FnOnce(&mut Device)) -> Device {
        let mut device = ADAPTER;
        change(&mut device);
        device
    }

    #[test]
    fn each_defect_has_its_reason() {
        use Reason::*;
        for (device, reason) in [
            (ADAPTER, Ready),
            (changed(|d| d.protocol = Some(Protocol::Roce)), Ready),
            (changed(|d| d.max_fast_reg_page_list_len = 2), Ready),
            (changed(|d| d.max_fast_reg_page_list_len = 1), DeviceLimits),
            (changed(|d| d.max_sge_rd = 0), DeviceLimits),
            (changed(|d| d.active = false), PortInactive),
            (
                changed(|d| d.connection_manager = false),
                NoConnectionManager,
            ),
            (changed(|d| d.protocol = None), NoConnectionManager),
            (changed(|d| d.fast_registration = false), NoFastRegistration),
            (
                changed(|d| d.max_fast_reg_page_list_len = 0),
                NoRegistrationLength,
            ),
            (changed(|d| d.max_send_sge = 1), DeviceLimits),
            (changed(|d| d.max_qp_wr = 63), DeviceLimits),
            (changed(|d| d.max_cqe = 127), DeviceLimits),
            (changed(|d| d.max_qp_init_rd_atom = 0), DeviceLimits),
        ] {
            assert_eq!(device.reason(), reason, "{device:?}");
        }
    }

    #[test]
    fn queues_fit_the_device() {
        let sizes = |device: Device| {
            let queues = device.queues().unwrap();
            (queues.send_depth, queues.receive_depth, queues.segments)
        };
        assert_eq!(sizes(ADAPTER), (400, 288, 6));
        assert_eq!(sizes(changed(|d| d.max_send_sge = 3)), (400, 288, 3));
        assert_eq!(sizes(changed(|d| d.bounces = true)), (400, 72, 6));
        assert_eq!(sizes(changed(|d| d.max_qp_wr = 100)), (100, 100, 6));
        assert_eq!(sizes(changed(|d| d.max_cqe = 601)), (300, 288, 6));
    }

    #[test]
    fn only_iwarp_has_a_port_of_its_own() {
        let protocols = [Protocol::InfiniBand, Protocol::Roce, Protocol::Iwarp];
        assert_eq!(protocols.map(Protocol::listen_port), [445, 445, 5445]);
    }
}
