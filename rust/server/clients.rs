// SPDX-License-Identifier: GPL-2.0

//! The store's way to the clients: over the connections of their sessions.

mod break_task;

use crate::{
    connections::{Connections, FreshBreak},
    counters::{Counter, Counters},
    error::Result,
    session::Sessions,
};
use kapi::task::Spawner;
use kernel::sync::Arc;
use store::Break;

/// What it takes to reach any client. The store's links are the connections, by their ids.
#[derive(Clone)]
pub(crate) struct Clients {
    pub(crate) connections: Arc<Connections>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) spawner: Spawner,
}

impl store::Clients for Clients {
    fn send_break(&self, notice: Break) -> Result {
        self.counters.count(Counter::Breaks);
        let task = break_task::BreakTask::new(self.clone(), notice);
        let fresh = FreshBreak::new(&self.connections);
        Ok(self.spawner.spawn(task.run(fresh))?)
    }

    fn delivered(&self, link: u64) -> Option<u64> {
        let connection = self.connections.first_from(link)?;
        (connection.id == link && !connection.closed.is_set()).then(|| connection.link.delivered())
    }

    fn reset(&self, link: u64) {
        if let Some(connection) = self.connections.first_from(link).filter(|it| it.id == link) {
            connection.excess("no acknowledgment of a file's data");
        }
    }
}
