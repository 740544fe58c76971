// SPDX-License-Identifier: GPL-2.0

//! The client on whose behalf a file is opened.

use crate::{
    bytes::Bytes,
    identity::Identity,
    services::Meter,
    state::{store::Store, table::OpenTable},
    tree::Tree,
};
use kernel::sync::Arc;

/// A client that opens a file. Later operations on the open need only the open.
pub struct Caller<'a> {
    /// The store that has the file.
    pub store: &'a Arc<Store>,
    /// The share, and the credentials and the token under which it is used.
    pub tree: &'a Arc<Tree>,
    /// The user who has logged on. The share may act as another.
    pub user: Arc<Identity>,
    /// The table that gets the open. It has the client's GUID.
    pub opens: &'a Arc<OpenTable>,
    /// The most opens that this table may have.
    pub max_opens: usize,
    /// Counts the refusals for that limit.
    pub meter: &'a dyn Meter,
    /// The client's count of its failed channels (MS-SMB2 3.3.5.2.10).
    pub channel_sequence: u16,
    /// Whether the server offers leases.
    pub may_lease: bool,
    /// Whether the server offers durable opens.
    pub may_be_durable: bool,
    /// Whose the open is, for its record. It is `None` unless the open is to be persistent.
    pub record_owner: Option<Arc<Bytes>>,
}
