// SPDX-License-Identifier: GPL-2.0

//! What a port of a device can do.

use super::bindings;
use crate::netdev::Name;

/// How a port carries RDMA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// Native InfiniBand.
    InfiniBand,
    /// InfiniBand's transport over Ethernet.
    Roce,
    /// RDMA over TCP.
    Iwarp,
}

/// A device's name and the number of one of its ports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PortId {
    /// The device's name.
    pub device: Name<64>,
    /// From 1, except on a switch.
    pub number: u32,
}

/// A port at one moment. The limits are those of `struct ib_device_attr`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Port {
    pub id: PortId,
    pub protocol: Option<Protocol>,
    pub connection_manager: bool,
    pub fast_registration: bool,
    pub active: bool,
    /// Its DMA goes through the machine's pool of bounce buffers.
    pub bounces: bool,
    pub max_fast_reg_page_list_len: u32,
    pub max_qp_wr: u32,
    pub max_cqe: u32,
    pub max_send_sge: u32,
    pub max_sge_rd: u32,
    pub max_qp_rd_atom: u32,
    pub max_qp_init_rd_atom: u32,
}

impl Port {
    /// # Safety
    ///
    /// `device` is valid for this call, and has a port `number`.
    pub(super) unsafe fn describe(device: *mut bindings::ib_device, number: u32) -> Self {
        let mut state = bindings::ib_port_state_IB_PORT_NOP;
        let extensions = bindings::ib_device_cap_flags_IB_DEVICE_MEM_MGT_EXTENSIONS as u64;
        // SAFETY: By the caller's guarantee. A registered device's attributes do not change, and
        // its name is an array of `IB_DEVICE_NAME_MAX` bytes.
        unsafe {
            let attributes = &*bindings::ib_device_attrs(device);
            bindings::ib_get_cached_port_state(device, number, &mut state);
            let protocol = if bindings::rdma_protocol_iwarp(device, number) {
                Some(Protocol::Iwarp)
            } else if bindings::rdma_protocol_roce(device, number) {
                Some(Protocol::Roce)
            } else {
                bindings::rdma_protocol_ib(device, number).then_some(Protocol::InfiniBand)
            };
            Self {
                id: PortId {
                    device: Name::read(bindings::ib_device_name(device)),
                    number,
                },
                protocol,
                connection_manager: bindings::rdma_cap_cm(device, number),
                fast_registration: attributes.device_cap_flags & extensions != 0,
                active: state == bindings::ib_port_state_IB_PORT_ACTIVE,
                bounces: bindings::ib_dma_max_mapping_size(device) != usize::MAX,
                max_fast_reg_page_list_len: attributes.max_fast_reg_page_list_len,
                max_qp_wr: unsigned(attributes.max_qp_wr),
                max_cqe: unsigned(attributes.max_cqe),
                max_send_sge: unsigned(attributes.max_send_sge),
                max_sge_rd: unsigned(attributes.max_sge_rd),
                max_qp_rd_atom: unsigned(attributes.max_qp_rd_atom),
                max_qp_init_rd_atom: unsigned(attributes.max_qp_init_rd_atom),
            }
        }
    }
}

/// A device's limits are signed in Linux 7.2.
fn unsigned(limit: impl TryInto<u32>) -> u32 {
    limit.try_into().unwrap_or(0)
}
