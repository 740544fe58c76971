// SPDX-License-Identifier: GPL-2.0

//! What the exchanges of one connection share.

use super::parked::ParkedRequests;
use crate::{
    connection::Connection,
    error::Result,
    session::{SessionTable, Sessions},
};
use kapi::task::Spawner;
use kernel::{prelude::*, sync::Arc};

/// One connection, as its exchanges see it.
#[pin_data]
pub(crate) struct Context {
    pub(crate) table: Arc<SessionTable>,
    /// All of the server's, of which a request may bind any.
    pub(super) sessions: Arc<Sessions>,
    /// Runs the task that watches `parked`.
    pub(super) spawner: Spawner,
    #[pin]
    pub(super) parked: ParkedRequests,
}

impl Context {
    pub(crate) fn new(
        connection: Arc<Connection>,
        sessions: Arc<Sessions>,
        spawner: Spawner,
    ) -> Result<Arc<Self>> {
        let table = SessionTable::new(connection)?;
        let context = pin_init!(Self {
            table,
            sessions,
            spawner,
            parked <- ParkedRequests::new(),
        });
        Ok(Arc::pin_init(context, GFP_KERNEL)?)
    }

    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.table.connection
    }
}
