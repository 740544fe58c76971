// SPDX-License-Identifier: GPL-2.0

//! The stand-in for `smbdirect` without `CONFIG_RSMBD_SMBDIRECT`.

use crate::message::{Arrival, Outgoing};
use core::net::SocketAddr;
use kapi::buffer::{Buffer, Payload, Pool};
use kernel::{prelude::*, sync::Arc};
use proto::smb2::Descriptor;

/// An SMB Direct link, of which this build has none.
pub enum Link {}

impl Link {
    pub(crate) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        match *self {}
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        match *self {}
    }

    pub(crate) fn max_send(&self) -> usize {
        match *self {}
    }

    pub(crate) fn max_placement(&self) -> usize {
        match *self {}
    }

    pub(crate) async fn watch(&self) {
        match *self {}
    }

    pub(crate) fn try_receive(&self, _allowed: usize) -> Result<Arrival> {
        match *self {}
    }

    pub(crate) fn give_up_receiving(&self, _error: Error) {
        match *self {}
    }

    pub(crate) fn set_cork(&self, _is_corked: bool) {
        match *self {}
    }

    pub(crate) fn try_push_copy(&self, _descriptors: &[Descriptor], _payload: &Payload) -> bool {
        match *self {}
    }

    pub(crate) async fn send(&self, _message: Outgoing) -> Result {
        match *self {}
    }

    pub(crate) fn sent(&self) -> u64 {
        match *self {}
    }

    pub(crate) fn delivered(&self) -> u64 {
        match *self {}
    }

    pub(crate) async fn push(&self, _descriptors: &[Descriptor], _payload: Payload) -> Result {
        match *self {}
    }

    pub(crate) async fn pull(&self, _descriptors: &[Descriptor], _len: usize) -> Result<Buffer> {
        match *self {}
    }

    pub(crate) fn shut_down(&self) {
        match *self {}
    }
}
