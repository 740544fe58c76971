// SPDX-License-Identifier: GPL-2.0

//! The sessions of one connection (Connection.SessionTable, MS-SMB2 3.3.1.7).

use super::Channel;
use crate::{
    bytes::try_collect,
    connection::{Connection, MAX_UNAUTHENTICATED},
    error::Result,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use proto::Status;

const MAX_CHANNELS: usize = 4096;
const MAX_UNFINISHED_LOGONS: usize = 64;

#[derive(Default)]
struct Channels {
    /// By session id, including those whose logon or binding is under way.
    all: RBTree<u64, Arc<Channel>>,
    count: usize,
}

/// A connection, with a channel for each session that it carries.
#[pin_data]
pub(crate) struct SessionTable {
    pub(crate) connection: Arc<Connection>,
    #[pin]
    channels: Mutex<Channels>,
}

impl SessionTable {
    pub(crate) fn new(connection: Arc<Connection>) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            connection,
            channels <- new_mutex!(Channels::default()),
        });
        Ok(Arc::pin_init(table, GFP_KERNEL)?)
    }

    pub(crate) fn channel(&self, session_id: u64) -> Option<Arc<Channel>> {
        self.channels.lock().all.get(&session_id).cloned()
    }

    /// Adds a channel whose logon or binding starts.
    pub(crate) fn add_channel(&self, channel: &Arc<Channel>) -> Result {
        let (mut channels, id) = (self.channels.lock(), channel.session.id);
        // `take_channels` runs after the latch is set, and takes the lock, so it misses no channel.
        if self.connection.closed.is_set() || channels.all.get(&id).is_some() {
            return Err(Status::REQUEST_NOT_ACCEPTED.into());
        }
        let unfinished = channels.all.values().filter(|it| !it.is_established());
        if channels.count >= MAX_CHANNELS || unfinished.count() >= MAX_UNFINISHED_LOGONS {
            return Err(self.connection.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        channels
            .all
            .try_create_and_insert(id, channel.clone(), GFP_KERNEL)?;
        channels.count = channels.count.saturating_add(1);
        Ok(())
    }

    pub(crate) fn remove_channel(&self, session_id: u64) -> Option<Arc<Channel>> {
        let mut channels = self.channels.lock();
        let channel = channels.all.remove(&session_id)?;
        channels.count = channels.count.saturating_sub(1);
        Some(channel)
    }

    /// Refuses one more anonymous session to an unauthenticated connection that has enough.
    pub(crate) fn check_anonymous_room(&self) -> Result {
        let connection = &self.connection;
        if !connection.is_authenticated() && self.channels.lock().count > MAX_UNAUTHENTICATED {
            return Err(connection.over_limit(Status::REQUEST_NOT_ACCEPTED));
        }
        Ok(())
    }

    pub(crate) fn has_session(&self) -> bool {
        let channels = self.channels.lock();
        let mut all = channels.all.values();
        all.any(|it| it.is_established())
    }

    pub(crate) fn has_open_files(&self) -> bool {
        let channels = try_collect(self.channels.lock().all.values().cloned().map(Ok));
        channels.map_or(true, |all| {
            all.iter().any(|it| !it.session.opens.is_empty())
        })
    }

    /// Takes all channels of a connection that has closed.
    pub(super) fn take_channels(&self) -> RBTree<u64, Arc<Channel>> {
        core::mem::take(&mut self.channels.lock().all)
    }
}
