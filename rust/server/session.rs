// SPDX-License-Identifier: GPL-2.0

//! Sessions and their channels (MS-SMB2 3.3.1.8, 3.3.1.14).
//!
//! Ending a session or a tree connect unpublishes it, ends the waits on it and starts to close its
//! files. It does not wait for requests in flight: they hold references to all that they use.

mod channel;
mod keys;
mod ration;
mod rdma_progress;
mod registry;
mod reload;
mod table;

pub(crate) use channel::{Channel, Logon};
pub(crate) use keys::{Ciphers, Signer};
pub(crate) use rdma_progress::RdmaProgress;
pub(crate) use registry::Sessions;
pub(crate) use table::SessionTable;

use crate::{
    bytes::try_collect,
    config::Group,
    connection::{Connection, Sizes},
    error::Result,
    identity::Identity,
    tree::{Target, TreeConnect},
};
use kapi::{system::wall_clock, task::Latch};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, Mutex, SetOnce,
    },
    time::{Instant, Monotonic},
};
use proto::{
    smb2::{
        negotiate::{Cipher, SigningAlgorithm},
        Dialect, Guid,
    },
    Status,
};
use store::{
    audit::{Event, Operations},
    Closing, OpenTable,
};

/// As many as Windows allows.
const MAX_CHANNELS_PER_SESSION: usize = 32;
const MAX_TREES: usize = 4096;
/// For an unauthenticated connection, which reaches only IPC$.
const MAX_UNAUTHENTICATED_TREES: usize = 4;
const NEVER: i64 = i64::MAX;

/// Why a session ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Logoff,
    /// Its last connection was lost, or a new session of the same user named it as previous.
    Lost,
    /// The administrator closed it, or it failed to log on again.
    Closed,
}

/// What the first logon fixes for good.
pub(crate) struct Security {
    pub(crate) signer: Arc<Signer>,
    pub(crate) ciphers: Option<Ciphers>,
    pub(crate) signing_required: bool,
    pub(crate) encrypted: bool,
    /// Whether the keys are secret, which those of guests and anonymous users are not.
    pub(crate) authenticated: bool,
}

#[derive(Default)]
struct State {
    identity: Option<Arc<Identity>>,
    /// The connection of its first logon from the start, and the others once they are bound.
    connections: KVec<Arc<SessionTable>>,
    trees: RBTree<u32, (Arc<TreeConnect>, Target)>,
}

/// One logon of a client. The list of sessions and its channels own it.
#[pin_data]
pub(crate) struct Session {
    pub(crate) id: u64,
    pub(crate) client_guid: Guid,
    /// That of all of its connections. Its opens are in that group's store.
    group: Option<Arc<Group>>,
    pub(crate) dialect: Dialect,
    pub(crate) signing: SigningAlgorithm,
    pub(crate) cipher: Option<Cipher>,
    /// Those of its first connection.
    pub(crate) sizes: Sizes,
    pub(crate) began_on_rdma: bool,
    pub(crate) started: Instant<Monotonic>,
    /// Set once a channel with rationed credits, or a share, has shown that the client encrypts.
    uses_encryption: Atomic<bool>,
    pub(crate) security: SetOnce<Security>,
    pub(crate) rdma: RdmaProgress,
    /// The capabilities of Apple's that were agreed on.
    pub(crate) apple: Arc<Atomic<u64>>,

    /// In seconds since 1970.
    expires: Atomic<i64>,
    was_expired_early: Atomic<bool>,
    last_tree_id: Atomic<u32>,
    /// Set before its files are closed, so that a CREATE in flight can see that it lost.
    #[pin]
    pub(crate) ended: Latch,
    #[pin]
    state: Mutex<State>,
    pub(crate) opens: Arc<OpenTable>,
}

impl Session {
    fn new(id: u64, connection: &Connection) -> Result<Arc<Self>> {
        let negotiated = connection.negotiated()?;
        let apple = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let opens = OpenTable::new(id, negotiated.client_guid)?;
        let session = pin_init!(Self {
            apple,
            id,
            client_guid: negotiated.client_guid,
            group: connection.group.clone(),
            dialect: negotiated.dialect,
            signing: negotiated.signing,
            cipher: negotiated.cipher,
            sizes: negotiated.sizes(),
            began_on_rdma: connection.link.is_rdma(),
            started: Instant::now(),
            uses_encryption: Atomic::new(false),
            security: SetOnce::new(),
            rdma: RdmaProgress::new(),
            expires: Atomic::new(NEVER),
            was_expired_early: Atomic::new(false),
            last_tree_id: Atomic::new(0),
            ended <- Latch::new(),
            state <- new_mutex!(State::default()),
            opens,
        });
        Ok(Arc::pin_init(session, GFP_KERNEL)?)
    }

    pub(crate) fn group_name(&self) -> &[u8] {
        Group::name_of(self.group.as_ref())
    }

    /// The user who logged on last. Fails while the first logon is under way.
    pub(crate) fn identity(&self) -> Result<Arc<Identity>> {
        let identity = self.state.lock().identity.clone();
        identity.ok_or(Status::USER_SESSION_DELETED.into())
    }

    /// Returns the identity that it had before.
    pub(crate) fn set_identity(
        &self,
        identity: Arc<Identity>,
        lifetime: Option<u32>,
    ) -> Option<Arc<Identity>> {
        let expires = lifetime.map_or(NEVER, |it| wall_clock().0.saturating_add(it.into()));
        self.expires.store(expires, Relaxed);
        self.state.lock().identity.replace(identity)
    }

    pub(crate) fn is_expired(&self) -> bool {
        let expires = self.expires.load(Relaxed);
        expires != NEVER && wall_clock().0 >= expires
    }

    /// Makes the client log on again. Returns `false` if this was done before.
    pub(crate) fn expire_once(&self) -> bool {
        if self.was_expired_early.load(Acquire) {
            return false;
        }
        self.expires.store(0, Relaxed);
        self.was_expired_early.store(true, Release);
        true
    }

    pub(crate) fn signing_required(&self) -> bool {
        self.security.as_ref().is_some_and(|it| it.signing_required)
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.security.as_ref().is_some_and(|it| it.encrypted)
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.security.as_ref().is_some_and(|it| it.authenticated)
    }

    pub(crate) fn ciphers(&self) -> Option<&Ciphers> {
        self.security.as_ref()?.ciphers.as_ref()
    }

    /// The oldest is first.
    pub(crate) fn connections(&self) -> Result<KVec<Arc<Connection>>> {
        let state = self.state.lock();
        try_collect(state.connections.iter().map(|it| Ok(it.connection.clone())))
    }

    /// The connection must have its channel already, so that its teardown finds this session.
    pub(crate) fn add_connection(&self, table: &Arc<SessionTable>) -> Result {
        let (mut state, connection) = (self.state.lock(), &table.connection);
        if self.ended.is_set() || connection.closed.is_set() {
            return Err(Status::USER_SESSION_DELETED.into());
        }
        if state.connections.len() >= MAX_CHANNELS_PER_SESSION {
            return Err(connection.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        Ok(state.connections.push(table.clone(), GFP_KERNEL)?)
    }

    /// Goes on over the other channels, if there are any.
    fn lose_connection(&self, lost: &Connection, sessions: &Sessions, closing: &mut Closing) {
        let mut state = self.state.lock();
        state.connections.retain(|it| it.connection.id != lost.id);
        if state.connections.is_empty() {
            drop(state);
            self.end(sessions, End::Lost, closing);
        }
    }

    /// Its files are added to `closing`.
    pub(crate) fn end(&self, sessions: &Sessions, reason: End, closing: &mut Closing) {
        if !self.ended.set() {
            return;
        }
        sessions.remove(self.id);
        let (connections, trees) = {
            let state = &mut *self.state.lock();
            (
                core::mem::take(&mut state.connections),
                core::mem::take(&mut state.trees),
            )
        };
        for table in connections {
            table.remove_channel(self.id);
        }
        for (connect, target) in trees.values() {
            release_tree(sessions, connect, target);
        }
        // Durable opens outlive all but a session that the server ends.
        closing.add_table(
            &self.opens,
            reason != End::Closed && !sessions.stopping.is_set(),
        );
    }

    /// Never zero or all ones, which have other meanings.
    pub(crate) fn new_tree_id(&self) -> Option<u32> {
        let id = self.last_tree_id.fetch_add(1, Relaxed).checked_add(1);
        id.filter(|&id| id != u32::MAX)
    }

    pub(crate) fn add_tree(
        &self,
        connection: &Connection,
        connect: Arc<TreeConnect>,
        target: Target,
    ) -> Result {
        let limit = if connection.is_authenticated() {
            MAX_TREES
        } else {
            MAX_UNAUTHENTICATED_TREES
        };
        if connect.encrypted {
            self.note_encryption(connection);
        }
        let trees = &mut self.state.lock().trees;
        if self.ended.is_set() {
            return Err(Status::USER_SESSION_DELETED.into());
        }
        if trees.get(&connect.id).is_some() || trees.keys().count() >= limit {
            return Err(connection.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        trees.try_create_and_insert(connect.id, (connect, target), GFP_KERNEL)?;
        Ok(())
    }

    pub(crate) fn tree(&self, id: u32) -> Option<(Arc<TreeConnect>, Target)> {
        self.state.lock().trees.get(&id).cloned()
    }

    /// Whether the tree connect with this id is to a share of files.
    pub(crate) fn has_disk(&self, id: u32) -> bool {
        matches!(self.state.lock().trees.get(&id), Some((_, Target::Disk(_))))
    }

    /// The first tree connect with at least this id.
    pub(crate) fn first_tree_from(&self, id: u32) -> Option<Arc<TreeConnect>> {
        let state = self.state.lock();
        let cursor = state.trees.cursor_lower_bound(&id)?;
        let (_, (connect, _)) = cursor.current();
        Some(connect.clone())
    }

    /// Returns whether there was such a tree connect.
    pub(crate) fn disconnect_tree(
        &self,
        sessions: &Sessions,
        id: u32,
        closing: &mut Closing,
    ) -> bool {
        let Some((connect, target)) = self.state.lock().trees.remove(&id) else {
            return false;
        };
        release_tree(sessions, &connect, &target);
        closing.add_tree(&self.opens, id);
        true
    }
}

fn release_tree(sessions: &Sessions, connect: &TreeConnect, target: &Target) {
    connect.ended.set();
    let event = Event::new(Operations::DISCONNECT, Status::SUCCESS);
    connect.audit.auditor.record(event);
    sessions.shares.leave(&connect.usage);
    if let Target::Pipes(pipes) = target {
        pipes.close_all();
    }
}
