// SPDX-License-Identifier: GPL-2.0

//! The operations that a client can ask for (MS-FSA 2.1.5).

pub mod acl;
mod attributes;
pub mod audit;
mod breaks;
pub mod caller;
pub mod changes;
pub mod close;
pub(crate) mod closing;
pub mod compression;
pub mod copy;
pub mod create;
mod data_change;
pub mod delete;
pub mod describe;
pub mod durable;
pub mod ea;
mod io;
pub mod listing;
pub mod lock;
pub mod metadata;
pub mod offload;
pub mod persistent;
pub mod quota;
pub mod rename;
pub mod reparse;
pub mod size;
pub mod sparse;
pub mod streams;
pub mod times;
mod undo;
pub mod valid_data;
pub mod volume;
